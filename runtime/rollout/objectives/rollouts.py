"""Makes the Sequences that need no environment. They pass through the gateway, so they have the tokens of RL."""

from dataclasses import dataclass, field

from runtime.harness.agent import opening
from runtime.harness.protocol import ContextFull, Message, ToolSchema
from runtime.inference.protocol import Finish, Generation, GenerationRequest
from runtime.models.reasoning import split_reasoning
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.chat.format import ChatFormat
from runtime.rollout.chat.messages import answering, exchanges, reasoning_in
from runtime.rollout.chat.thinking import THOUGHT
from runtime.rollout.gateway import Gateway
from runtime.rollout.objectives.dialogues import calls_in, dialogue_of, has_loss, tools_of
from runtime.tasks.task import Task
from runtime.trajectory import Reward, Sample, Sequence, StopReason

TOO_LONG = Reward.invalid("the dialogue is longer than sampling.max_context")
SEVERAL_CALLS = Reward.invalid("a turn has several calls without results, and the chat template allows one in a turn")


@dataclass
class _Dictation:
    """Stands in for the engine, and says the demonstration's next turn."""

    tokens: list[int] = field(default_factory=list)

    async def generate(self, request: GenerationRequest) -> Generation:
        tokens = self.tokens
        if len(tokens) > request.max_new_tokens:
            return Generation([], [], 0, Finish.LENGTH)
        return Generation(tokens, [0.0] * len(tokens), 0, Finish.STOP)


async def demonstrate(loop: AgentLoop, sample: Sample) -> Sequence:
    """Returns a task's dialogue as a Sequence. Its model turns carry loss, but for those with a `weight` of 0."""
    task = sample.task
    dialogue = dialogue_of(sample.task)
    chat_format = loop.format_for(task, dialogue)
    tools = _tools(loop, task)
    if any(map(_has_reasoning, dialogue)):
        chat_format = chat_format.with_thinking
    dialogue = chat_format.writer.with_one_call_a_turn(dialogue)
    turns = [n for n, turn in enumerate(dialogue) if n and turn["role"] == "assistant"]
    # A prefill starts the last turn, so all that comes before it is the prompt.
    prefill = task.prefill if dialogue[-1]["role"] == "assistant" else ""
    first = turns[-1] if prefill else turns[0]
    dictation = _Dictation()
    limits = loop.limits.model_copy(update={"max_new_tokens": loop.limits.max_context})
    gateway = Gateway(
        dictation, chat_format, limits, 1.0, sample.seed, prefill=prefill, media=await loop.media_for(task)
    )
    messages = opening(loop.harness, dialogue[:first])
    reward = Reward(0.0)
    rest = exchanges(dialogue[first:])
    try:
        for position, (turn, results) in enumerate(rest, 1):
            results = answering(calls_in(turn), results)
            if turn["role"] == "assistant":
                if len(calls_in(turn)) > 1 and chat_format.writer.calls.one_at_a_time:
                    return Sequence([], StopReason.ERROR, SEVERAL_CALLS, is_demonstration=True)
                text = _text_of(chat_format, turn, tools, messages, prefill)
                dictation.tokens = chat_format.encode_turn(text, is_last=position == len(rest))
                reply = await gateway.chat(messages, tools)
                if reply.truncated:
                    raise ContextFull
                turn = reply.message
            messages = [*messages, turn, *results]
    except ContextFull:
        reward = TOO_LONG
    for context in gateway.contexts:
        context.segments = [segment for segment in context.segments if segment.tokens or not segment.sampled]
        for segment in context.segments:
            segment.versions = []  # No weights wrote it, so it never grows stale.
    written = (segment for context in gateway.contexts for segment in context.segments if segment.sampled)
    for segment, turn in zip(written, (turn for turn, _ in rest if turn["role"] == "assistant"), strict=False):
        if not has_loss(turn):
            segment.sampled, segment.logprobs, segment.token_ends = False, [], []
    ending = StopReason.CONTEXT_LIMIT if reward is TOO_LONG else StopReason.ANSWERED
    return Sequence(gateway.contexts, ending, reward, is_demonstration=True, media=gateway.files_shown)


async def write_one_turn(loop: AgentLoop, sample: Sample, seed: int) -> Sequence:
    """Samples the student's next turn after a prefix. Its calls are not run."""
    task = sample.task
    media = await loop.media_for(task)
    gateway = Gateway(
        loop.engine, loop.format_for(task), loop.limits, sample.temperature, seed, prefill=task.prefill, media=media
    )
    try:
        reply = await gateway.chat(opening(loop.harness, task.messages), _tools(loop, task))
    except ContextFull:
        return Sequence(gateway.contexts, StopReason.CONTEXT_LIMIT, TOO_LONG, media=gateway.files_shown)
    ending = StopReason.TOKEN_LIMIT if reply.truncated else StopReason.ANSWERED
    return Sequence(gateway.contexts, ending, Reward(0.0), media=gateway.files_shown)


def _has_reasoning(turn: Message) -> bool:
    return turn["role"] == "assistant" and bool(reasoning_in(turn) or split_reasoning(turn["content"])[0])


def _text_of(
    chat_format: ChatFormat, turn: Message, tools: list[ToolSchema], before: list[Message], prefill: str
) -> str:
    """Returns what the model is to write of a turn. The turn may repeat its prefill, or only go on from it."""
    if not prefill:
        return chat_format.writer.write_message(turn, tools, before)
    content = turn["content"].removeprefix(prefill)
    calls = calls_in(turn)
    if chat_format.leaves_reasoning_open(prefill) and chat_format.leaves_reasoning_open(prefill + content):
        closed = chat_format.writer.write_turn(content, calls, THOUGHT + reasoning_in(turn), before)
        return closed.partition(THOUGHT)[2]
    return chat_format.write(content, calls)


def _tools(loop: AgentLoop, task: Task) -> list[ToolSchema]:
    """Returns the row's tools, or else the harness's. One that both have is shown just as the harness shows it."""
    own = [tool.schema for tool in loop.tools]
    as_in_a_row = [ToolSchema.of(tool.name, tool.description, tool.parameters) for tool in own]
    return [own[as_in_a_row.index(tool)] if tool in as_in_a_row else tool for tool in tools_of(task)] or own
