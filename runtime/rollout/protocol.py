"""What the driver asks of the worker that runs rollouts."""

from typing import Protocol

from rollhouse.events import CheckFinding, Waiting
from runtime.rollout.archive import Account, Place
from runtime.rollout.load import Load
from runtime.rollout.phrase_file import SampledRollout
from runtime.spec.penalties import Binding
from runtime.tasks.task import Task
from runtime.trajectory import Group, Ref, Sample, Sequence

OLDEST_REPORTED = 3


class Rollouts(Protocol):
    """Samples and grades groups, and does all else that needs their tokens, which stay off the driver.

    `RolloutHost` implements it in one process, and `HarnessPool` over several hosts.
    """

    async def start(self) -> None:
        """Loads the tools and the environments, and refuses the user's code if it cannot be used."""

    async def check(self, samples: dict[str, list[Task]], is_launch: bool) -> list[CheckFinding]:
        """Tries the judges, and each source's template, limits and reward on a sample of its tasks."""

    async def cut_documents(self, documents: list[Task]) -> list[Task]:
        """Returns the documents, with its windows in place of each that is longer than the context."""

    async def overlong_prompts(self, source: str, tasks: list[Task], is_held_out: bool) -> dict[int, int]:
        """Finds the tasks whose prompt would fill the context. Returns their tokens, by position."""

    async def roll_out(self, sample: Sample) -> Group:
        """Plays a sample's whole group, grades it and runs its rules."""

    async def examine(self, group: Group, bindings: tuple[Binding, ...]) -> Group:
        """Returns the group under other bindings, after running those of their rules that have not seen it."""

    async def loads(self) -> dict[str, Load]:
        """Returns the load of each source that has rollouts in flight."""

    async def engine_traffic(self) -> tuple[int, int]:
        """Returns how many requests wait for the engine, and how many it has answered so far."""

    async def extend_deadlines(self, seconds: float) -> None:
        """Pushes back the deadlines of all rollouts in flight."""

    async def save_group(self, url: str, group: Group) -> None:
        """Stores a group with its tokens, so that it can be trained on after a restart."""

    async def load_group(self, url: str, sample: Sample) -> Group:
        """Reads a stored group back, on the harness that sampled it and with no bindings.

        It raises InputError if the group cannot be used.
        """

    async def oldest_work(self) -> list[Waiting]:
        """Returns the oldest rollout of each of the few groups that have been in flight longest."""

    async def write_trajectories(self, url: str, entries: list[tuple[Ref[Sequence], Account]]) -> list[Place]:
        """Writes a step's kept rollouts to a file, and returns each one's place in it."""

    async def write_phrases(self, url: str, entries: list[tuple[Ref[Sequence], SampledRollout]]) -> None:
        """Finds the phrases in a step's sampled rollouts, and writes them to a file."""

    async def close(self) -> None:
        """Closes the environments, and ends the processes that run the user's code."""
