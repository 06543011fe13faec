"""Turns an agent's chat requests into tokens for the engine, and records them for training."""

import asyncio
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from runtime.harness.protocol import ContextFull, Message, Reply, ToolCall, ToolSchema
from runtime.inference.protocol import EngineError, Finish, Generation, GenerationRequest, UnreadablePrompt
from runtime.media.marks import names_in
from runtime.media.spans import MediaSpan
from runtime.models.chat_template import shows_media
from runtime.rollout.chat.format import ChatFormat, Prompt
from runtime.rollout.media import RolloutMedia
from runtime.rollout.stop_words import PIECE_TOKENS, StopWords
from runtime.spec.schema import SamplingSpec
from runtime.spec.seeds import derive_seed
from runtime.trajectory import Call, CallFault, Cause, Context, Ref, Segment, VersionSpan, media_among

T = TypeVar("T")
# Long texts go off the event loop, which all of a host's rollouts share. Up to about a millisecond's worth, the thread
# would cost more than the work, and would let timing decide the order in which requests reach the engine.
SHORT_CHARACTERS = 2000
SHORT_TOKENS = 500
_text_thread = ThreadPoolExecutor(1, "tokenizer")


class Generator(Protocol):
    """The part of an inference engine that a rollout needs."""

    async def generate(self, request: GenerationRequest) -> Generation:
        """Samples a continuation of the request's prompt."""


@dataclass(eq=False)
class _Dialogue:
    """One of an agent's dialogues: its messages so far, and the Context that records their tokens."""

    context: Context
    tools: list[ToolSchema]
    affinity: int
    messages: list[Message] = field(default_factory=list)
    # All of the Context's tokens, packed, so that a turn does not gather them again.
    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    busy: bool = False
    # The calls of its latest turn, which the next results answer.
    calls: list[ToolCall] = field(default_factory=list)

    def leads_to(self, messages: list[Message], tools: list[ToolSchema]) -> bool:
        """Says whether a request continues this dialogue. The order of its tools does not matter."""
        known = len(self.messages)
        if self.busy or not 0 < known < len(messages) or messages[:known] != self.messages:
            return False
        return tools == self.tools or _by_name(tools) == _by_name(self.tools)

    def copy(self) -> "_Dialogue":
        """Returns a copy that later turns of this dialogue do not change."""
        context = replace(self.context, segments=list(self.context.segments), routes=list(self.context.routes))
        return replace(self, context=context, messages=list(self.messages), tokens=self.tokens[:])


@dataclass(frozen=True)
class _Turn:
    """A recorded turn of the model."""

    reply: Reply
    segment: Segment
    dialogue: _Dialogue


