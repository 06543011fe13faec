"""Turns messages into tokens and back with the model's own chat template. Sampled tokens are never tokenised again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from runtime.errors import InputError
from runtime.harness.protocol import Message, Reply, ToolCall, ToolSchema, with_system_text
from runtime.models.channels import channels_of
from runtime.models.chat_template import ANSWER, ANSWERED, ASKED, QUESTION, ChatTemplate
from runtime.models.reasoning import OPEN
from runtime.rollout.chat import format_checks
from runtime.rollout.chat.endings import TurnEndings
from runtime.rollout.chat.expanding import NO_MEDIA, Expansions
from runtime.rollout.chat.messages import answering
from runtime.rollout.chat.reading import TurnReader
from runtime.rollout.chat.template_calls import PROBE_TOOL, TemplateCalls
from runtime.rollout.chat.thinking import THOUGHT, Opening, Thinking
from runtime.rollout.chat.tokenising import Tokeniser
from runtime.rollout.chat.writing import TurnWriter, without_repeated_mark
from runtime.rollout.formats.plain import PlainFormat
from runtime.rollout.tool_formats import ToolFormat
from runtime.trajectory import Segment, TurnParts


@dataclass(frozen=True)
class Prompt:
    """What is added to a Context before a model turn."""

    segments: list[Segment]
    opening: Opening
    # The start of the turn, as the task gives it and as it was fitted to the template.
    prefill: str = ""
    shown_prefill: str = ""


class ChatFormat:
    """How one model's dialogues are written and read, under its template's options and one tool format."""

    def __init__(
        self,
        tokenizer: Any,
        stop_tokens: frozenset[int],
        tool_format: ToolFormat,
        template: ChatTemplate | None = None,
        is_auto: bool = False,
    ) -> None:
        self.stop_tokens = stop_tokens
        self.tool_format = tool_format
        self.template = template or ChatTemplate(tokenizer)
        self._tokenizer = tokenizer
        self._tokeniser = Tokeniser(tokenizer)
        self._is_auto = is_auto
        self._thinking = Thinking(self.template)
        self._calls = TemplateCalls(self.template, tool_format)
        self._endings = TurnEndings(self.template, self._calls, stop_tokens)
        self._reader = TurnReader(self._thinking, tool_format)
        self.writer = TurnWriter(self.template, tool_format, self._thinking, self._calls, self._endings, self._reader)

    @classmethod
    def named(cls, tool_format: str, template: ChatTemplate, stop_tokens: frozenset[int]) -> "ChatFormat":
        """Makes the format that a spec's `tool_format` asks for."""
        chosen = format_checks.choose_format(tool_format, template)
        return cls(template.tokenizer, stop_tokens, chosen, template, is_auto=tool_format == "auto")

    @cached_property
    def native(self) -> "ChatFormat":
        """A copy that uses the model's own tool format, if it has one that works."""
        native = ChatFormat.named("auto", self.template, self.stop_tokens)
        try:
            native.check_tools([PROBE_TOOL])
        except InputError:
            return ChatFormat(self._tokenizer, self.stop_tokens, PlainFormat(), self.template, is_auto=True)
        return native

    @cached_property
    def with_thinking(self) -> "ChatFormat":
        """A copy with reasoning switched on, if the template's options close it before the model writes."""
        return ChatFormat(self._tokenizer, self.stop_tokens, self.tool_format, self._thinking.switched_on())

    @property
    def thinks(self) -> bool:
        """Says whether the model is expected to reason under the template's options."""
        return self._thinking.is_expected

    def check_tools(self, tools: list[ToolSchema]) -> None:
        """Raises InputError unless the model is shown these tools, and a call that the template writes is read back."""
        prompt = self._render_opening([ASKED], tools)[0]
        if any(tool.name not in prompt for tool in tools):
            raise InputError("This model's chat template does not describe tools. Set harness.tool_format to 'plain'.")
        if tools:
            format_checks.check_round_trip(self.writer)

    def cautions(self, tools: list[ToolSchema]) -> list[str]:
        """Returns a sentence and its cure for each thing that works, but is probably not meant."""
        return format_checks.cautions(self.writer, tools, self._is_auto)

    def begin(self, messages: list[Message], tools: list[ToolSchema]) -> list[Segment]:
        """Returns the Segments of a new Context."""
        return self.first_prompt(messages, tools).segments

    def first_prompt(
        self, messages: list[Message], tools: list[ToolSchema], prefill: str = "", media: Expansions = NO_MEDIA
    ) -> Prompt:
        """Returns the start of a new Context, up to where the model writes. Marks of `media` become their tokens."""
        text, shown = self._render_opening(messages, tools, media)
        opening = self._thinking.opening_of(text)
        fitted = self._fit_prefill(prefill, opening)
        flat = list(map(self.writer.flatten, shown))
        segments = self._tokeniser.segments(text, flat, _results(messages), fitted, media)
        # A chat template writes these tokens itself.
        start = self._tokeniser.start_tokens if self.template.is_raw else []
        if segments[0].tokens[: len(start)] != start:
            segments[0].tokens[:0] = start
        return Prompt(segments, opening, prefill, fitted)

    def extend(self, last_token: int, messages: list[Message]) -> list[Segment]:
        """Returns the Segments that follow a model turn, which ended in `last_token`."""
        return self.next_prompt(last_token, messages, [], []).segments

    def next_prompt(
        self,
        last_token: int,
        messages: list[Message],
        tools: list[ToolSchema],
        calls: list[ToolCall],
        system: Sequence[Message] = (),
        media: Expansions = NO_MEDIA,
    ) -> Prompt:
        """Returns what follows a model turn that made `calls` and ended in `last_token`.

        The messages are rendered after a stand-in for that turn. That keeps the template's joins, costs the same
        however long the dialogue is, and gives the template no chance to rewrite what came before.
        """
        results = list(takewhile(lambda message: message["role"] == "tool", messages))
        shown = self._adapt([*answering(calls, results), *messages[len(results) :]])
        text = self._after_a_turn(system, shown, tools, media)
        # Some templates move the system message to the user's last turn, but the Context already has it.
        if system and system[0]["content"] in text:
            text = self._after_a_turn([], shown, tools, media)
        text = self._endings.after(last_token, text)
        # An environment writes the user's later turns, and like a tool it may repeat what the model wrote.
        untrusted = [message["content"] for message in messages if message["role"] in ("tool", "user")]
        segments = self._tokeniser.segments(text, list(map(self.writer.flatten, shown)), untrusted, media=media)
        if len(results) == len(messages):
            for segment in segments:
                segment.role = "tool"
            if len(segments) == 1 and [segments[0].text] != _results(results):
                segments[0].results = _results(results)
        return Prompt(segments, self._thinking.opening_of(text))

    def read(self, text: str, tools: list[ToolSchema], truncated: bool) -> Reply:
        """Reads the text of a turn that answers the user."""
        return self._reader.read(text, tools, truncated, self._thinking.usual_opening)

    def read_turn(
        self, turn: Segment, prompt: Prompt, tools: list[ToolSchema], truncated: bool, stop_word: str | None = None
    ) -> Reply:
        """Reads a sampled turn as the continuation of its prompt, and fills in the Segment's text and parts.

        If a stop word ended the turn, the reply is what comes before it.
        """
        turn.text = self.decode(turn.tokens)
        turn.token_ends = self._tokeniser.token_ends(turn.tokens, turn.text)
        before = prompt.segments[-1].tokens if prompt.shown_prefill else []
        # Decoded alone, a turn may lose the space that parts it from its prefill.
        said = self.decode(before + turn.tokens).removeprefix(self._tokenizer.decode(before)) if before else turn.text
        if stop_word:
            unsaid = self.after_reasoning(turn.tokens, prompt, tools).partition(stop_word)[2]
            said = said.removesuffix(stop_word + unsaid)
        reply = self._reader.read(prompt.shown_prefill + said, tools, truncated, prompt.opening)
        tokens = before + turn.tokens
        prose = self._tokeniser.without_control_tokens(reply.prose, tokens).strip()
        plain = prompt.prefill + self._tokeniser.without_control_tokens(said, turn.tokens)
        turn.parts = TurnParts(
            reply.reasoning, None if reply.is_still_reasoning else prose, None if plain == turn.text else plain
        )
        return replace(reply, prose=prose, stop_word=stop_word)

    def after_reasoning(self, tokens: list[int], prompt: Prompt, tools: list[ToolSchema]) -> str:
        """Returns what the model has sampled since its reasoning ended, which is nothing while that goes on."""
        said = self.decode(tokens)
        rest = self._reader.split(prompt.shown_prefill + said, tools, prompt.opening)[1] or ""
        # The longer of the two would begin in the prefill, or in the reasoning.
        return min(said, rest, key=len)

    def write(self, prose: str, calls: list[ToolCall]) -> str:
        """Writes the text of an earlier turn that an agent gave as words and calls."""
        return self.writer.as_text(prose, calls)

    def write_turn(self, reply: str, calls: Sequence[ToolCall] = (), reasoning: str = "") -> str:
        """Returns what the model would sample after the generation prompt to say this, less the stop token."""
        return self.writer.write_turn(reply, list(calls), reasoning)

    def unclosed_thought(self, text: str) -> str:
        """Returns the start of a turn whose reasoning says `text` and never closes."""
        start, found, _ = self.write_turn(ANSWER, reasoning=THOUGHT).partition(THOUGHT)
        return (start if found else self._thinking.marks.opening) + text

    def leaves_reasoning_open(self, prefill: str) -> bool:
        """Says whether the model is still reasoning where it takes over from a prefill."""
        opening = self._thinking.usual_opening
        return self._reader.split(self._fit_prefill(prefill, opening), [], opening)[1] is None

    def encode_turn(self, text: str, is_last: bool = True) -> list[int]:
        """Returns a turn's tokens as the model would have sampled them, with the stop token that suits the turn."""
        has_calls = False
        if self.tool_format.is_native:
            _, rest = self._reader.split(text, [PROBE_TOOL], Opening())
            has_calls = self.tool_format.has_call_mark(rest or "")
        return [*self._tokenizer.encode(text, add_special_tokens=False), *self._endings.stop_token(has_calls, is_last)]

    def decode(self, tokens: list[int]) -> str:
        """Returns a turn's text without its stop token. Other special tokens stay, since calls may use them."""
        return self._tokenizer.decode(tokens[:-1] if tokens and tokens[-1] in self.stop_tokens else tokens)

    def _render_opening(
        self, messages: list[Message], tools: list[ToolSchema], media: Expansions = NO_MEDIA
    ) -> tuple[str, list[Message]]:
        """Returns the text of a new Context, and the messages that it shows."""
        if not self._calls.are_written:
            messages = list(map(self.writer.flatten, messages))
        messages = self.tool_format.open_dialogue(messages, tools)
        if tools and self.tool_format.is_native and not self._calls.lists_tools:
            messages = with_system_text(messages, self.tool_format.describe(tools), first=False)
        shown = self._adapt(messages)
        dialogue = self.writer.for_template(shown, tools)
        return self.template.render(dialogue, self.tool_format.template_tools(tools), media=media), shown

    def _adapt(self, messages: list[Message]) -> list[Message]:
        return self.tool_format.adapt(messages if self._calls.are_written else list(map(self.writer.flatten, messages)))

    def _after_a_turn(
        self, system: Sequence[Message], messages: list[Message], tools: list[ToolSchema], media: Expansions
    ) -> str:
        results = list(takewhile(lambda message: message["role"] == "tool", messages))
        if not (results and self._calls.are_written):
            dialogue = self.writer.for_template([*system, ASKED, ANSWERED, *messages], tools)
            return self.template.render(dialogue, media=media).partition(ANSWER)[2]
        # Some templates show a result only after its call, or repeat the call's name.
        calls = [ToolCall(result["name"], id=result["tool_call_id"]) for result in results]
        calls = calls[:1] if self._calls.one_at_a_time else calls
        calls[-1] = replace(calls[-1], arguments={"text": ANSWER})
        later = self.writer.for_template(messages[len(results) :], tools)
        dialogue = [*system, ASKED, self._calls.message(calls), *results, *later]
        text = self.template.render(dialogue, self.tool_format.template_tools(tools), media=media).partition(QUESTION)[
            2
        ]
        return self._calls.after_calls(text, text.find(ANSWER))

    def _fit_prefill(self, prefill: str, opening: Opening) -> str:
        """Writes a prefill in the model's own marks, without one that the prompt has already written."""
        if not prefill or channels_of(prefill):
            return prefill
        has_other_marks = self._thinking.has_channels or self._thinking.marks.opening != OPEN
        if has_other_marks and prefill.lstrip().startswith(OPEN):
            thought, reply = self._reader.split(prefill, [], Opening())
            if reply is None:
                return self.unclosed_thought(prefill.lstrip().removeprefix(OPEN).lstrip())
            return self.write_turn(ANSWER, reasoning=thought).partition(ANSWER)[0] + reply
        if self._thinking.has_channels:
            return self.write_turn(ANSWER).partition(ANSWER)[0] + prefill
        return without_repeated_mark(prefill, opening)


def _results(messages: list[Message]) -> list[str]:
    return [message["content"] for message in messages if message["role"] == "tool"]
