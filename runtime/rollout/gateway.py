from dataclasses import dataclass

from runtime.harness.protocol import ContextFull, Message, Reply, ToolSchema
from runtime.inference.protocol import EngineError, Finish, GenerationRequest, InferenceEngine
from runtime.rollout.chat import ChatFormat
from runtime.seeds import derive_seed
from runtime.spec.schema import SamplingSpec
from runtime.trajectory import CallFault, Context, Segment, VersionSpan


@dataclass
class _Dialogue:
    context: Context
    messages: list[Message]
    tools: list[ToolSchema]


class Gateway:
    """One Sequence's door to the model: messages on one side, tokens on the other.

    A request that extends an earlier dialogue continues its Context, with the sampled tokens kept as they were.
    Any other request opens a new Context.
    """

    def __init__(
        self, engine: InferenceEngine, chat_format: ChatFormat, limits: SamplingSpec, temperature: float, seed: int
    ) -> None:
        self._engine, self._format, self._limits = engine, chat_format, limits
        self._temperature, self._seed = temperature, seed
        self._dialogues: list[_Dialogue] = []
        self._turns: list[tuple[Reply, Segment]] = []
        self._requests = 0

    @property
    def contexts(self) -> list[Context]:
        return [dialogue.context for dialogue in self._dialogues]

    async def chat(self, messages: list[Message], tools: list[ToolSchema]) -> Reply:
        dialogue = self._continue(messages, tools) or self._open(messages, tools)
        turn, finish = await self._generate(dialogue.context)
        calls = self._format.tool_format.parse(turn.text, tools) if tools else []
        turn.tool_calls = len(calls)
        reply = Reply(turn.text, calls, truncated=finish is Finish.LENGTH)
        dialogue.context.segments.append(turn)
        dialogue.messages.append(reply.message)
        self._turns.append((reply, turn))
        return reply

    def report_fault(self, reply: Reply, fault: CallFault) -> None:
        next(turn for given, turn in reversed(self._turns) if given is reply).faults.append(fault)

    def _continue(self, messages: list[Message], tools: list[ToolSchema]) -> _Dialogue | None:
        for dialogue in reversed(self._dialogues):
            known, last = len(dialogue.messages), dialogue.context.segments[-1]
            if (
                last.sampled
                and len(messages) > known
                and (messages[:known], tools) == (dialogue.messages, dialogue.tools)
            ):
                dialogue.context.segments += self._format.extend(last.tokens[-1], messages[known:])
                dialogue.messages = list(messages)
                return dialogue
        return None

    def _open(self, messages: list[Message], tools: list[ToolSchema]) -> _Dialogue:
        self._dialogues.append(_Dialogue(Context(self._format.begin(messages, tools)), list(messages), tools))
        return self._dialogues[-1]

    async def _generate(self, context: Context) -> tuple[Segment, Finish]:
        prompt = context.tokens
        room = min(self._limits.max_new_tokens, self._limits.max_context - len(prompt))
        if room < 1:
            raise ContextFull
        turn, finish = Segment("assistant", "", [], sampled=True), Finish.ABORTED
        while finish is Finish.ABORTED:
            self._requests += 1
            request = GenerationRequest(
                prompt=prompt + turn.tokens,
                max_new_tokens=room - len(turn.tokens),
                temperature=self._temperature,
                stop_tokens=self._format.stop_tokens,
                seed=derive_seed(self._seed, self._requests),
                top_k=self._limits.top_k,
                top_p=self._limits.top_p,
                routes_from=sum(map(len, context.routes)),
            )
            try:
                generation = await self._engine.generate(request)
            except Exception as error:
                raise EngineError(f"The inference engine failed: {error}") from error
            turn.tokens += generation.tokens
            turn.logprobs += generation.logprobs
            if generation.tokens:
                turn.candidates += generation.candidates or []
                context.routes += [] if generation.routes is None else [generation.routes]
                turn.versions.append(VersionSpan(generation.version, len(generation.tokens)))
            finish = generation.finish
        turn.text = self._format.decode(turn.tokens)
        turn.token_ends = self._format.token_ends(turn.tokens, turn.text)
        return turn, finish