class Gateway:
    """Connects one Sequence to the model, with messages on one side and tokens on the other.

    A request that extends an earlier dialogue continues its Context, with the sampled tokens kept as they were.
    Any other request opens a new Context. One that fails, or is given up, leaves no trace in either.
    The Sequence's first turn continues `prefill`. A message's marks are shown as images or audio if `media` has them.
    """

    def __init__(
        self,
        engine: Generator,
        chat_format: ChatFormat,
        limits: SamplingSpec,
        temperature: float,
        seed: int,
        guard: Callable[[ToolCall], str | None] | None = None,
        prefill: str = "",
        sends_routes: bool = True,
        media: RolloutMedia | None = None,
    ) -> None:
        self.media = media or RolloutMedia()
        self._sends_routes = sends_routes
        self._prefill = prefill
        self._engine = engine
        self._format = chat_format
        self.limits = limits
        self._temperature = temperature
        self._seed = seed
        self._guard = guard
        self._dialogues: list[_Dialogue] = []
        self._turns: list[_Turn] = []
        self._requests = 0
        # The first prompt, to show for a rollout that never had a turn.
        self._unanswered: list[Context] = []

    @property
    def last_context(self) -> int:
        """The index of the Context with the latest turn. A sub-agent may outlast its parent, so it does not count."""
        main = (turn.dialogue for turn in reversed(self._turns) if turn.dialogue.context.cause != "sub-agent")
        return next(map(self._dialogues.index, main), -1)

    @property
    def contexts(self) -> list[Context]:
        """The Contexts so far. If there has been no turn, it is the first prompt alone."""
        return [dialogue.context for dialogue in self._dialogues] or self._unanswered

    @property
    def files_shown(self) -> dict[str, Ref[bytes]]:
        """The file of each image and recording in its Contexts, by name."""
        if not self.media.files:
            return {}
        return self._files_of([span for context in self.contexts for span in context.media])

    async def chat(
        self,
        messages: list[Message],
        tools: list[ToolSchema],
        cause: Cause | None = None,
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
    ) -> Reply:
        """Samples the model's next turn, or raises ContextFull. `cause` is recorded if this opens a Context."""
        dialogue = self._dialogue_for(messages, tools, cause)
        dialogue.busy = True
        try:
            new = await self._prompt_for(dialogue, messages, "" if self._turns else self._prefill)
            self._unanswered = self._unanswered or [Context(new.segments)]
            reply, turn, routes = await self._sample(dialogue, new, tools, max_tokens, stop)
        finally:
            dialogue.busy = False
        if not dialogue.messages:
            self._dialogues.append(dialogue)
        dialogue.messages += [*messages[len(dialogue.messages) :], reply.message]
        dialogue.calls = reply.calls
        dialogue.tokens.extend(token for segment in (*new.segments, turn) for token in segment.tokens)
        dialogue.context.segments += [*new.segments, turn]
        dialogue.context.routes += routes
        self._turns.append(_Turn(reply, turn, dialogue))
        return reply

    async def chat_aside(
        self, messages: list[Message], tools: list[ToolSchema], max_tokens: int | None = None, stop: Sequence[str] = ()
    ) -> Reply:
        """Samples a turn that is not recorded, and so is neither trained on nor graded. Raises ContextFull."""
        dialogue = self._dialogue_for(messages, tools).copy()
        new = await self._prompt_for(dialogue, messages)
        reply, _, _ = await self._sample(dialogue, new, tools, max_tokens, stop)
        return reply

    async def count_tokens(self, messages: list[Message], tools: list[ToolSchema]) -> int:
        """Returns the length of the prompt that `chat` would give the engine."""
        dialogue = self._dialogue_for(messages, tools).copy()
        new = await self._prompt_for(dialogue, messages)
        return len(dialogue.tokens) + sum(len(segment.tokens) for segment in new.segments)

    def discard(self, reply: Reply) -> bool:
        """Forgets the turn that gave `reply`, if it is the only one of its Context. Returns whether it did."""
        dialogue = self._turn_of(reply).dialogue
        if dialogue.busy or sum(turn.dialogue is dialogue for turn in self._turns) > 1:
            return False
        self._dialogues.remove(dialogue)
        self._turns = [turn for turn in self._turns if turn.dialogue is not dialogue]
        self._unanswered = []
        if self._dialogues:
            self._dialogues[0].context.cause = "start"
        return True

    def report_fault(self, reply: Reply, fault: CallFault) -> None:
        """Marks the turn that gave `reply`, so that metrics and rules can find it."""
        self._turn_of(reply).segment.faults.append(fault)

    def _turn_of(self, reply: Reply) -> _Turn:
        return next(turn for turn in reversed(self._turns) if turn.reply is reply)

    def _files_of(self, spans: list[MediaSpan]) -> dict[str, Ref[bytes]]:
        return {span.name: self.media.files[span.name] for span in spans}

    def _dialogue_for(self, messages: list[Message], tools: list[ToolSchema], cause: Cause | None = None) -> _Dialogue:
        """Returns the dialogue that a request continues, or else a new one."""
        listed = [tool for tool in tools if not tool.is_deferred]
        for known in reversed(self._dialogues):
            if known.leads_to(messages, listed):
                return known
        context = Context(cause=cause or self._infer_cause(messages), has_tools=bool(tools))
        return _Dialogue(context, listed, affinity=derive_seed(self._seed, "context", len(self._dialogues)))

    def _infer_cause(self, messages: list[Message]) -> Cause:
        tasks = [_first_from_user(dialogue.messages) for dialogue in self._dialogues]
        if not tasks:
            return "start"
        return "rewritten history" if _first_from_user(messages) in tasks else "new dialogue"

    async def _prompt_for(self, dialogue: _Dialogue, messages: list[Message], prefill: str = "") -> Prompt:
        """Tokenises the messages that are new to a dialogue."""
        unread = messages[len(dialogue.messages) :]
        characters = sum(len(message["content"] or "") for message in unread)
        features = self._features_in(unread) if self.media.expansions else 0
        # A text may repeat a mark any number of times, and writing them all out could take all the memory.
        if features > self.limits.max_context:
            raise ContextFull
        is_long = characters > SHORT_CHARACTERS or features > SHORT_TOKENS
        return await _off_loop_if(is_long, self._tokenise, dialogue, messages, prefill)

    def _features_in(self, messages: list[Message]) -> int:
        """Returns the least number of tokens that the images and audio of some messages take."""
        known = self.media.expansions
        uses = Counter(name for message in filter(shows_media, messages) for name in names_in(message["content"]))
        return sum(known[name].features * count for name, count in uses.items() if name in known)

    def _tokenise(self, dialogue: _Dialogue, messages: list[Message], prefill: str) -> Prompt:
        media = self.media.expansions
        if not dialogue.messages:
            return self._format.first_prompt(messages, dialogue.tools, prefill, media)
        system = [message for message in messages[:1] if message["role"] == "system"]
        unread = messages[len(dialogue.messages) :]
        return self._format.next_prompt(dialogue.tokens[-1], unread, dialogue.tools, dialogue.calls, system, media)

    async def _sample(
        self, dialogue: _Dialogue, new: Prompt, tools: list[ToolSchema], limit: int | None, stop: Sequence[str]
    ) -> tuple[Reply, Segment, list[Any]]:
        """Samples and reads the turn that follows `new`. Returns it as a Reply and as a Segment, and its routes."""
        prompt = dialogue.tokens.tolist()
        prompt += [token for segment in new.segments for token in segment.tokens]
        stop_words = StopWords(stop, self._format, new, tools)
        spans = media_among([*dialogue.context.segments, *new.segments]) if self.media.files else []
        turn, routes, finish = await self._generate(prompt, spans, dialogue, limit, stop_words)
        reply = await _off_loop_if(len(turn.tokens) > SHORT_TOKENS, self._read, turn, new, tools, finish, stop_words)
        return replace(reply, prompt_tokens=len(prompt), sampled_tokens=len(turn.tokens)), turn, routes

    async def _generate(
        self, prompt: list[int], spans: list[MediaSpan], dialogue: _Dialogue, limit: int | None, stop_words: StopWords
    ) -> tuple[Segment, list[Any], Finish]:
        """Samples one turn. A request that an update of the weights aborts is continued on the new ones."""
        limits = self.limits
        routed = dialogue.context.routes
        room = min(limits.max_new_tokens, limit or limits.max_new_tokens, limits.max_context - len(prompt))
        if room < 1:
            raise ContextFull
        piece = PIECE_TOKENS if stop_words.words else room
        turn = Segment("assistant", "", [], sampled=True)
        routes = list[Any]()
        goes_on = True
        while goes_on:
            self._requests += 1
            request = GenerationRequest(
                prompt=prompt + turn.tokens if turn.tokens else prompt,
                max_new_tokens=min(piece, room - len(turn.tokens)),
                temperature=self._temperature,
                stop_tokens=self._format.stop_tokens,
                seed=derive_seed(self._seed, self._requests),
                top_k=limits.top_k,
                top_p=limits.top_p,
                routes_from=sum(map(len, routed + routes)),
                routes=(*routed, *routes) if self._sends_routes else (),
                affinity=dialogue.affinity,
                media=spans,
                files=self._files_of(spans),
            )
            try:
                generation = await self._engine.generate(request)
            except UnreadablePrompt:
                raise
            except Exception as error:
                raise EngineError(f"The inference engine failed: {error}") from error
            if stop_words.words:
                is_long = len(turn.tokens) > SHORT_TOKENS
                generation = await _off_loop_if(is_long, stop_words.cut, turn.tokens, generation)
            if generation.tokens:
                turn.tokens += generation.tokens
                turn.logprobs += generation.logprobs
                turn.versions.append(VersionSpan(generation.version, len(generation.tokens)))
                # Copied, or each would keep the engine's whole reply pinned in the object store.
                turn.candidates += [ids.copy() for ids in generation.candidates or []]
                if generation.routes is not None:
                    routes.append(generation.routes.copy())
            finish = generation.finish
            filled_a_piece = finish is Finish.LENGTH and len(generation.tokens) == piece
            goes_on = finish is Finish.ABORTED or (filled_a_piece and len(turn.tokens) < room)
        return turn, routes, finish

    def _read(
        self, turn: Segment, prompt: Prompt, tools: list[ToolSchema], finish: Finish, stop_words: StopWords
    ) -> Reply:
        turn.is_cut_off = finish is Finish.LENGTH
        reply = self._format.read_turn(turn, prompt, tools, turn.is_cut_off, stop_words.find(turn.tokens))
        calls = [replace(call, blocked=self._guard(call)) for call in reply.calls] if self._guard else reply.calls
        turn.tool_calls = len(calls)
        turn.calls = [Call(call.name, call.arguments, call.blocked is not None) for call in calls if not call.problem]
        return replace(reply, calls=calls)


def _by_name(tools: list[ToolSchema]) -> dict[str, ToolSchema]:
    return {tool.name: tool for tool in tools}


def _first_from_user(messages: list[Message]) -> Message | None:
    return next((message for message in messages if message["role"] == "user"), None)


async def _off_loop_if(is_long: bool, work: Callable[..., T], *arguments: Any) -> T:
    if not is_long:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_text_thread, work, *arguments)
