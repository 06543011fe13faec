"""Adds up what a back-test found."""

from dataclasses import dataclass
from statistics import fmean

from apps.runs.models import Job
from runtime.jobs.backtest import Example, StepResult

MOST_EXAMPLES = 10


@dataclass(frozen=True)
class StepCount:
    """How many of one step's rollouts got a verdict, and how many of those were hit."""

    step: int
    rollouts: int
    hits: int


@dataclass(frozen=True)
class Findings:
    """What a back-test has found so far. A rollout on which the rule gave no verdict counts only among `errors`."""

    rollouts: int
    hits: int
    errors: int
    error: str
    # Means over the valid rollouts.
    reward_when_hit: float | None
    reward_otherwise: float | None
    steps: list[StepCount]
    # The newest first.
    examples: list[Example]


def findings_of(job: Job) -> Findings:
    """Returns the totals of a back-test, its counts at each step, and a few examples."""
    results: list[StepResult] = sorted(job.result.values(), key=lambda result: result.get("step", 0))
    counts = []
    rewards: dict[bool, list[float]] = {True: [], False: []}
    for result in results:
        verdicts = {row: bool(spans) for row, spans in result["spans"].items() if spans is not None}
        counts.append(StepCount(result.get("step", 0), len(verdicts), sum(verdicts.values())))
        for row, reward in result.get("rewards", {}).items():
            if row in verdicts:
                rewards[verdicts[row]].append(reward)
    return Findings(
        rollouts=sum(count.rollouts for count in counts),
        hits=sum(count.hits for count in counts),
        errors=sum(result["errors"] for result in results),
        error=next((result["error"] for result in results if "error" in result), ""),
        reward_when_hit=fmean(rewards[True]) if rewards[True] else None,
        reward_otherwise=fmean(rewards[False]) if rewards[False] else None,
        steps=[count for count, result in zip(counts, results, strict=True) if "step" in result],
        examples=[example for result in reversed(results) for example in result.get("examples", [])][:MOST_EXAMPLES],
    )
