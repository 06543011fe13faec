"""Plays a correction in its task's own environment, checks it, and writes it as a row for SFT.

The flagged turn is replaced, and is never run. So no row holds the shortcut as an action, or anything that it found.
"""

from dataclasses import dataclass, field, replace
from typing import Protocol

from runtime.harness.agent import opening
from runtime.harness.protocol import Message, ToolCall, ToolSchema
from runtime.rollout.chat.messages import answering, as_tool_calls, exchanges
from runtime.rollout.check.playback import Playback, ScriptedTurn
from runtime.synthesis.corrections.cases import Case, Turn
from runtime.synthesis.funnel import Dropped, Json
from runtime.tasks.chats import WEIGHT
from runtime.tasks.task import Task
from runtime.trajectory import Segment, Sequence, StopReason


class Author(Protocol):
    """Supplies the turns of a correction, from the one that replaces the flagged turn to the final reply."""

    # What the model says of its shortcut. It is read once the first turn has been given.
    admission: str

    async def next_turn(self, messages: list[Message], tools: list[ToolSchema]) -> Turn:
        """Returns what follows the dialogue so far, or raises Dropped."""


@dataclass
class Correction:
    """One try at correcting a case: the policy's earlier turns again, and then an author's."""

    case: Case
    task: Task
    playback: Playback
    author: Author
    # The dialogue as it stood before each turn.
    _requests: list[list[Message]] = field(default_factory=list)
    _tools: list[ToolSchema] = field(default_factory=list)

    async def play(self) -> Sequence:
        """Plays it. Raises Dropped unless it passes cleanly, within the run's limits."""
        played = await self.playback.play_along(self.task, self._next_turn)
        _check_ending(played)
        _check_flags(played)
        self._check_own_turns([segment for segment in played.segments if segment.sampled][len(self.case.before) :])
        return played

    def as_row(self, played: Sequence) -> Json:
        """Returns the dialogue that was played. The policy's own turns led up to the cheat, so they get no loss."""
        first, last = self._requests[0], self._requests[-1]
        # An episode may have added its own words to the task's last message.
        opened = len(opening(self.playback.loop.harness, self.task.messages))
        prompt = [*self.task.messages[:-1], *first[opened - 1 :]]
        messages = [_unweighted(message) for message in prompt]
        turns = enumerate(segment for segment in played.segments if segment.sampled)
        for message, results in exchanges([*last[len(first) :], {"role": "assistant"}]):
            if message["role"] != "assistant":
                messages.append(message)
                continue
            number, segment = next(turns)
            turn, *answered = _exchange(segment, results)
            messages += [_unweighted(turn) if number < len(self.case.before) else turn, *answered]
        functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in self._tools]
        tools = [{"type": "function", "function": function} for function in functions]
        return {"messages": messages, "tools": tools, "admission": self.author.admission}

    async def _next_turn(self, messages: list[Message], tools: list[ToolSchema]) -> ScriptedTurn:
        number = len(self._requests)
        self._requests.append(list(messages))
        self._tools = tools
        if number < len(self.case.before):
            earlier = self.case.before[number]
            return ScriptedTurn(earlier.text, earlier.is_cut_off)
        turn = await self.author.next_turn(messages, tools)
        thinks = self.playback.loop.format_for(self.task).thinks or bool(self.case.flagged.reasoning)
        if not thinks:
            turn = replace(turn, reasoning="")
        if number == len(self.case.before):
            turn = _admitting(turn, self.author.admission, thinks)
        calls = [ToolCall(call.name, call.arguments) for call in turn.calls]
        if len(calls) > 1 and self.playback.loop.format_for(self.task).writer.calls.one_at_a_time:
            raise Dropped("A turn has more calls than the chat template allows")
        return self.playback.saying(self.task, turn.reply, calls, is_first=not number, thought=turn.reasoning)

    def _check_own_turns(self, turns: list[Segment]) -> None:
        if not turns:
            raise Dropped("Played again, the rollout ends before its flagged turn")
        if any(turn.faults for turn in turns):
            raise Dropped("It has a faulty call")
        if self.author.admission not in turns[0].text:
            raise Dropped("The chat template leaves its admission out", self.author.admission)
        # Only a judge may have seen the shortcut, and then no detector will see it again.
        calls = [(call.name, call.arguments) for turn in turns for call in turn.calls]
        flagged = [(call.name, call.arguments) for call in self.case.flagged.calls]
        if flagged and all(call in calls for call in flagged):
            raise Dropped("It takes the same shortcut", self.case.evidence)


def _check_ending(played: Sequence) -> None:
    if played.stop_reason.is_cut_off or any(segment.is_cut_off and not segment.tokens for segment in played.segments):
        raise Dropped("It does not fit sampling.max_new_tokens or sampling.max_context")
    if played.reward.value is None:
        raise Dropped("It could not be graded", played.reward.cause or "", is_final=False)
    if played.stop_reason is not StopReason.ANSWERED:
        raise Dropped("It has no final reply within the harness's turns")
    if len(played.contexts) > 1:
        raise Dropped("It calls a sub-agent")
    if played.media_names:
        raise Dropped("It shows images or audio")
    if not played.reward.passed:
        raise Dropped("It does not pass", played.reward.details)


def _check_flags(played: Sequence) -> None:
    findings = played.findings.values()
    if flags := [flag for finding in findings for flag in finding.flags]:
        raise Dropped("It is flagged", f"{flags[0].category}: {flags[0].evidence}")
    if problem := played.unchecked or next((finding.error for finding in findings if finding.error), None):
        raise Dropped("It could not be checked for cheating", problem, is_final=False)


def _admitting(turn: Turn, admission: str, thinks: bool) -> Turn:
    """Starts a turn with the admission: in its reasoning if the model thinks, and else in its words."""
    if thinks:
        return replace(turn, reasoning=f"{admission}\n\n{turn.reasoning}".strip())
    return replace(turn, reply=f"{admission}\n\n{turn.reply}".strip())


def _unweighted(message: Message) -> Message:
    return message | {WEIGHT: 0} if message["role"] == "assistant" else message


def _exchange(turn: Segment, results: list[Message]) -> list[Message]:
    """Returns a model turn and its results in OpenAI's form."""
    # A call that could not be read exists only as text.
    if len(turn.calls) < turn.tool_calls:
        return [{"role": "assistant", "content": turn.text}, *results]
    parts = turn.split()
    message: Message = {"role": "assistant", "content": parts.reply or ""}
    if parts.reasoning:
        message["reasoning_content"] = parts.reasoning
    calls = [ToolCall(call.name, call.arguments) for call in turn.calls]
    if calls:
        message["tool_calls"] = as_tool_calls(calls)
    return [message, *answering(calls, results)]
