"""Grades stored rollouts again with another reward, and lists where the two disagree."""

import asyncio
from collections import Counter
from itertools import islice
from typing import Any, Literal, TypedDict

from runtime.environments.passing import decide_pass
from runtime.errors import InputError
from runtime.jobs.context import JobContext
from runtime.jobs.environment import open_environment
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions
from runtime.jobs.stored import StoredRollout
from runtime.rollout.archive import StepArchive
from runtime.trajectory import Reward, StopReason

AT_ONCE = 64
MOST_LISTED = 200
# These never reached a grader.
UNFINISHED = (StopReason.EARLY_STOP, StopReason.TIMEOUT, StopReason.ERROR)


class RegradeOptions(JobOptions):
    """The stored rollouts to grade again, and the archive that holds them."""

    kind: Literal["regrade"] = "regrade"
    steps_url: str
    rollouts: list[StoredRollout]


class RegradeResult(TypedDict):
    """How the new grades differ from the old ones."""

    # By the kind of change, how many rollouts have it.
    counts: dict[str, int]
    # The first few. The job's `disagreements.jsonl` has them all.
    disagreements: list[dict[str, Any]]


async def run(job: JobContext, options: RegradeOptions) -> RegradeResult:
    """Grades each rollout with the environment of the spec's one source."""
    (source,) = job.task_spec.sources
    archive = StepArchive(options.steps_url)
    found = (await job.tasks())[source.name]
    tasks = {task.id: task for task in found.train}
    counts = Counter[str]()
    disagreements: list[dict[str, Any]] = []

    async def regrade_one(stored: StoredRollout) -> None:
        sequence = stored.read(archive)
        if sequence is None or sequence.stop_reason in UNFINISHED or stored.task not in tasks:
            counts["skipped"] += 1
            return
        rollout = await sequence.as_rollout_with_media(tasks[stored.task], source.name)
        async with environment.episode(tasks[stored.task]) as episode:
            new = decide_pass(await episode.grade(rollout), source.environment)
        old = sequence.reward
        change = describe_change(old, new)
        counts[change] += 1
        if change != "same":
            about = stored.model_dump(include={"id", "step", "group", "task"}) | {"text": rollout.text[-300:]}
            disagreements.append(about | {"change": change, "old": old.value, "new": new.value, "cause": new.cause})

    async with open_environment(source.environment, job.task_spec.code) as environment:
        if environment.needs_sandbox:
            raise InputError("This environment grades what is left in a sandbox, and that is not stored.")
        remaining = iter(options.rollouts)
        while some := list(islice(remaining, AT_ONCE)):
            job.report("Grading", counts.total(), len(options.rollouts))
            await asyncio.gather(*map(regrade_one, some))
    disagreements.sort(key=lambda entry: (entry["change"] == "another score", -entry["step"], entry["id"]))
    job.folder.write_lines("disagreements", disagreements)
    return {"counts": dict(counts), "disagreements": disagreements[:MOST_LISTED]}


def describe_change(old: Reward, new: Reward) -> str:
    """Says how the new grade of a rollout differs from the old one."""
    if old.value is None or new.value is None:
        return "same" if old.value is new.value else "now invalid" if new.value is None else "now valid"
    if old.passed != new.passed:
        return "now passes" if new.passed else "now fails"
    return "same" if abs(old.value - new.value) < 1e-9 else "another score"


KIND = JobKind(title="Regrading of {source}", options=RegradeOptions, run=run, may_sample=False)
