"""Runs a rule over the random sample of a run's stored rollouts, for steps at which it was not on."""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel

from rollhouse.events import storable
from runtime.errors import InputError
from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions
from runtime.jobs.stored import StoredRollout, read_all
from runtime.rollout.archive import StepArchive
from runtime.rules.detection import NO_TASK, Detector
from runtime.spec.penalties import Rule, rule_class
from runtime.spec.schema import CodeSpec
from runtime.tasks.task import Task
from runtime.trajectory import Hit, Sequence
from runtime.usercode.pool import CodePool

EXAMPLES_IN_A_STEP = 3
MARKED_CHARACTERS = 200
SURROUNDING_CHARACTERS = 60
# By row: the spans of its hits, or None if the rule gave no verdict.
Spans = dict[str, list[tuple[int, int]] | None]


class SampledStep(BaseModel):
    """The rollouts of one stored step that were kept at random."""

    # An id and not a number, so that a step which was trained again is not mistaken for its old self.
    id: int
    rollouts: list[StoredRollout]


class BacktestOptions(JobOptions):
    """The settings of a back-test. A rule of the user's own may read its task's columns, so it also needs the spec."""

    kind: Literal["backtest"] = "backtest"
    rule: dict[str, Any]
    steps_url: str
    steps: list[SampledStep]


class Example(TypedDict):
    """The first place at which the rule hit one rollout: the `marked` text, with a little of what surrounds it."""

    id: int
    step: int
    group: int
    task: str
    before: str
    marked: str
    after: str
    note: str


class StepResult(TypedDict):
    """What the rule found in one step. Results that the first release stored have only `spans` and `errors`."""

    spans: Spans
    errors: int
    step: NotRequired[int]
    # By row. An invalid rollout has none.
    rewards: NotRequired[dict[str, float]]
    examples: NotRequired[list[Example]]
    # The first of the errors.
    error: NotRequired[str]


# By the id of the stored step.
BacktestResult = dict[str, StepResult]


async def run(job: JobContext, options: BacktestOptions) -> BacktestResult:
    """Tests one step in each part. The parts carry the whole result."""
    rule = rule_class(options.rule["kind"]).model_validate(options.rule)
    archive = StepArchive(options.steps_url)
    sources = await job.tasks() if job.unpacked else {}
    tasks = {(name, task.id): task for name, task_set in sources.items() for task in task_set.train}
    with closing(CodePool(job.unpacked.code if job.unpacked else CodeSpec())) as pool:
        detector = Detector(pool)
        for number, step in enumerate(options.steps[job.parts_done :], job.parts_done + 1):
            sample = read_all(archive, step.rollouts)
            found: BacktestResult = {}
            if len(sample) == len(step.rollouts):
                found[str(step.id)] = await _test_step(detector, rule, sample, tasks)
            job.finish_part(number, found)
    return {}


async def _test_step(
    detector: Detector, rule: Rule, sample: list[tuple[StoredRollout, Sequence]], tasks: Mapping[tuple[str, str], Task]
) -> StepResult:
    calls = (
        detector.examine([rule], sequence, tasks.get((stored.source, stored.task), NO_TASK), stored.source)
        for stored, sequence in sample
    )
    findings = [found[rule.key] for found in await asyncio.gather(*calls)]
    errors = [finding.error for finding in findings if finding.error]
    if errors and len(errors) == len(findings):
        raise InputError(f"The rule gave no verdict on any rollout of a step: {errors[0]}")
    spans: Spans = {}
    rewards = {}
    examples: list[Example] = []
    for (stored, sequence), finding in zip(sample, findings, strict=True):
        spans[str(stored.row)] = None if finding.error else finding.spans
        if sequence.reward.value is not None:
            rewards[str(stored.row)] = sequence.reward.value
        # The rollouts of one group are much alike, so each example is of another.
        is_new = all(example["group"] != stored.group for example in examples)
        if finding.hits and is_new and len(examples) < EXAMPLES_IN_A_STEP:
            examples.append(_example(stored, sequence, finding.hits[0]))
    result: StepResult = {"spans": spans, "errors": len(errors), "rewards": rewards, "examples": examples}
    if sample:
        result["step"] = sample[0][0].step
    if errors:
        result["error"] = storable(errors[0])
    return result


def _example(stored: StoredRollout, sequence: Sequence, hit: Hit) -> Example:
    if hit.context is not None and hit.segment is not None:
        text = sequence.contexts[hit.context].segments[hit.segment].text
    else:
        text = next((turn.text for turn in reversed(sequence.segments) if turn.sampled), "")
    start, end = hit.characters or (0, len(text))
    is_cut = end - start > MARKED_CHARACTERS
    return {
        "id": stored.id,
        "step": stored.step,
        "group": stored.group,
        "task": stored.task,
        "before": storable(text[max(start - SURROUNDING_CHARACTERS, 0) : start]),
        "marked": storable(text[start:end][:MARKED_CHARACTERS]),
        "after": " …" if is_cut else storable(text[end : end + SURROUNDING_CHARACTERS]),
        "note": storable(hit.note[:MARKED_CHARACTERS]),
    }


KIND = JobKind(title="Back-test", options=BacktestOptions, run=run, pool="review", goes_in_parts=True, may_sample=False)
