"""What a job works with: its spec, its tasks, its model, its folder, and the ways to report."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from rollhouse.events import CheckFinding
from runtime.jobs.request import JobFolder, JobRequest
from runtime.launch.model_folder import find_model
from runtime.launch.preflight import load_sources
from runtime.launch.senses import kinds_by_source
from runtime.media.item import Keep, keep_nothing
from runtime.media.marks import Kind
from runtime.media.store import TaskMedia
from runtime.rollout.protocol import Rollouts
from runtime.rules.group import FinishedGroup
from runtime.spec import RunSpec
from runtime.spec.penalties import Binding
from runtime.spec.tasks import TaskSpec
from runtime.storage.home import home
from runtime.tasks.task import Task, TaskSet
from runtime.trajectory import Sample

# Takes the name of a phase, how much of it is done, and its total. A total of 0 means that there is no count.
Report = Callable[[str, int, int], None]


class Policy(Protocol):
    """The job's model, loaded into an engine, with the spec's harnesses and environments round it."""

    @property
    def rollouts(self) -> Rollouts:
        """Rolls samples out and grades them, as training does."""

    @property
    def media_kind(self) -> Kind | None:
        """The kind of media that the model takes, if any."""

    async def check(self, tasks: Mapping[str, TaskSet]) -> list[CheckFinding]:
        """Returns what the check at the start of a run would find."""

    async def roll_out_with_files(self, sample: Sample) -> FinishedGroup:
        """Returns a sample's rollouts whole, each with the files that it changed. No group grader reads them."""

    async def converse(
        self,
        source: str,
        messages: list[dict[str, Any]],
        task: Task,
        temperature: float,
        seed: int,
        keep: Keep = keep_nothing,
    ) -> list[dict[str, Any]]:
        """Returns the turns with which a source's harness continues a dialogue.

        The messages may have marks of the task's media. `keep` is given each item that the model was shown.
        """

    def decode(self, tokens: list[int]) -> str:
        """Returns the text of these tokens."""


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """The first argument of every job's `run`."""

    request: JobRequest
    # The request's spec, with its code unpacked and its datasets' files as their folders.
    unpacked: RunSpec | TaskSpec | None
    # A local folder, which is removed when the job ends.
    scratch: Path
    report: Report
    # For a job that goes in parts: takes the number of a part, counted from 1, and what that part found.
    finish_part: Callable[[int, Mapping[str, Any]], None]
    # How many parts earlier attempts have finished.
    parts_done: int = 0
    # The kinds of media in each source's tasks, once `tasks` has loaded them.
    media_kinds: dict[str, frozenset[Kind]] = field(default_factory=dict)

    @property
    def spec(self) -> RunSpec:
        """The spec of a job that has a model."""
        assert isinstance(self.unpacked, RunSpec), "This job was given no model."
        return self.unpacked

    @property
    def task_spec(self) -> RunSpec | TaskSpec:
        """The spec of a job that has tasks, whether or not it has a model."""
        assert self.unpacked is not None, "This job was given no tasks."
        return self.unpacked

    @property
    def folder(self) -> JobFolder:
        return JobFolder(self.request.url)

    @property
    def task_media(self) -> TaskMedia:
        """The images and audio of the tasks that `tasks` has loaded."""
        return TaskMedia.of(str(self.scratch / "tasks"), self.request.dataset_urls.values())

    async def tasks(self) -> dict[str, TaskSet]:
        """Loads the tasks of each source."""
        self.report("Reading the tasks", 0, 0)
        tasks = await load_sources(self.task_spec, self.request.dataset_urls, self.task_media.keep)
        self.media_kinds.update(kinds_by_source(tasks))
        return tasks

    def monitored_bindings(self, source: str, harness: str) -> tuple[Binding, ...]:
        """Returns the run's rules that are on, set only to count their hits."""
        covering = (b for b in self.spec.penalties if b.rule and b.mode != "off" and b.covers(source, harness))
        return tuple(binding.model_copy(update={"mode": "monitor"}) for binding in covering)

    def base_model(self) -> Path:
        """Returns the folder of the model as it was before training, after fetching or building it if need be."""
        return find_model(self.spec.model, home() / "models", partial(self.report, "Downloading the model"))

    def policy(self) -> AbstractAsyncContextManager[Policy]:
        """Loads the job's checkpoint, or else the base model, for as long as the `async with` block lasts."""
        # By path, because it loads the engines, and the server imports every kind of job for its types.
        return resolve_name("runtime.jobs.hosting:open_policy")(self)
