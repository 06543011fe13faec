import asyncio
from dataclasses import dataclass

from runtime.environments.protocol import Environment
from runtime.errors import InputError
from runtime.harness.agent import Agent
from runtime.harness.protocol import Tool
from runtime.inference.protocol import EngineError, InferenceEngine
from runtime.rollout.chat import ChatFormat
from runtime.rollout.gateway import Gateway
from runtime.spec.schema import SamplingSpec
from runtime.spec.sources import HarnessSpec
from runtime.trajectory import Reward, Sample, Sequence, StopReason


@dataclass(frozen=True)
class AgentLoop:
    """Runs one Sequence of a source, from the environment's set-up to its clean-up."""

    engine: InferenceEngine
    chat_format: ChatFormat
    limits: SamplingSpec
    harness: HarnessSpec
    tools: list[Tool]
    environment: Environment

    async def run(self, sample: Sample, seed: int) -> Sequence:
        gateway = Gateway(self.engine, self.chat_format, self.limits, sample.temperature, seed)
        try:
            async with asyncio.timeout(self.harness.timeout) as deadline:
                stop_reason, reward = await self._attempt(sample, gateway)
        except (EngineError, InputError):
            raise  # Every other rollout would meet it too.
        except Exception as error:
            # A broken tool or grader costs one rollout. It is counted in dynsam/infra_error/seq_rate.
            if deadline.expired():
                stop_reason, cause = StopReason.TIMEOUT, f"no result within harness.timeout, {self.harness.timeout:g} s"
            else:
                stop_reason, cause = StopReason.ERROR, f"{type(error).__name__}: {error}"[:300]
            reward = Reward.invalid(cause)
        return Sequence(gateway.contexts, stop_reason, reward)

    async def _attempt(self, sample: Sample, gateway: Gateway) -> tuple[StopReason, Reward]:
        async with self.environment.episode(sample.task) as episode:
            outcome = await Agent(self.harness, [*self.tools, *episode.tools], gateway).run(sample.task.messages)
            if not any(segment.sampled for context in gateway.contexts for segment in context.segments):
                return outcome.stop_reason, Reward.invalid("the prompt is longer than sampling.max_context")
            return outcome.stop_reason, await episode.grade(outcome.answer)
