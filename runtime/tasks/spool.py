"""Keeps tasks on disk, so that a million of them cost a few numbers each in memory."""

import json
import os
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from tempfile import TemporaryFile
from typing import Self, overload

import numpy as np
from numpy.typing import NDArray

from runtime.tasks.task import Task


class _Lines:
    """Lines in a temporary file, read by number. The file goes when its last reader does, or the process."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self._file, self._ends = TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.extend(lines)

    def extend(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._ends.append(self._ends[-1] + self._file.write(line))
        self._file.flush()
        self.count, self.size = len(self._ends) - 1, self._ends[-1]

    def __getitem__(self, number: int) -> bytes:
        return os.pread(self._file.fileno(), self._ends[number + 1] - self._ends[number], self._ends[number])


class TaskSpool(Sequence[Task]):
    """A sequence of tasks that stays in a temporary file. Each task is parsed when it is asked for."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        """Writes the lines to the file. Each is a task as JSON, with a line end."""
        self._lines = _Lines(lines)
        self._chosen: NDArray[np.int64] = np.arange(self._lines.count)

    @classmethod
    def of(cls, tasks: Iterable[Task]) -> Self:
        """Writes tasks to a new spool."""
        return cls(map(_as_line, tasks))

    def extend(self, tasks: Iterable[Task]) -> None:
        """Adds tasks at the end."""
        before = self._lines.count
        self._lines.extend(map(_as_line, tasks))
        self._chosen = np.append(self._chosen, np.arange(before, self._lines.count))

    @property
    def file_bytes(self) -> int:
        return self._lines.size

    def where(self, is_kept: NDArray[np.bool_]) -> Self:
        """Returns the tasks that the mask keeps, as a spool that shares this one's file."""
        part = copy(self)
        part._chosen = self._chosen[is_kept]
        return part

    def lines(self) -> Iterator[bytes]:
        """Yields each task's line of JSON, unparsed."""
        return (self._lines[number] for number in self._chosen)

    def __len__(self) -> int:
        return len(self._chosen)

    def __iter__(self) -> Iterator[Task]:
        return (Task(**json.loads(line)) for line in self.lines())

    @overload
    def __getitem__(self, index: int) -> Task: ...

    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...

    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        if isinstance(index, slice):
            return [self[number] for number in range(*index.indices(len(self)))]
        return Task(**json.loads(self._lines[self._chosen[index]]))


def _as_line(task: Task) -> bytes:
    return f"{task.to_json()}\n".encode()
