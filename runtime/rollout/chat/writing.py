"""Writes model turns as the chat template does: those to imitate, and the earlier ones in a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

from runtime.errors import InputError
from runtime.harness.protocol import Message, ToolCall, ToolSchema
from runtime.models.channels import channels_of
from runtime.models.chat_template import QUESTION, ChatTemplate
from runtime.rollout.chat.endings import TurnEndings
from runtime.rollout.chat.messages import answering, calls_in, exchanges, in_call_order, reasoning_in
from runtime.rollout.chat.reading import TurnReader
from runtime.rollout.chat.template_calls import PROBE_CALL, PROBE_TOOL, TemplateCalls
from runtime.rollout.chat.thinking import REASONING_FIELDS, Opening, Thinking
from runtime.rollout.tool_formats import ToolFormat
from runtime.tasks.chats import WEIGHT


@dataclass(frozen=True)
class TurnWriter:
    """Writes turns for one template and one tool format."""

    template: ChatTemplate
    tool_format: ToolFormat
    thinking: Thinking
    calls: TemplateCalls
    endings: TurnEndings
    reader: TurnReader

    def as_text(self, prose: str, calls: list[ToolCall]) -> str:
        """Writes words and calls in the tool format, without the template."""
        return "\n".join(filter(None, [prose, self.tool_format.write(calls) if calls else ""]))

    def flatten(self, message: Message) -> Message:
        """Returns a message with its calls written into its text."""
        others = {key: value for key, value in message.items() if key != "tool_calls"}
        return others | {"content": self.as_text(message.get("content") or "", calls_in(message))}

    def write_turn(self, reply: str, calls: list[ToolCall], reasoning: str, before: Sequence[Message] = ()) -> str:
        """Returns what the model would sample to say this after the dialogue `before`, less the stop token."""
        if len(calls) > 1 and self.calls.one_at_a_time:
            raise InputError("This model's chat template allows one tool call in a turn. Give each call its own turn.")
        lead = self._lead(before)
        tools = self.calls.probe_tools if calls or lead[-1]["role"] == "tool" else None
        prompt = self.template.render(lead, tools).rpartition(QUESTION)[2]
        opening = self.thinking.opening_of(prompt)
        reasoning = "" if opening.is_closed else reasoning
        message = self._model_message(reply, calls, reasoning)
        whole = self.template.try_render([*lead, message], tools, asks_for_turn=False).partition(QUESTION)[2]
        header = prompt.removesuffix(opening.text)
        if not whole or not whole.startswith(header):
            return self._add_reasoning(self.as_text(reply, calls), reasoning, opening)
        whole = self.endings.remove(whole, has_calls="tool_calls" in message)
        if whole.startswith(prompt):
            turn = whole.removeprefix(prompt)
            written, rest = self.reader.split(turn, [ToolSchema(call.name, "", {}) for call in calls], opening)
            if self.thinking.has_channels or ((written or not reasoning) and (rest is not None or not opening.is_open)):
                return turn
        return self._add_reasoning(whole.removeprefix(header), reasoning, opening)

    def write_message(self, message: Message, tools: list[ToolSchema], before: Sequence[Message]) -> str:
        """Returns what the model would sample to say a dataset's message, whose reasoning may be inline."""
        content = message.get("content") or ""
        calls = calls_in(message)
        reasoning = reasoning_in(message)
        if reasoning:
            return self.write_turn(content, calls, reasoning, before)
        if channels_of(content):
            return self.as_text(content, calls)
        inline, rest = self.reader.split(content, tools, Opening())
        if rest == content:
            return self.write_turn(content, calls, "", before)
        opening = self.thinking.opening_of(self.template.render(self._lead(before), self.calls.probe_tools))
        if rest is not None and (self.thinking.is_written or opening.marks):
            return self.write_turn(rest, calls, inline, before)
        # The template has no way of its own to write this reasoning, so the dataset's way is kept.
        return self.as_text(without_repeated_mark(content, opening), calls)

    def for_template(self, messages: list[Message], tools: list[ToolSchema]) -> list[Message]:
        """Returns a dialogue with its model turns and tool results in the form that the template takes."""
        shown: list[Message] = []
        for message, results in exchanges(messages):
            if message["role"] == "assistant":
                shown += self._exchange(message, results, tools)
            else:
                shown += [message, *self._lone_results(results)]
        return shown

    def with_one_call_a_turn(self, messages: list[Message]) -> list[Message]:
        """Splits each turn of several answered calls into several turns, if the template allows only one."""
        split: list[Message] = []
        for message, results in exchanges(messages):
            calls = calls_in(message)
            results = in_call_order(calls, results)
            if len(calls) == len(results) > 1 and self.calls.one_at_a_time:
                for n, (call, result) in enumerate(zip(message["tool_calls"], results, strict=True)):
                    turn = {"role": "assistant", "content": "", WEIGHT: message.get(WEIGHT)} if n else message
                    split += [turn | {"tool_calls": [call]}, result]
            else:
                split += [message, *results]
        return split

    def _exchange(self, message: Message, results: list[Message], tools: list[ToolSchema]) -> list[Message]:
        content = message.get("content") or ""
        calls = calls_in(message)
        reasoning = reasoning_in(message)
        # A turn that the model wrote itself has its reasoning and its calls in its text.
        inline, rest = self.reader.split(content, tools, Opening())
        if not reasoning and self.thinking.is_written and rest != content:
            reasoning = inline
            content = rest or ""
        if results and not calls and self.calls.are_written:
            reply = self.reader.read(content, tools, False, Opening())
            if len(reply.calls) == len(results) and not any(call.problem for call in reply.calls):
                content = reply.prose
                calls = reply.calls
                reasoning = reasoning or reply.reasoning
        others = {key: value for key, value in message.items() if key not in ("tool_calls", *REASONING_FIELDS)}
        turn = others | self._model_message(content, calls, reasoning)
        if "tool_calls" not in turn:
            return [turn, *self._lone_results(results)]
        return self.with_one_call_a_turn([turn, *answering(calls, in_call_order(calls, results))])

    def _lone_results(self, results: list[Message]) -> list[Message]:
        """Returns messages for results whose calls the template does not see, as a user turn if it would lose them."""
        if not results or self.calls.allow_lone_results:
            return answering([], results)
        return [{"role": "user", "content": "\n".join(result["content"] for result in results)}]

    def _model_message(self, reply: str, calls: list[ToolCall], reasoning: str) -> Message:
        if calls and self.calls.are_written:
            if reply and not self.calls.allow_words:
                # gpt-oss's template has one place before a call, for reasoning or words.
                reasoning = "\n\n".join(filter(None, [reasoning, reply]))
                reply = ""
            message = self.calls.message(calls) | {"content": reply}
        else:
            message = {"role": "assistant", "content": self.as_text(reply, calls)}
        return message | {"reasoning_content": reasoning} if reasoning else message

    def _lead(self, before: Sequence[Message]) -> list[Message]:
        """Returns a short dialogue after which a turn is written just as after `before`, however long that is."""
        system = [message for message in before[:1] if message["role"] == "system"]
        # Words such as /no_think in the system's or the user's message can change the generation prompt.
        asked = next((message["content"] for message in reversed(before) if message["role"] == "user"), "")
        lead = [*system, {"role": "user", "content": QUESTION + asked}]
        if before and before[-1]["role"] == "tool":
            called = self._model_message("", [PROBE_CALL], "")
            lead += self.for_template(self.tool_format.adapt([called, {"role": "tool", "content": "?"}]), [PROBE_TOOL])
        return lead

    def _add_reasoning(self, body: str, reasoning: str, opening: Opening) -> str:
        """Fits a turn to its prompt, where the template writes a finished turn's reasoning otherwise or drops it."""
        marks = self.thinking.marks
        head, closed, rest = body.partition(marks.closing)
        thought = head.lstrip().removeprefix(marks.opening).lstrip()
        if reasoning and thought.rstrip().endswith(reasoning.strip()):
            thought = thought[thought.rindex(reasoning.strip()) :]
        if not closed:
            body = body.removeprefix(opening.text)
        if closed and thought.rstrip() in ("", reasoning.strip()):
            if opening.is_open and thought.rstrip() == reasoning.strip():
                return thought + closed + rest
            body = rest.lstrip()
        if opening.is_closed or not (reasoning or opening.is_open):
            return body
        start = "" if opening.is_open else marks.opening + marks.padding
        return f"{start}{reasoning}{marks.padding}{marks.closing}{marks.gap}{body}"


def without_repeated_mark(text: str, opening: Opening) -> str:
    """Removes the mark that opens the reasoning from the start of a turn, if the prompt has already written it."""
    if opening.marks is None or not opening.is_open or not text.lstrip().startswith(opening.marks.opening):
        return text
    rest = text.lstrip().removeprefix(opening.marks.opening)
    return rest.removeprefix(opening.text.removeprefix(opening.marks.opening))
