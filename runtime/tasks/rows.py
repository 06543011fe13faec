"""Defines the types, errors and limits that the readers of all formats share."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from runtime.errors import InputError
from runtime.spec.sources import Columns, Reading
from runtime.spec.yaml_text import DEEPEST
from runtime.tasks.beside import Beside

logger = logging.getLogger(__name__)

MIB = 2**20
LARGEST_UNPACKED_BYTES = 64 * 2**30
LONGEST_ROW = 64 * MIB
MOST_COLUMNS = 16_384
TOO_LONG = f"the row is longer than the limit of {LONGEST_ROW // MIB} MiB. Look for a quote that is never closed."
FENCED = "this is a code fence, as copied from a chat. Remove the lines of ``` around the data."
TOO_DEEP = f"the row is nested more than {DEEPEST} deep."

# A place, such as "line 7", and what stands there.
Records = Iterator[tuple[str, Any]]
Note = Callable[[str], object]
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a dataset: its values by column, and where it stands in its file."""

    place: str  # "line 7" or "row 7", for messages.
    values: dict[str, Any]
    # The files that it may name. A row that a function has made has none.
    beside: Beside | None = field(default=None, repr=False, compare=False)


class Undecided(InputError):
    """The file may be sound, but cannot be read until a setting of `Reading` is chosen."""


class RowError(Exception):
    """One row cannot be read or made into a task."""

    def __init__(self, place: str, problem: str, kind: type[InputError] = InputError) -> None:
        self.place, self.problem, self._kind = place, problem, kind

    def in_file(self, name: str) -> InputError:
        """Returns the error for the user, which names the file and the row."""
        return self._kind(f"{name}, {self.place}: {self.problem}")


class FileError(Exception):
    """A whole file or folder cannot be read."""

    def __init__(self, problem: str, kind: type[InputError] = InputError) -> None:
        """`problem` goes on from the file's name: "is empty."."""
        self.problem, self._kind = problem, kind

    def in_file(self, name: str) -> InputError:
        """Returns the error for the user, which names the file."""
        return self._kind(f"{name} {self.problem}")


@dataclass(frozen=True)
class Request:
    """The settings for reading one file. `note` is told of each guess, and of all that is passed over."""

    columns: Columns = field(default_factory=Columns)
    reading: Reading = field(default_factory=Reading)
    note: Note = logger.info

    @property
    def wants_documents(self) -> bool:
        return self.reading.form == "documents"


def look_ahead(rows: Iterator[T], most: int) -> list[T]:
    """Takes up to `most` rows from the iterator, to tell a layout from. It takes fewer if they are huge."""
    head, size = [], 0
    for row in islice(rows, most):
        head.append(row)
        if (size := size + len(repr(row))) > LONGEST_ROW // 4:
            break
    return head


def advice_to_grade_with(kind: str) -> str:
    """Returns the sentence that ends a note about a recognised layout."""
    return f"Grade them with environment.kind '{kind}'."
