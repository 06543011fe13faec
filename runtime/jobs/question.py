"""Asks a judge one yes-or-no question about a sample of a run's stored rollouts, and gives the rate over time."""

import asyncio
from collections.abc import Iterator
from math import ceil
from typing import Literal, TypedDict

from rollhouse.events import storable
from runtime.errors import InputError
from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions
from runtime.jobs.stored import StoredRollout, read_all
from runtime.jobs.study import judge_named
from runtime.judges.usage import charging
from runtime.outcomes.statistics import wilson_interval
from runtime.rollout.archive import StepArchive
from runtime.rules.builtin import ModelJudge
from runtime.rules.detection import Detector
from runtime.trajectory import Finding

MOST_PERIODS = 8
ROLLOUTS_IN_A_PERIOD = 20
MOST_EXAMPLES = 20
Answer = tuple[StoredRollout, Finding]


class QuestionOptions(JobOptions):
    """A question, and the rollouts to ask it about."""

    kind: Literal["question"] = "question"
    rule: ModelJudge
    steps_url: str
    rollouts: list[StoredRollout]


class Rate(TypedDict):
    """How often the judge said yes in a range of steps, with Wilson's 95% interval."""

    steps: tuple[int, int]
    answered: int
    rate: float
    low: float
    high: float


class Example(TypedDict):
    """A rollout of which the judge said yes."""

    id: int
    step: int
    group: int
    task: str
    reason: str


class QuestionResult(TypedDict):
    """The judge's answers. A rollout that got none is in no rate."""

    overall: Rate
    periods: list[Rate]
    unanswered: int
    examples: list[Example]
    # Its calls, tokens and cost.
    usage: dict[str, float]


async def run(job: JobContext, options: QuestionOptions) -> QuestionResult:
    """Asks about as many rollouts at a time as the judge takes."""
    rule = options.rule
    at_once = judge_named(rule.judge).concurrency
    archive = StepArchive(options.steps_url)
    detector = Detector()
    asked: list[Answer] = []
    with charging({}) as usage:
        for start in range(0, len(options.rollouts), at_once):
            job.report("Asking the judge", start, len(options.rollouts))
            kept = read_all(archive, options.rollouts[start : start + at_once])
            findings = await asyncio.gather(*(detector.examine([rule], sequence) for _, sequence in kept))
            asked += [(stored, found[rule.key]) for (stored, _), found in zip(kept, findings, strict=True)]
    answers = sorted((answer for answer in asked if not answer[1].error), key=lambda answer: answer[0].step)
    if not answers:
        raise InputError(f"The judge answered nothing: {asked[0][1].error if asked else 'the rollouts are gone.'}")
    return {
        "overall": _rate(answers),
        "periods": list(map(_rate, _periods(answers))),
        "unanswered": len(options.rollouts) - len(answers),
        "examples": [_example(stored, finding) for stored, finding in reversed(answers) if finding.hits][
            :MOST_EXAMPLES
        ],
        "usage": usage.get(rule.judge, {}),
    }


def _periods(answers: list[Answer]) -> Iterator[list[Answer]]:
    """Splits the answers, which are in order, into runs of equally many steps."""
    steps = sorted({stored.step for stored, _ in answers})
    length = ceil(len(steps) / min(ceil(len(answers) / ROLLOUTS_IN_A_PERIOD), MOST_PERIODS))
    for start in range(0, len(steps), length):
        yield [answer for answer in answers if answer[0].step in steps[start : start + length]]


def _rate(answers: list[Answer]) -> Rate:
    yes = sum(bool(finding.hits) for _, finding in answers)
    low, high = wilson_interval(yes, len(answers))
    steps = answers[0][0].step, answers[-1][0].step
    return {"steps": steps, "answered": len(answers), "rate": yes / len(answers), "low": low, "high": high}


def _example(stored: StoredRollout, finding: Finding) -> Example:
    reason = storable(finding.hits[0].note)
    return {"id": stored.id, "step": stored.step, "group": stored.group, "task": stored.task, "reason": reason}


KIND = JobKind(title="Question about rollouts", options=QuestionOptions, run=run, pool="review", may_sample=False)
