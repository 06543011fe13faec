"""The job that cleans one source's tasks, and keeps those in which the audit then finds no leak."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from typing import cast

from runtime.environments.cleanup import COLUMN
from runtime.jobs import study
from runtime.jobs.auditing.findings import MOST_LISTED, PARTS
from runtime.jobs.context import JobContext
from runtime.jobs.environment import open_environment
from runtime.jobs.kinds import JobKind
from runtime.media.store import MediaStore
from runtime.sandbox.opening import check_sandbox
from runtime.synthesis.cleaning.options import CleaningOptions, check_can_clean
from runtime.synthesis.cleaning.rounds import Cleaned, Cleaner
from runtime.synthesis.funnel import Candidate, Json, open_funnel
from runtime.synthesis.output import SynthesisResult, write_output
from runtime.tasks.media.exporting import row_of
from runtime.tasks.task import Task

ROUTE = "clean"
# The file in the job's folder that has a `Cleaned` for each task that was kept.
CLEANED = "cleaned"


class CleaningResult(SynthesisResult):
    """The funnel, and what was done to the tasks that were kept."""

    # How many tasks the dataset had.
    of: int
    # How many of those that were kept got new steps.
    cleaned: int
    # The first of them.
    examples: list[Cleaned]


async def run(job: JobContext, options: CleaningOptions) -> CleaningResult:
    """Cleans the tasks of the spec's one source."""
    (source,) = job.task_spec.sources
    check_can_clean(source.environment)
    judge = study.judge_named(options.judge) if options.judge else None
    tasks = await study.all_tasks(job)
    options = options.model_copy(update={"count": min(options.count, len(tasks))})
    # As the user gave it. The job's own copy may name a dataset's stored files as its folder.
    assert job.request.spec, "The tasks came from it."
    given = job.request.spec.sources[0].environment.model_dump(mode="json", exclude_defaults=True)

    async def clean(task: Task) -> Json:
        return dict(await Cleaner(environment, task, options, judge).clean())

    async with open_environment(source.environment, job.task_spec.code) as environment:
        await check_sandbox(source.environment, tasks)
        await environment.start()
        with open_funnel(job, options, {"environment": given}) as funnel:
            await funnel.fill((Candidate(_id_of(task), ROUTE, partial(clean, task)) for task in tasks), options.count)
    kept = cast("list[Cleaned]", funnel.kept)
    job.folder.write_lines(CLEANED, kept)
    rows = _rows(tasks, kept, job.task_media.loaded)
    notes = list(_notes(kept, len(tasks) - len(funnel.outcomes), options))
    result = write_output(job.folder, funnel, rows, {"environment": given}, None, notes)
    cleaned = [one for one in kept if one["rounds"]]
    return {**result, "of": len(tasks), "cleaned": len(cleaned), "examples": cleaned[:MOST_LISTED]}


def _id_of(task: Task) -> str:
    """Returns a name that can be read and is fit for a file. It changes with the task, which is then probed anew."""
    readable = re.sub(r"[^\w-]", "_", task.id, flags=re.ASCII)[:80]
    return f"{readable}-{sha256(task.to_json().encode()).hexdigest()[:8]}"


def _rows(tasks: list[Task], kept: list[Cleaned], media: MediaStore) -> list[Json]:
    steps = {one["task"]: one["steps"] for one in kept}
    # A task with no id of its own is named by its row's number, which changes as others are left out.
    return [{"id": task.id} | row_of(task, media) | {COLUMN: steps[task.id]} for task in tasks if task.id in steps]


def _notes(kept: list[Cleaned], not_reached: int, options: CleaningOptions) -> Iterator[str]:
    if not_reached:
        yield f"Tasks that were not reached, and so were left out: {not_reached:,}."
    for (part, cause), count in Counter(gap for one in kept for gap in one["unchecked"].items()).most_common(3):
        yield f"{PARTS[part]}: {count:,} kept without this check, since {cause}."
    if spared := [one["spared"][0] for one in kept if one["spared"]]:
        yield (
            f"Tasks that may need a file which is named like an answer, such as {spared[0]}: {len(spared):,}. "
            "No copy of the solution was found in those files, so they stay, and an audit will list them."
        )
    if not options.judge:
        yield "No judge was named, so only the known kinds of leak were looked for."


KIND = JobKind(title="Clean-up of {name}", options=CleaningOptions, run=run, may_sample=False)
