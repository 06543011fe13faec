"""A task as a route proposes it, before anything has been checked."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any

from runtime.synthesis.code.snapshots import Snapshot


@dataclass(frozen=True)
class Measured:
    """The tests that a draft's solution makes pass, and those that pass with it and without it."""

    fail_to_pass: list[str]
    pass_to_pass: list[str]


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A change to a repository, and the tests that should notice it."""

    # The task starts from these files, with `setup_patch` applied. So many tasks can share one archive.
    files: Snapshot
    setup_patch: str = ""
    # The tests that the model does not see.
    test_patch: str = ""
    # The reference solution.
    patch: str
    test_files: Collection[str]
    # Tests that the solution must not break.
    must_pass: Collection[str] = ()
    # Writes what the model is to do. It is called only for a draft whose tests have noticed the change.
    describe: Callable[[Measured], Awaitable[str]]
    # Its `functions`, its `commit` and whatever else tells where it came from.
    origin: dict[str, Any]
    # The functions and commits that it is about. Tasks that share one stay on one side of the held-out split.
    subjects: list[str]
