"""Translates between an agent's wire protocol and the gateway's messages."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, groupby, takewhile
from typing import Protocol

from runtime.harness.protocol import ChatGateway, ContextFull, Message, Reply, ToolSchema, find_fault
from runtime.rollout.chat.format import ChatFormat
from runtime.rollout.media import RolloutMedia
from runtime.rollout.wire import chat, messages, responses
from runtime.rollout.wire.history import Branch, has_shortened_calls
from runtime.rollout.wire.media import RequestMedia
from runtime.rollout.wire.shapes import MEDIA_NOTE, Answer, Json, Refusal, Request, Wire, WireTurn
from runtime.rollout.wire.side_requests import Purpose, SideRequestFinder
from runtime.spec.schema import SamplingSpec
from runtime.trajectory import Cause

WIRES: dict[str, Wire] = {"chat": chat, "responses": responses, "messages": messages}
NOT_RUN = "Error: this call was not run, because another in the same turn failed."
NO_BRANCH = Branch([], [])


class WireGateway(ChatGateway, Protocol):
    """What the wire protocols need of a gateway, beyond what the built-in agent does."""

    @property
    def limits(self) -> SamplingSpec:
        """The limits on the tokens of a turn and of a Context."""

    @property
    def media(self) -> RolloutMedia:
        """The images and audio that the rollout has been given."""

    async def chat(
        self,
        messages: list[Message],
        tools: list[ToolSchema],
        cause: Cause | None = None,
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
    ) -> Reply:
        """Samples and records the model's next turn, which ends at any of the words in `stop`."""

    async def chat_aside(
        self, messages: list[Message], tools: list[ToolSchema], max_tokens: int | None = None, stop: Sequence[str] = ()
    ) -> Reply:
        """Samples a turn that is not recorded."""

    async def count_tokens(self, messages: list[Message], tools: list[ToolSchema]) -> int:
        """Returns the length of the prompt that `chat` would give the engine."""

    def discard(self, reply: Reply) -> bool:
        """Forgets the turn that gave `reply`, if it is the only one of its Context. Returns whether it did."""


