"""The contract of an environment: what sets a task up, lends the model its tools, and grades the attempt."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from rollhouse.rollout import Rollout
from runtime.harness.protocol import NextUserTurn, TakeScreenshot, Tool
from runtime.media.item import Content
from runtime.sandbox.protocol import Sandbox
from runtime.spec.environment_traits import EnvironmentTraits
from runtime.tasks.task import Task
from runtime.trajectory import Reward


@dataclass(frozen=True)
class GatewayAccess:
    """Where an episode's own agent reaches the model: the gateway's Unix socket, and the rollout's API key."""

    socket: Path
    key: str


@dataclass(frozen=True)
class Caution:
    """Something that works but is probably not meant, and its cure. A check reports it as a warning."""

    text: str
    cure: str


@dataclass(frozen=True, kw_only=True)
class Reach:
    """What an environment's options make it contact or run. A server allows only what its admin has listed."""

    urls: Sequence[str] = ()
    # Files and folders that hold code, or can name any.
    code_paths: Sequence[str] = ()
    # The keys of options whose values can name any code or address. A server takes a file in their place.
    unchecked_options: Sequence[str] = ()


class Episode(Protocol):
    """One attempt at one task. A subclass has to define `grade`."""

    # Tools of its own, which the model gets beside the harness's.
    tools: Sequence[Tool] = ()
    # Where the harness's shell and file tools work. With none, a harness that needs a sandbox gets an empty one.
    sandbox: Sandbox | None = None
    # What it says before the model's first turn, such as a game's opening position. It follows the task's prompt.
    first_user_turn: Content = ""
    # An async method whose pictures follow that. It is called only for a model that sees images.
    show_target: Callable[[], Awaitable[Content]] | None = None
    # With the trait `takes_screenshots`, this async method serves the tool `screenshot`.
    screenshot: TakeScreenshot | None = None
    # A subclass may define it as an async method. It is given each reply that calls no tool, without the reasoning.
    next_user_turn: NextUserTurn | None = None
    # With the trait `brings_agent`, this async method runs in place of the harness.
    run_agent: Callable[[GatewayAccess], Awaitable[None]] | None = None

    @abstractmethod
    async def grade(self, rollout: Rollout) -> Reward:
        """Scores the finished attempt. It returns `Reward.invalid` if it cannot, which is not the same as a 0."""


class Environment(Protocol):
    """Opens an episode for each attempt at a source's tasks. A subclass has to define `episode`.

    It is made as `Environment(spec)`, which must be cheap, since one is also made just to check tasks. Its own
    settings are in `spec.options`, which `options_of` checks against a Section. A rollout host calls `start` once,
    then `episode` many times at once, and at last `aclose`.
    """

    # How it grades, for code that has only the spec.
    traits: ClassVar[EnvironmentTraits] = EnvironmentTraits()
    # The `name`, `description` and `parameters` of its episodes' tools, as far as they are known beforehand.
    schemas: Sequence[dict[str, Any]] = ()
    # Its episodes open sandboxes, so the machine is checked for them before a run starts.
    needs_sandbox: bool = False
    # Its episodes have a stand-in for a sandbox, so the machine needs none, whatever the harness's tools.
    brings_folder: bool = False
    # Its episodes have a `next_user_turn`, so a harness that cannot take one is refused before a run starts.
    writes_user_turns: bool = False

    def check(self, task: Task) -> str | None:
        """Says why this task could never be graded, if that is so. It is asked before a run starts."""
        return None

    def reach(self) -> Reach:
        """Lists the addresses and the code that its options name."""
        return Reach()

    async def tasks(self) -> list[Task]:
        """Makes a source's tasks, the same ones each time. It needs the trait `makes_tasks`, and no `start`."""
        return []

    async def start(self) -> None:
        """Does any slow set-up. It raises InputError if the environment cannot work on this machine."""
        return

    @abstractmethod
    def episode(self, task: Task) -> AbstractAsyncContextManager[Episode]:
        """Sets the task up for one attempt. Leaving the block frees what the attempt held."""

    async def cautions(self, tasks: Sequence[Task]) -> list[Caution]:
        """Tries a few tasks for a launch's check, and returns what the user should know before training."""
        return []

    def for_trial(self) -> "Environment":
        """Returns the environment that grades the made-up replies of a launch's check. By default it is this one."""
        return self

    async def aclose(self) -> None:
        """Frees all that it holds. It is called even if `start` was not, or failed."""
        return

    def close(self) -> None:
        """Does what `aclose` does, for a plugin that has nothing to await. Only the plugin adapter calls it."""
        return
