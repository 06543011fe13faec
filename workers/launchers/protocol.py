"""What the scheduler needs of a place where processes run."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, Protocol

from apps.infrastructure.models import Cluster
from apps.runs.services.waiting import Cutoff, Wait
from runtime.distributed.devices import Role
from runtime.launch.mailbox import Mailbox
from runtime.spec import RunSpec


@dataclass(frozen=True)
class Needs:
    """The engines of a spec for which an attempt needs devices."""

    spec: RunSpec
    roles: tuple[Role, ...]


@dataclass(frozen=True, kw_only=True)
class Work:
    """One attempt of a run or of a job, as far as a launcher needs to know it."""

    # What it is an attempt of: the noun, the id, and when that was made.
    noun: Literal["run", "job"]
    id: int
    created: datetime
    attempt: int
    launched: datetime
    # None is the server's own machine.
    cluster: Cluster | None
    # For Python. The path of the launch file is added after them.
    arguments: list[str]
    # Whether the server has had an event from it.
    has_reported: bool
    # Gives None if it needs no device. It may read the store, so it is called only at the start.
    needs: Callable[[], Needs | None]

    @property
    def events_route(self) -> str:
        """The path of the server's route that takes its events."""
        return f"/api/v1/{self.noun}s/{self.id}/events/"


class Launcher(Protocol):
    """The process of one attempt, wherever it runs. It keeps nothing in memory, so any worker can pick it up."""

    @property
    def folder(self) -> Path:
        """The folder that the process works in. A relative path starts at the home of the machine that runs it."""

    @property
    def events_url(self) -> str:
        """Where the process posts its events: a route of the server, or its mailbox."""

    @property
    def mailbox(self) -> Mailbox | None:
        """The mailbox that the scheduler must empty, if the process may be using one."""

    def start(self, launch: str, secrets: dict[str, str]) -> None:
        """Starts the process. `launch` is the text of its launch file, and `secrets` go into its environment."""

    @property
    def was_started(self) -> bool:
        """Whether `start` took effect. A crash of the worker can cut it off."""

    @property
    def refusal(self) -> str | None:
        """Says why the process ended before it could report anything, if another try would end in the same way."""

    @property
    def wait(self) -> Wait | None:
        """Says why the process is silent, if its cluster is holding it back."""

    @property
    def cutoff(self) -> Cutoff | None:
        """Says why its cluster ended a process that is gone, if it did. Ask before `clean_up`."""

    def is_alive(self) -> bool:
        """Returns whether the main process is running, or waits to."""

    def interrupt(self) -> None:
        """Asks the process to save what it can and exit."""

    def kill(self) -> bool:
        """Kills whatever is left of the process and its descendants. Returns whether all were already gone."""

    def last_output(self) -> str:
        """Returns the end of what the process printed."""

    def events(self) -> AbstractContextManager[Path | None]:
        """Gives the event log of a process that is gone, or None if it left none."""

    def clean_up(self) -> None:
        """Removes what a process that is gone no longer needs."""
