"""Decides which of a dataset's columns hold the images and audio that the model is shown."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from runtime.media.marks import Kind
from runtime.spec.sources import Columns
from runtime.tasks.media.cells import EMBEDDED, Source, holds_a_file, sources_in
from runtime.tasks.names import plain
from runtime.tasks.rows import Note, Row

# Video is among them so that it is refused, and not left out.
USUAL = re.compile(r"(?:decoded_)?(image|audio|video)(?:s|_?(\d{1,3}))?")
# These count only if their file is there. The Hub's `imagefolder` and `audiofolder` have the first, and a dataset's
# own download has the last.
NAMES_A_FILE = re.compile(r"(?:(?:images?|audios?)_)?file_?names?|(?:image|img|audio)(?:_(?:path|file))?s?|media")
# A picture under such a name may give the answer away.
GIVES_AWAY = re.compile(
    r"solution|answer|label|target|truth|mask|output|result|explanation|rationale|reference|expected|edited|chosen"
    r"|rejected|response|annotat|segmentation|(?:^|_)(?:gt|gold|ref|after)(?:_|$)"
)


class MediaColumns:
    """The columns of one dataset that are shown."""

    def __init__(self, columns: Columns, head: list[Row], note: Note) -> None:
        """`columns` are spelt as in the file, and `head` is its first rows."""
        self._is_guessing = columns.media is None
        self._never = {columns.answer, columns.id}
        self._chosen = dict.fromkeys(columns.media or [])
        if not self._is_guessing:
            return
        for row in head:
            self.of(row)
        if not self._chosen and len(others := self._others(head)) == 1:
            self._chosen = dict.fromkeys(others)
            note(f"The column '{others[0]}' is shown to the model. To leave it out, set data.columns.media to [].")

    @property
    def kinds(self) -> set[Kind]:
        """The kinds of media that the columns' names suggest."""
        return {"audio" if meant_for(name) == "audio" else "image" for name in self._chosen}

    def of(self, row: Row) -> list[str]:
        """Returns the columns to show of a row, in order. One with a usual name may first be filled in any row."""
        if not self._is_guessing:
            return list(self._chosen)
        usual = _usual_among(tuple(row.values))
        if not usual and not self._chosen:
            return []
        firsts = {name: first for name in usual if name not in self._never and (first := _first(row.values[name]))}
        self._chosen |= dict.fromkeys(name for name, first in firsts.items() if first.is_media)
        return sorted((name for name in self._chosen if not _is_twin(name, firsts)), key=number_of)

    def _others(self, head: list[Row]) -> list[str]:
        """Returns the columns with no usual name that plainly hold media."""
        found = (name for row in head for name, cell in row.values.items() if _is_plainly_media(name, cell, row))
        return [name for name in dict.fromkeys(found) if name not in self._never and not GIVES_AWAY.search(plain(name))]


def meant_for(column: str) -> str | None:
    """Returns "image", "audio" or "video" for a column with a usual name, such as `audios` or `image_2`."""
    usual = USUAL.fullmatch(plain(column))
    return usual[1] if usual else None


def number_of(column: str) -> int:
    """Returns the number in a name such as `image_2`, or -1."""
    usual = USUAL.fullmatch(plain(column))
    return int(usual[2]) if usual and usual[2] else -1


@lru_cache(maxsize=1024)
def _usual_among(columns: tuple[str, ...]) -> list[str]:
    return [name for name in columns if meant_for(name)]


def _first(cell: Any) -> Source | None:
    return next(sources_in(cell), None)


def _is_twin(column: str, firsts: dict[str, Source]) -> bool:
    """Says whether a column only names what another holds, as MathVista's `image` does beside `decoded_image`."""
    if column not in firsts or firsts[column].form in EMBEDDED or number_of(column) >= 0:
        return False
    return any(first.form in EMBEDDED and meant_for(other) == meant_for(column) for other, first in firsts.items())


def _is_plainly_media(column: str, cell: Any, row: Row) -> bool:
    if holds_a_file(cell):
        return True
    first = _first(cell) if NAMES_A_FILE.fullmatch(plain(column)) else None
    if first and first.form == "file" and first.is_media and row.beside:
        with suppress(OSError):
            return row.beside.find(first.value) is not None
    return False