class ProtocolAdapter:
    """Serves one Sequence's requests, in any of the three protocols.

    An agent sends a model turn back as text and parsed calls, which is not how the model wrote it. The adapter puts
    the original in its place, so that the gateway continues the Context. It also answers a faulty or blocked call
    itself, and asks the model again: no protocol can carry such a call, and an agent might crash on it.
    """

    def __init__(self, gateway: WireGateway, chat_format: ChatFormat, trains_side_requests: bool = False) -> None:
        self.gateway = gateway
        self.format = chat_format
        self._files = RequestMedia(gateway.media)
        self._finder = None if trains_side_requests else SideRequestFinder(gateway.discard)
        # Each dialogue so far, by the id of its last answer. The newest is last.
        self._branches: dict[str, Branch] = {}
        # Every model turn that the agent has been given, by the id of its answer.
        self._given: dict[str, WireTurn] = {}
        self._numbers = count(1)
        # The latest turn of the main dialogue.
        self._last: Reply | None = None
        self._has_compacted = False
        # How many requests have been answered, not counting those known at the time to be side requests.
        self.answers = 0
        # The agent's work has met the limit of the context, and has had no turn since.
        self.is_full = False

    @property
    def is_cut_off(self) -> bool:
        """Whether the latest turn ran out of tokens before it made a call."""
        return self._last is not None and self._last.truncated and not self._last.calls

    async def serve(
        self, protocol: str, body: Json, cause: Cause | None = None, purpose: Purpose | None = None
    ) -> tuple[Json, Reply]:
        """Answers one request. Returns the response's body, and the model turn that it carries.

        The built-in agent gives the `cause` of a Context that it opens. An outside agent may give a `purpose`.
        """
        request = await self._read(protocol, body)
        self._check(request)
        if purpose == "sub-agent":
            cause = purpose
        # A request with a cause is part of the work, whatever tools it has.
        finder = None if cause else self._finder
        is_side = finder is not None and (purpose is not None or finder.is_side(request))
        try:
            answer = await (self._answer_aside(request) if is_side else self._answer(request, cause, finder))
        except ContextFull:
            # A summary that does not fit stops the work too, unless the model has already given its reply.
            has_replied = self._last is not None and not self._last.calls
            if not (has_replied and (is_side or purpose)):
                self.is_full = True
            raise
        if purpose == "compaction":
            self._has_compacted = True
        return WIRES[protocol].write_answer(body, answer), answer.reply

    async def count_tokens(self, protocol: str, body: Json) -> int:
        """Returns the length of the prompt that a request would make."""
        request = await self._read(protocol, body)
        return await self.gateway.count_tokens(self._dialogue(*self._continued(request)), request.tools)

    async def _read(self, protocol: str, body: Json) -> Request:
        """Reads a request, with its media and the turns that it only refers to."""
        await self._files.replace_in(body)
        try:
            request = WIRES[protocol].read_request(body)
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise Refusal(f"This is not a request of the {protocol} protocol: {error!r:.200}.") from None
        turns = [self._resolve(turn) for turn in self._with_earlier(request)]
        if all(map(_is_system, turns)):
            raise Refusal("A request needs a message besides the system's.")
        return replace(request, turns=_in_call_order(turns))

    def _check(self, request: Request) -> None:
        if request.turns[-1].role == "assistant":
            raise Refusal("The last message must not be the model's.")
        # An image that the model comes across can be left out. One that the task is about cannot.
        if self.answers:
            return
        for turn in takewhile(lambda turn: turn.role != "assistant", request.turns):
            if MEDIA_NOTE in turn.text:
                raise Refusal("The policy reads only text, and the task has an image or a file.")
            if note := next((note for note in self._files.notes if note in turn.text), None):
                raise Refusal(
                    f"The task has a file that the policy cannot be given. In its place it would read: {note}"
                )

    async def _answer(self, request: Request, cause: Cause | None, finder: SideRequestFinder | None) -> Answer:
        if finder:
            finder.before_turn(request)
        if self._has_compacted and cause is None:
            cause = "compaction"
        branch, new = self._continued(request)
        try:
            reply, dialogue = await self._sample(self._dialogue(branch, new), request, cause)
        except ContextFull:
            if not has_shortened_calls(request.turns, self._given.values()):
                raise
            # The agent has cut its old calls down to make room, so that change must reach the model.
            reply, dialogue = await self._sample(self._dialogue(NO_BRANCH, request.turns), request, cause)
        self._has_compacted = False
        answer = self._give(reply, request.turns, dialogue)
        is_kept = finder is None or finder.after_turn(request, answer.turn, reply)
        self.answers += is_kept
        if is_kept and cause != "sub-agent":
            self.is_full = False
            self._last = reply
        # A request that drops the tools may prove to be a side request, and the branch would then go on.
        if request.tools or not any(turn.calls for turn in branch.turns):
            self._branches = {name: other for name, other in self._branches.items() if other is not branch}
        return answer

    async def _sample(
        self, dialogue: list[Message], request: Request, cause: Cause | None
    ) -> tuple[Reply, list[Message]]:
        """Asks the model until it gives a turn that the agent can have. Returns that turn, and the dialogue with it."""
        while True:
            reply = await self.gateway.chat(dialogue, request.tools, cause, request.max_tokens, request.stop)
            results = self._intercept(reply, request)
            dialogue = [*dialogue, reply.message, *({"role": "tool", "content": result} for result in results)]
            if not results:
                return reply, dialogue

    async def _answer_aside(self, request: Request) -> Answer:
        dialogue = self._dialogue(*self._continued(request))
        reply = await self.gateway.chat_aside(dialogue, request.tools, request.max_tokens, request.stop)
        sound = [call for call in reply.calls if call.blocked is None and not find_fault(call, request.tools)]
        return self._give(replace(reply, calls=sound), request.turns, [*dialogue, reply.message])

    def _give(self, reply: Reply, turns: list[WireTurn], dialogue: list[Message]) -> Answer:
        """Names a reply and its calls, and remembers the dialogue that now ends with it."""
        name = f"turn_{next(self._numbers)}"
        ids = [f"call_{name}_{n}" for n in range(len(reply.calls))]
        turn = WireTurn("assistant", reply.prose, reply.calls, ids, stop_word=reply.stop_word)
        self._given[name] = turn
        self._branches[name] = Branch([*turns, turn], dialogue)
        return Answer(name, turn, reply)

    def _continued(self, request: Request) -> tuple[Branch, list[WireTurn]]:
        """Returns the branch that a request continues, and the turns that it adds."""
        for branch in reversed(self._branches.values()):
            if new := branch.new_turns(request.turns):
                return branch, new
        return NO_BRANCH, request.turns

    def _dialogue(self, branch: Branch, new: list[WireTurn]) -> list[Message]:
        return branch.messages + self._as_messages(new, opens=not branch.turns)

    def _resolve(self, turn: WireTurn) -> WireTurn:
        if turn.refers_to is None:
            return turn
        if turn.refers_to not in self._given:
            raise Refusal("Only an item of one of this rollout's responses can be referred to.", "not_found", 404)
        return self._given[turn.refers_to]

    def _with_earlier(self, request: Request) -> list[WireTurn]:
        """Returns a request's turns, after those of the earlier response that it continues."""
        if request.after is None:
            return request.turns
        if str(request.after) not in self._branches:
            raise Refusal("Only the latest response of a dialogue can be continued by its id.", "not_found", 404)
        earlier = self._branches[request.after].turns
        turns = request.turns
        # Instructions are sent anew with each request, and replace the earlier ones.
        if instructions := len(list(takewhile(_is_system, turns))):
            replaced = min(instructions, len(list(takewhile(_is_system, earlier))))
            return [*turns[:instructions], *earlier[replaced:], *turns[instructions:]]
        return earlier + turns

    def _intercept(self, reply: Reply, request: Request) -> list[str]:
        """Returns a result for each call if any of them must not reach the agent, and otherwise none."""
        results = []
        for call in reply.calls:
            if found := find_fault(call, request.tools):
                self.gateway.report_fault(reply, found[0])
            results.append(found[1] if found else call.blocked)
        if all(result is None for result in results):
            return []
        return [NOT_RUN if result is None else result for result in results]

    def _as_messages(self, turns: list[WireTurn], opens: bool) -> list[Message]:
        """Writes turns as the gateway's messages.

        Templates take one system message, at the start. A later one is shown as the user's.
        """
        leading = next(n for n, turn in enumerate(turns) if turn.role != "system") if opens else 0
        system = [{"role": "system", "content": "\n\n".join(t.text for t in turns[:leading])}] if leading else []
        return system + [
            {
                "role": "user" if turn.role == "system" else turn.role,
                "content": self.format.write(turn.text, turn.calls),
            }
            for turn in turns[leading:]
        ]


def _is_system(turn: WireTurn) -> bool:
    return turn.role == "system"


def _in_call_order(turns: list[WireTurn]) -> list[WireTurn]:
    """Sorts tool results into the order of their calls. The model sees no ids, so it has only that to go by."""
    ordered: list[WireTurn] = []
    for is_result, run in groupby(turns, key=lambda turn: turn.role == "tool"):
        places = {call_id: n for n, call_id in enumerate(ordered[-1].ids)} if is_result and ordered else {}
        ordered += sorted(run, key=lambda turn: places.get(turn.ids[0], 0) if places else 0)
    return ordered
