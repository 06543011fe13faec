"""Holds an episode to its harness's limits, and to the rules that can stop it early."""

from collections import abc
from dataclasses import dataclass, field

from runtime.harness.protocol import Message, Reply, Stop, ToolSchema
from runtime.rollout.activity import Activity
from runtime.rollout.gateway import Gateway
from runtime.rollout.media import RolloutMedia
from runtime.rules.detection import Detector
from runtime.spec.harness import HarnessSpec
from runtime.spec.penalties import EarlyStop
from runtime.spec.schema import SamplingSpec
from runtime.trajectory import CallFault, Cause, Changes, Finding, Reward, Sequence, StopReason

# Side requests use up no turns, but the model's own commands can send them too, so they need some limit.
SIDE_REQUESTS_BEYOND_MAX_TURNS = 20
# Is told of the messages and the tools of a request, before the engine is asked for its turn.
BeforeTurn = abc.Callable[[list[Message], list[ToolSchema]], abc.Awaitable[None]]


@dataclass
class SupervisedGateway:
    """Refuses another turn once the episode has met a limit, whichever agent or sub-agent asks."""

    gateway: Gateway
    harness: HarnessSpec
    detector: Detector
    activity: Activity
    before_turn: BeforeTurn | None = None
    # The findings of the rules that halted it.
    findings: dict[str, Finding] = field(default_factory=dict)
    changes: Changes | None = None
    _turns: int = 0
    _last_bad: Reply | None = None
    _last: Reply | None = None
    _bad_in_a_row: int = 0
    _side_requests: int = 0

    @property
    def limits(self) -> SamplingSpec:
        """The limits on the tokens of a turn and of a Context."""
        return self.gateway.limits

    @property
    def media(self) -> RolloutMedia:
        """The images and audio that the rollout has been given."""
        return self.gateway.media

    async def chat(
        self,
        messages: list[Message],
        tools: list[ToolSchema],
        cause: Cause | None = None,
        max_tokens: int | None = None,
        stop: abc.Sequence[str] = (),
    ) -> Reply:
        """Samples the model's next turn, or raises Stop if the episode has met a limit."""
        if self._last is not self._last_bad:
            self._bad_in_a_row = 0
        if self._turns >= self.harness.max_turns:
            raise Stop(StopReason.TURN_LIMIT)
        if self._bad_in_a_row >= self.harness.max_bad_turns:
            raise Stop(StopReason.BAD_CALLS)
        # Counted first, or requests that come at once would all pass.
        self._turns += 1
        try:
            await self._stop_if_hit()
            self.activity.now("model")
            if self.before_turn:
                await self.before_turn(messages, tools)
            reply = await self.gateway.chat(messages, tools, cause, max_tokens, stop)
            self._last = reply
        except BaseException:
            self._turns -= 1
            raise
        self.activity.generated += reply.sampled_tokens
        self.activity.context_tokens = max(self.activity.context_tokens, reply.prompt_tokens + reply.sampled_tokens)
        self.activity.now("tool")
        return reply

    async def chat_aside(
        self,
        messages: list[Message],
        tools: list[ToolSchema],
        max_tokens: int | None = None,
        stop: abc.Sequence[str] = (),
    ) -> Reply:
        """Samples a turn that is not recorded and does not count as one. Raises Stop if there have been too many."""
        if self._side_requests >= self.harness.max_turns + SIDE_REQUESTS_BEYOND_MAX_TURNS:
            raise Stop(StopReason.TURN_LIMIT)
        self._side_requests += 1
        return await self.gateway.chat_aside(messages, tools, max_tokens, stop)

    async def count_tokens(self, messages: list[Message], tools: list[ToolSchema]) -> int:
        """Returns the length of the prompt that `chat` would give the engine."""
        return await self.gateway.count_tokens(messages, tools)

    def discard(self, reply: Reply) -> bool:
        """Forgets a turn that has proved to answer a side request, if it can. Returns whether it did."""
        if not self.gateway.discard(reply):
            return False
        self._turns -= 1
        self._side_requests += 1
        if self._last is reply:
            self._last = None
        return True

    def report_fault(self, reply: Reply, fault: CallFault) -> None:
        """Marks the turn that gave `reply`. A turn counts once towards `max_bad_turns`."""
        if reply is not self._last_bad:
            self._bad_in_a_row += 1
        self._last_bad = reply
        self.gateway.report_fault(reply, fault)

    def so_far(self, stop_reason: StopReason, reward: Reward) -> Sequence:
        """Returns the turns up to now as a Sequence that ends in this way."""
        gateway = self.gateway
        return Sequence(
            gateway.contexts,
            stop_reason,
            reward,
            last_context=gateway.last_context,
            changes=self.changes,
            media=gateway.files_shown,
        )

    async def _stop_if_hit(self) -> None:
        sample = self.activity.sample
        rules = [b.rule for b in sample.bindings if b.rule and b.mode == "active" and isinstance(b.strategy, EarlyStop)]
        if rules and self._last:
            self.activity.now("rules")
            sequence = self.so_far(StopReason.EARLY_STOP, Reward(0.0))
            findings = await self.detector.examine(rules, sequence, sample.task, sample.source)
            if any(finding.hits for finding in findings.values()):
                self.findings = findings
                raise Stop(StopReason.EARLY_STOP)
