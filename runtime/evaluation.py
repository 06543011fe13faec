"""Held-out evaluation: the same tasks and seeds each time, so a change in the score is a change in the policy."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean

from runtime.seeds import derive_seed
from runtime.spec import RunSpec
from runtime.step_metrics import pass_rates, well_formed_rate
from runtime.tasks.task import TaskSet
from runtime.trajectory import Group, Sample
from runtime.workers import Rollouts

Z_95 = NormalDist().inv_cdf(0.975)
# A rollout's deadline runs while it waits for the engine, so a large set is not started all at once.
MOST_IN_FLIGHT = 256


@dataclass(frozen=True)
class Score:
    mean: float
    low: float
    high: float
    tasks: int
    rollouts: int
    well_formed: float

    def metrics(self, source: str) -> dict[str, float]:
        values = {"avg@n": self.mean, "low": self.low, "high": self.high, "tasks": self.tasks, "n": self.rollouts}
        return {f"eval/{source}/{name}": v for name, v in (values | {"well_formed_rate": self.well_formed}).items()}

    def __str__(self) -> str:
        return f"{self.mean:.3f} (95% interval {self.low:.3f} to {self.high:.3f}, {self.tasks} tasks)"


def evaluation_samples(spec: RunSpec, tasks: Mapping[str, TaskSet]) -> list[Sample]:
    options = spec.evaluation
    if options.every is None:
        return []
    temperature = spec.sampling.temperature if options.temperature is None else options.temperature
    samples = []
    for source in (source for source in spec.sources if source.environment.kind != "none"):
        # In hash order, so that a sorted file does not give one kind of task only.
        chosen = sorted(tasks[source.name].held_out, key=lambda task: task.fingerprint)[: options.max_tasks]
        for index, task in enumerate(chosen):
            seed = derive_seed(spec.seed, "evaluation", source.name, index)
            # As at step 0, so that a task meets the same arm each time.
            for harness in (source.arm_for(spec.seed, 0, task.id), *(arm.name for arm in source.held_out_arms)):
                samples.append(Sample(source.name, index, task, options.rollouts, temperature, seed, harness))
    return samples


def evaluation_set(spec: RunSpec, sample: Sample) -> str:
    """What its score is logged under: its source, and its harness too if that is held out."""
    held_out = [arm.name for source in spec.sources if source.name == sample.source for arm in source.held_out_arms]
    return f"{sample.source}/{sample.harness}" if sample.harness in held_out else sample.source


async def roll_out_all(rollouts: Rollouts, samples: list[Sample], report: Callable[[int, int], None]) -> list[Group]:
    """`report` is given how many are done, and their total."""
    room = asyncio.Semaphore(MOST_IN_FLIGHT)

    async def roll_out(sample: Sample) -> Group:
        async with room:
            return await rollouts.roll_out(sample)

    tasks = [asyncio.create_task(roll_out(sample)) for sample in samples]
    try:
        for done, next_group in enumerate(asyncio.as_completed(tasks)):
            report(done, len(tasks))
            await next_group
    finally:
        for task in tasks:
            task.cancel()
    return [task.result() for task in tasks]


def score(groups: list[Group]) -> Score | None:
    """None if no rollout could be graded."""
    rates = pass_rates(groups)
    if not rates:
        return None
    sequences = [sequence for group in groups for sequence in group.sequences]
    low, high = wilson_interval(fmean(rates), len(rates))
    return Score(fmean(rates), low, high, len(rates), len(groups[0].sequences), well_formed_rate(sequences))


def wilson_interval(mean: float, tasks: int) -> tuple[float, float]:
    """Rollouts of one task are not independent, so each task counts once. With several, the interval errs wide."""
    spread = Z_95**2 / tasks
    centre = (mean + spread / 2) / (1 + spread)
    half = sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
    return max(min(centre - half, mean), 0.0), min(max(centre + half, mean), 1.0)
