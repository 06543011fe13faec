"""Reads from a job's folder how far it is and what it has dropped, even while it is at work."""

from contextlib import suppress
from typing import TypedDict

from runtime.jobs.kinds import JOBS, load_kind
from runtime.jobs.request import JobFolder
from runtime.storage import artifacts
from runtime.synthesis.funnel import PROGRESS, Progress
from runtime.synthesis.journal import JOURNAL
from runtime.synthesis.options import SynthesisOptions
from runtime.synthesis.output import DROPPED


class DroppedCandidate(TypedDict):
    """A candidate that did not become a task, and why."""

    id: str
    route: str
    reason: str
    detail: str


def is_synthesis(kind: str) -> bool:
    """Says whether jobs of this kind try candidates in a funnel, and end with a dataset."""
    return kind in JOBS.paths and issubclass(load_kind(kind).options, SynthesisOptions)


def read_progress(folder: JobFolder) -> Progress:
    """Returns a job's funnel so far, and what it has cost. Before the first candidate is decided, it is empty."""
    written: Progress | None = folder.read(PROGRESS)
    return written or Progress(tasks=0, funnel={}, seconds=0, judge_usage={})


def read_dropped(folder: JobFolder, has_finished: bool) -> list[DroppedCandidate]:
    """Returns the candidates that a job has dropped.

    Until an attempt ends, only its journal has them, and that lacks those which the next attempt would try again.
    """
    dropped: dict[str, DroppedCandidate] = {}
    with suppress(FileNotFoundError):
        dropped |= {one["id"]: one for one in folder.read_lines(DROPPED)}
    names = [] if has_finished else sorted(artifacts.list_folder(f"{folder.url}/{JOURNAL}"))
    for name in (name.removesuffix(".json") for name in names if name.endswith(".json")):
        match folder.read(f"{JOURNAL}/{name}"):
            case {"id": str(id), "route": str(route), "kept": None, "reason": str(reason), "detail": str(detail)}:
                dropped[id] = {"id": id, "route": route, "reason": reason, "detail": detail}
            case {"id": str(id), "kept": _}:
                dropped.pop(id, None)  # An earlier attempt had dropped it.
    return list(dropped.values())


def has_more_to_try(folder: JobFolder) -> bool:
    """Says whether a finished job has dropped a candidate that another attempt would try again."""
    return any(folder.read(f"{JOURNAL}/{one['id']}") is None for one in folder.read_lines(DROPPED))
