"""Writes what a job has made into its folder: `tasks.jsonl`, the `files` that they name, and `dropped.jsonl`."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from runtime.errors import InputError
from runtime.jobs.request import JobFolder
from runtime.storage import artifacts
from runtime.synthesis.budget import Limit
from runtime.synthesis.funnel import PROGRESS, Funnel, Json, Progress

TASKS = "tasks"
DROPPED = "dropped"
FILES = "files"


class SynthesisResult(Progress):
    """How many tasks a job made, its funnel, and how to train on them."""

    # The settings of a source that trains on them, without its name, its data and `environment.folder`.
    source: Json
    stopped_by: Limit | None
    # What the user should know, each a sentence or two.
    notes: list[str]


def write_output(
    folder: JobFolder, funnel: Funnel, rows: list[Json], source: Json, files: Path | None, notes: Sequence[str] = ()
) -> SynthesisResult:
    """Writes the dataset, and returns the job's result. Raises InputError if there is no task.

    Each row has an `id`, an `origin`, a `licence` and a `route`. `files` is to be their `environment.folder`.
    """
    dropped = [outcome for outcome in funnel.outcomes.values() if outcome.kept is None]
    folder.write_lines(
        DROPPED, ({"id": o.id, "route": o.route, "reason": o.reason, "detail": o.detail} for o in dropped)
    )
    progress = funnel.progress()
    folder.write(PROGRESS, progress)
    if not rows:
        raise InputError(" ".join([_why_none(funnel, Counter(outcome.reason for outcome in dropped)), *notes]))
    if files:
        with artifacts.writing_folder(f"{folder.url}/{FILES}") as target:
            shutil.copytree(files, target, dirs_exist_ok=True)
    # Last, so that no task is there before its files are.
    folder.write_lines(TASKS, rows)
    return {**progress, "tasks": len(rows), "source": source, "stopped_by": funnel.stopped_by, "notes": list(notes)}


def _why_none(funnel: Funnel, reasons: Counter[str]) -> str:
    if funnel.stopped_by:
        return f"The budget of {funnel.stopped_by} ran out before any task was made. Raise it."
    if not reasons:
        return "No task was made, since there was no candidate to try."
    commonest = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(3))
    return f"No task was made. The commonest reasons: {commonest}. {DROPPED}.jsonl has each candidate's."
