"""The three long-lived workers of a run, as the driver sees them."""

from dataclasses import dataclass
from typing import Protocol

from runtime.archive import Account
from runtime.inference.protocol import InferenceEngine
from runtime.tasks.task import Task
from runtime.telemetry.events import Waiting
from runtime.training.protocol import Trainer
from runtime.trajectory import Group, Ref, Sample, Sequence

OLDEST_REPORTED = 3


class Rollouts(Protocol):
    async def start(self) -> None:
        """Loads the tools and the environments, and refuses the user's code if it cannot be used."""

    async def doubt_grader(self, source: str, task: Task) -> str | None:
        """A warning, if the user's reward does not pass a task's own answer."""

    async def roll_out(self, sample: Sample) -> Group: ...

    async def oldest_work(self) -> list[Waiting]:
        """The oldest rollout of each of the few groups that have been in flight longest."""

    async def write_trajectories(self, url: str, entries: list[tuple[Ref[Sequence], Account]]) -> list[tuple[int, int]]:
        """Here, and not in the driver, because it reads the payloads."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Workers:
    rollouts: Rollouts
    engine: InferenceEngine
    trainer: Trainer

    async def publish_weights(self, version: int) -> None:
        await self.engine.pause()
        for names in await self.trainer.weight_buckets():
            await self.engine.load_weights(await self.trainer.export_weights(names))
        await self.engine.resume(version)
