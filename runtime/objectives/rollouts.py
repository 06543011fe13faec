"""Sequences that need no environment. They pass through the gateway, so their tokens are those that RL would give."""

from collections.abc import Iterator
from dataclasses import dataclass

from runtime.harness.agent import opening
from runtime.harness.protocol import ContextFull, Message, ToolSchema
from runtime.inference.protocol import Finish, Generation, GenerationRequest
from runtime.objectives.dialogues import calls_in, dialogue_of, tools_of
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.gateway import Gateway
from runtime.tasks.task import Task
from runtime.trajectory import Reward, Sample, Sequence, StopReason

TOO_LONG = Reward.invalid("the dialogue is longer than sampling.max_context")


@dataclass
class _Dictation:
    """Stands in for the engine, and says the demonstration's turns."""

    turns: Iterator[list[int]]

    async def generate(self, request: GenerationRequest) -> Generation:
        tokens = next(self.turns)
        if len(tokens) > request.max_new_tokens:
            return Generation([], [], 0, Finish.LENGTH)
        return Generation(tokens, [0.0] * len(tokens), 0, Finish.STOP)


async def demonstrate(loop: AgentLoop, sample: Sample) -> Sequence:
    """Every model turn of the task's dialogue carries loss, and those of the harness's example do not."""
    dialogue, tools = _as_written(loop, dialogue_of(sample.task)), _tools(loop, sample.task)
    first = next(n for n, turn in enumerate(dialogue) if n and turn["role"] == "assistant")
    turns = (loop.chat_format.encode_turn(turn["content"]) for turn in dialogue[first:] if turn["role"] == "assistant")
    limits = loop.limits.model_copy(update={"max_new_tokens": loop.limits.max_context})
    gateway = Gateway(_Dictation(turns), loop.chat_format, limits, 1.0, sample.seed)
    messages, reward = opening(loop.harness, dialogue[:first]), Reward(0.0)
    try:
        for turn in dialogue[first:]:
            if turn["role"] == "assistant":
                if (reply := await gateway.chat(messages, tools)).truncated:
                    raise ContextFull
                turn = reply.message
            messages = [*messages, turn]
    except ContextFull:
        reward = TOO_LONG
    for context in gateway.contexts:
        context.segments = [segment for segment in context.segments if segment.tokens or not segment.sampled]
        for segment in context.segments:
            segment.versions = []  # No weights wrote it, so it never grows stale.
    ending = StopReason.CONTEXT_LIMIT if reward is TOO_LONG else StopReason.ANSWERED
    return Sequence(gateway.contexts, ending, reward, is_demonstration=True)


async def write_one_turn(loop: AgentLoop, sample: Sample, seed: int) -> Sequence:
    """The student's next turn after a prefix. Its calls are not run."""
    gateway = Gateway(loop.engine, loop.chat_format, loop.limits, sample.temperature, seed)
    try:
        reply = await gateway.chat(
            opening(loop.harness, _as_written(loop, sample.task.messages)), _tools(loop, sample.task)
        )
    except ContextFull:
        return Sequence(gateway.contexts, StopReason.CONTEXT_LIMIT, TOO_LONG)
    return Sequence(gateway.contexts, StopReason.TOKEN_LIMIT if reply.truncated else StopReason.ANSWERED, Reward(0.0))


def _as_written(loop: AgentLoop, dialogue: list[Message]) -> list[Message]:
    return [
        {"role": m["role"], "content": loop.chat_format.write(m.get("content") or "", calls_in(m))} for m in dialogue
    ]


def _tools(loop: AgentLoop, task: Task) -> list[ToolSchema]:
    return tools_of(task) or [tool.schema for tool in loop.tools]
