import asyncio
from dataclasses import dataclass, field
from traceback import format_exc

from runtime.code.pool import CodeError
from runtime.credit.detection import Detector
from runtime.environments.protocol import Environment
from runtime.errors import InputError
from runtime.harness.agent import Agent
from runtime.harness.protocol import Message, Reply, Tool, ToolSchema
from runtime.inference.protocol import EngineError, InferenceEngine
from runtime.rollout.activity import Activity, WatchedTool
from runtime.rollout.chat import ChatFormat
from runtime.rollout.gateway import Gateway
from runtime.spec.penalties import EarlyStop, Rule
from runtime.spec.schema import SamplingSpec
from runtime.spec.sources import HarnessSpec
from runtime.tasks.task import Task
from runtime.trajectory import CallFault, Finding, Reward, Sample, Sequence, StopReason


class _Halted(Exception):
    def __init__(self, findings: dict[str, Finding]) -> None:
        self.findings = findings


@dataclass(frozen=True)
class _Watched:
    """A gateway that refuses another turn once a rule bound to early stop has a hit."""

    gateway: Gateway
    detector: Detector
    rules: list[Rule]
    activity: Activity

    async def chat(self, messages: list[Message], tools: list[ToolSchema]) -> Reply:
        if self.rules and self.gateway.contexts:
            self.activity.now("rules")
            so_far = Sequence(self.gateway.contexts, StopReason.EARLY_STOP, Reward(0.0))
            sample = self.activity.sample
            findings = await self.detector.examine(self.rules, so_far, sample.task, sample.source)
            if any(finding.hits for finding in findings.values()):
                raise _Halted(findings)
        self.activity.now("model")
        reply = await self.gateway.chat(messages, tools)
        self.activity.generated = sum(len(s.logprobs) for c in self.gateway.contexts for s in c.segments)
        self.activity.context_tokens = max(len(context.tokens) for context in self.gateway.contexts)
        return reply

    def report_fault(self, reply: Reply, fault: CallFault) -> None:
        self.gateway.report_fault(reply, fault)


@dataclass(frozen=True)
class AgentLoop:
    """Runs one Sequence of a source, from the environment's set-up to its clean-up, and then its rules."""

    engine: InferenceEngine
    chat_format: ChatFormat
    limits: SamplingSpec
    harness: HarnessSpec
    tools: list[Tool]
    environment: Environment
    detector: Detector = field(default_factory=Detector)
    in_flight: set[Activity] = field(default_factory=set)

    async def run(self, sample: Sample, seed: int) -> Sequence:
        self.in_flight.add(activity := Activity(sample))
        try:
            return await self._run(sample, seed, activity)
        finally:
            self.in_flight.remove(activity)

    async def _run(self, sample: Sample, seed: int, activity: Activity) -> Sequence:
        gateway = Gateway(self.engine, self.chat_format, self.limits, sample.temperature, seed)
        findings: dict[str, Finding] = {}
        try:
            async with asyncio.timeout(self.harness.timeout) as deadline:
                stop_reason, reward = await self._attempt(sample, gateway, activity)
        except _Halted as halt:
            stop_reason, reward, findings = StopReason.EARLY_STOP, Reward(0.0), halt.findings
        except (EngineError, InputError):
            raise  # Every other rollout would meet it too.
        except CodeError as error:
            # Like any broken tool or grader, it costs one rollout, which is counted in dynsam/infra_error/seq_rate.
            stop_reason, reward = StopReason.ERROR, Reward.invalid(str(error), error.traceback)
        except Exception as error:
            if deadline.expired():
                cause = f"no result within harness.timeout, {self.harness.timeout:g} s"
                stop_reason, reward = StopReason.TIMEOUT, Reward.invalid(cause)
            else:
                stop_reason, reward = StopReason.ERROR, Reward.invalid(f"{type(error).__name__}: {error}", format_exc())
        sequence = Sequence(gateway.contexts, stop_reason, reward)
        rules = [binding.rule for binding in sample.bindings if binding.rule and binding.rule.key not in findings]
        activity.now("rules")
        sequence.findings = findings | await self.detector.examine(rules, sequence, sample.task, sample.source)
        return sequence

    async def _attempt(self, sample: Sample, gateway: Gateway, activity: Activity) -> tuple[StopReason, Reward]:
        stoppers = [
            b.rule for b in sample.bindings if b.rule and b.mode == "active" and isinstance(b.strategy, EarlyStop)
        ]
        watched = _Watched(gateway, self.detector, stoppers, activity)
        async with self.environment.episode(sample.task) as episode:
            tools: list[Tool] = [WatchedTool(tool, activity) for tool in (*self.tools, *episode.tools)]
            stop_reason = await Agent(self.harness, tools, watched).run(sample.task.messages)
            if not any(segment.sampled for context in gateway.contexts for segment in context.segments):
                return stop_reason, Reward.invalid("the prompt is longer than sampling.max_context")
            activity.now("grader")
            ungraded = Sequence(gateway.contexts, stop_reason, Reward(0.0))
            return stop_reason, await episode.grade(ungraded.as_rollout(sample.task, sample.source))

    async def converse(self, messages: list[Message], task: Task, temperature: float, seed: int) -> list[Message]:
        """What the agent does next in a dialogue, ungraded. `task` only sets the environment up."""
        gateway = Gateway(self.engine, self.chat_format, self.limits, temperature, seed)
        async with self.environment.episode(task) as episode:
            agent = Agent(self.harness, [*self.tools, *episode.tools], gateway)
            await agent.run(messages)
        return agent.turns
