"""From messages to tokens, with the model's own chat template. Sampled tokens never pass through here."""

import json
from bisect import bisect_left
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream

from runtime.errors import InputError
from runtime.harness.protocol import Message, Reply, ToolCall, ToolSchema
from runtime.rollout.formats.reasoning import OPEN, split_reasoning
from runtime.rollout.tool_formats import HermesFormat, ToolFormat, TwoWayFormat
from runtime.trajectory import Segment

PLACEHOLDER = "rollhouse-model-turn"


class ChatFormat:
    def __init__(self, tokenizer: Any, stop_tokens: frozenset[int], tool_format: ToolFormat) -> None:
        if not tokenizer.chat_template:
            raise InputError("This model has no chat template. Choose its instruction-tuned version as model.name.")
        self.stop_tokens = stop_tokens
        self.tool_format = tool_format
        self._tokenizer = tokenizer
        self._two_way = tool_format if isinstance(tool_format, TwoWayFormat) else None

    def check_tools(self, tools: list[ToolSchema]) -> None:
        probe = [{"role": "user", "content": "?"}]
        text = self._render(self.tool_format.open_dialogue(probe, tools), tools)
        if any(tool.name not in text for tool in tools):
            raise InputError("This model's chat template does not describe tools. Set harness.tool_format to 'plain'.")

    def begin(self, messages: list[Message], tools: list[ToolSchema]) -> list[Segment]:
        shown = self.tool_format.adapt(self.tool_format.open_dialogue(messages, tools))
        return self._segments(self._render(shown, tools), shown, messages)

    def extend(self, last_token: int, messages: list[Message]) -> list[Segment]:
        """The turns that follow a model turn, which ended in `last_token`.

        They are rendered after a placeholder turn. That keeps the template's joins, costs the same however long the
        dialogue is, and gives the template no chance to rewrite what came before.
        """
        shown = self.tool_format.adapt(messages)
        text = self._after_a_turn(shown)
        if last_token in self.stop_tokens:
            text = text.removeprefix(self._tokenizer.decode([last_token]))
        segments = self._segments(text, shown, messages)
        if all(message["role"] == "tool" for message in messages):
            for segment in segments:
                segment.role = "tool"
        return segments

    def read(self, text: str, tools: list[ToolSchema], truncated: bool) -> Reply:
        """Calls are looked for only after the reasoning. Reasoning that is never closed is a fault, not an answer."""
        reasoning, rest = split_reasoning(text, self._opens_reasoning)
        if rest is None:
            unclosed = ToolCall("", problem="close your reasoning with </think>, then call a tool or answer.")
            return Reply(text, [unclosed] if tools and not truncated else [], truncated, reasoning)
        calls = [_usable(call) for call in self.tool_format.parse(rest, tools)] if tools else []
        prose = self._two_way.prose(rest, calls) if calls and self._two_way else rest
        return Reply(text, calls, truncated, reasoning, prose.strip())

    def write(self, prose: str, calls: list[ToolCall]) -> str:
        """A model turn that an agent gave as text and calls, the way that the model would have written it."""
        return "\n".join(filter(None, [prose, (self._two_way or HermesFormat()).write(calls) if calls else ""]))

    @cached_property
    def _opens_reasoning(self) -> bool:
        return self._render([{"role": "user", "content": "?"}], []).rstrip().endswith(OPEN)

    def encode_turn(self, text: str) -> list[int]:
        """As the model would have sampled it, with the stop token that the template ends a turn with."""
        after = self._tokenizer.encode(self._after_a_turn([{"role": "user", "content": "?"}]), add_special_tokens=False)
        stop = next((token for token in after if token in self.stop_tokens), min(self.stop_tokens))
        return [*self._tokenizer.encode(text, add_special_tokens=False), stop]

    def decode(self, tokens: list[int]) -> str:
        # Other special tokens stay: some formats write their calls with them.
        return self._tokenizer.decode(tokens[:-1] if tokens and tokens[-1] in self.stop_tokens else tokens)

    def token_ends(self, tokens: list[int], text: str) -> list[int]:
        """Where each token ends in `text`, which is what `decode` made of them."""
        stream, ends, end = DecodeStream(skip_special_tokens=False), [], 0
        for token in tokens:
            end += len(stream.step(self._tokenizer.backend_tokenizer, token) or "")
            ends.append(min(end, len(text)))
        return [*ends[:-1], len(text)]

    def _after_a_turn(self, messages: list[Message]) -> str:
        lead = [{"role": "user", "content": "?"}, {"role": "assistant", "content": PLACEHOLDER}]
        return self._render([*lead, *messages], []).partition(PLACEHOLDER)[2]

    def _render(self, messages: list[Message], tools: list[ToolSchema]) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                messages, tools=self.tool_format.template_tools(tools), add_generation_prompt=True, tokenize=False
            )
        except TemplateError as error:
            roles = ", ".join(message["role"] for message in messages)
            raise InputError(f"The model's chat template refuses a dialogue of {roles}: {error}") from None

    @cached_property
    def _control_tokens(self) -> dict[int, str]:
        return {token: added.content for token, added in self._tokenizer.added_tokens_decoder.items() if added.special}

    def _tokenise(self, text: str, results: list[str]) -> tuple[list[int], list[int]]:
        """With where each token starts. A control token in a tool's result stays text, or a file could forge a turn."""
        encoding = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        tokens, starts = encoding["input_ids"], [start for start, _ in encoding["offset_mapping"]]
        searched = len(text)
        for result in reversed(results):
            if (found := text.rfind(result, 0, searched)) < 0:
                continue
            searched = found
            for place in reversed(range(bisect_left(starts, found), bisect_left(starts, found + len(result)))):
                if name := self._control_tokens.get(tokens[place]):
                    halves = self._tokenizer([name[:1], name[1:]], add_special_tokens=False)["input_ids"]
                    tokens[place : place + 1] = spelt = [*halves[0], *halves[1]]
                    starts[place : place + 1] = [starts[place]] * len(spelt)
        return tokens, starts

    def _segments(self, text: str, messages: list[Message], given: list[Message]) -> list[Segment]:
        """Tokenises `text` in one piece, then cuts it where each message ends. They were adapted from `given`."""
        tokens, starts = self._tokenise(text, [m["content"].strip() for m in given if m["role"] == "tool"])
        cuts, searched = [0], 0
        for message in messages[:-1]:
            content = message["content"].strip()
            if (found := text.find(content, searched)) >= 0:
                searched = found + len(content)
            cuts.append(bisect_left(starts, searched))
        cuts.append(len(tokens))
        return [
            Segment(message["role"], message["content"], tokens[start:end])
            for message, start, end in zip(messages, cuts, cuts[1:], strict=False)
        ]


def _usable(call: ToolCall) -> ToolCall:
    """JSON's escapes let a model write what no file, command or database can hold."""
    try:
        json.dumps([call.name, call.arguments], ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return ToolCall("", problem="the arguments have a number or a character that is not valid.")
    return call
