"""Keeps each result of a job as soon as it is known, so that a job which is started again repeats no work."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from runtime.errors import InputError
from runtime.jobs.request import JobFolder

T = TypeVar("T")
JOURNAL = "journal"
INPUTS = "inputs"


class Journal:
    """Named JSON values in a job's folder, which hold only for the inputs that the job began with."""

    def __init__(self, folder: JobFolder, inputs: Mapping[str, Any]) -> None:
        self._folder = folder
        self._inputs = inputs
        earlier = self.read(INPUTS)
        self._has_begun = earlier is not None
        if changed := [name for name in inputs if self._has_begun and earlier.get(name) != inputs[name]]:
            raise InputError(
                f"The work in {folder.url} began with another {' and another '.join(changed)}. "
                "Put that back to go on with it, or start afresh in a new folder."
            )

    def read(self, name: str) -> Any:
        """Returns the value of that name, or None if there is none yet."""
        return self._folder.read(f"{JOURNAL}/{name}")

    def write(self, name: str, value: Any) -> None:
        """Stores a value, whole or not at all. The name must be fit for a file."""
        # Only now, so that a job which failed at once may be started again with a corrected setting.
        if not self._has_begun:
            self._folder.write(f"{JOURNAL}/{INPUTS}", self._inputs)
            self._has_begun = True
        self._folder.write(f"{JOURNAL}/{name}", value)

    async def remember(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Returns what `work` gave in an earlier attempt, or else does it now. It must give JSON, and not null."""
        if self.read(name) is None:
            self.write(name, await work())
        # Read back, so that the first attempt sees just what a later one would.
        return self.read(name)
