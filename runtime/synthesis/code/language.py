"""What making code tasks needs to know of a programming language and its test runner. `python/` has the only one."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from runtime.sandbox.protocol import Sandbox
from runtime.synthesis.code.snapshots import Snapshot

# By a function's `key`: how many tests of each test file run it. The file "" stands for importing the code.
Trace = dict[str, dict[str, int]]


@dataclass(frozen=True)
class Edit:
    """Replaces a span of a file's bytes."""

    start: int
    end: int
    text: bytes
    # What it does, such as "negated a condition". The model that is trained never sees this.
    name: str


@dataclass(frozen=True)
class Function:
    """A function or method of a source file, with the ways to damage it. No two of a file overlap."""

    path: str
    # With its class, if it has one.
    name: str
    first_line: int
    # All of it, and then only its signature and its documentation.
    text: bytes
    heading: str
    is_documented: bool
    # Takes its body away. None if it has no body to speak of.
    removal: Edit | None
    bugs: Sequence[Edit]

    @property
    def key(self) -> str:
        """Names it in a `Trace`."""
        return f"{self.path}:{self.first_line}"

    @property
    def full_name(self) -> str:
        """Names it in any commit."""
        return f"{self.path}::{self.name}"


@dataclass(frozen=True)
class Selection:
    """The part of a suite that a task's grader runs. By default it is the whole."""

    wanted_files: Collection[str] = ()
    skipped_files: Collection[str] = ()
    skipped_tests: Collection[str] = ()


class Runner(Protocol):
    """One way to run the user's test command."""

    @property
    def remark(self) -> str:
        """What the user should know of this way, if anything."""

    def for_the_model(self, files: Snapshot) -> str:
        """Returns the command that a statement tells the model to run."""

    def for_the_grader(self, files: Snapshot, selection: Selection) -> str:
        """Returns a command that goes on after a failure, and lists each test as `results.py` can read it."""


class Language(Protocol):
    """A programming language and its test runner."""

    # For a block of code in a statement.
    name: str
    # Tests and their settings that the `code` environment would not protect by itself, as its `protected` takes them.
    protected: Sequence[str]

    def is_code(self, path: str) -> bool:
        """Says whether a file is in this language, be it a source or a test."""

    def is_test_file(self, path: str) -> bool:
        """Says whether the runner would look for tests in a file of this name."""

    def functions(self, path: str, content: bytes) -> list[Function]:
        """Lists a file's functions. One that cannot be parsed has none."""

    def packages(self, files: Snapshot) -> list[str]:
        """Lists the names under which a copy of the project may be installed, for `sandbox.hidden_packages`."""

    def runners(self, command: str) -> list[Runner]:
        """Lists the ways to run a test command, the best first."""

    async def trace(self, sandbox: Sandbox, command: str, seconds: float) -> Trace:
        """Runs the tests, and finds which of them run which functions. It may leave the sandbox changed."""


def apply_edits(content: bytes, edits: Iterable[Edit]) -> bytes:
    """Makes edits that do not overlap."""
    for edit in sorted(edits, key=lambda edit: -edit.start):
        content = content[: edit.start] + edit.text + content[edit.end :]
    return content
