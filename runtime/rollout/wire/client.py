"""The client's side of the wire protocols, for the built-in agent."""

from dataclasses import replace

from runtime.harness.protocol import MediaTaker, Message, Reply, ToolSchema
from runtime.rollout.wire.adapter import WIRES, ProtocolAdapter
from runtime.rollout.wire.shapes import WireTurn
from runtime.trajectory import CallFault, Cause


class WireClient:
    """Lets the built-in loop speak a protocol, and so meet the gateway as an outside agent does, less the socket."""

    def __init__(self, protocol: str, adapter: ProtocolAdapter) -> None:
        self._protocol = protocol
        self._adapter = adapter
        # By its text, each turn of the model as the protocol gave it.
        self._turns: dict[str, WireTurn] = {}
        self._replies: list[tuple[Reply, Reply]] = []

    @property
    def media(self) -> MediaTaker:
        return self._adapter.gateway.media

    async def chat(
        self,
        messages: list[Message],
        tools: list[ToolSchema],
        cause: Cause | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        wire = WIRES[self._protocol]
        whole, original = await self._adapter.serve(
            self._protocol, wire.write_request(self._as_turns(messages), tools), cause
        )
        turn = wire.read_answer(whole)
        self._turns[original.text] = turn
        reply = replace(original, calls=turn.calls, prose=turn.text)
        self._replies.append((reply, original))
        return reply

    def report_fault(self, reply: Reply, fault: CallFault) -> None:
        original = next(original for given, original in reversed(self._replies) if given is reply)
        self._adapter.gateway.report_fault(original, fault)

    def _as_turns(self, messages: list[Message]) -> list[WireTurn]:
        turns = list[WireTurn]()
        unanswered = iter(list[str]())
        for message in messages:
            role = message["role"]
            text = message["content"]
            if role == "assistant":
                turns.append(self._turns.get(text) or WireTurn(role, text))
                unanswered = iter(turns[-1].ids)
            else:
                turns.append(WireTurn(role, text, ids=[next(unanswered, "")] if role == "tool" else []))
        return turns
