"""Puts the marks of a row's items where its text has markers such as `<image>` and `<image 2>`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from runtime.media.marks import Kind, Mark, kind_of, names_in
from runtime.tasks.media.cells import names_in_cell
from runtime.tasks.media.choosing import number_of
from runtime.tasks.rows import RowError

# Some datasets have a model's own tokens, with those that enclose them.
MARKER = re.compile(
    r"(?:<\|vision_start\|>|<\|audio_bos\|>)?<\|?(image|audio|AUDIO)(?:[ _]?(\d{1,3})|_pad)?\|?>"
    r"(?:<\|vision_end\|>|<\|audio_eos\|>)?"
)
NOUNS = {"image": "image", "audio": "recording"}


class Pairing:
    """Gives each marker in some texts its item."""

    def __init__(self, texts: Sequence[str], waiting: Sequence[str], place: str) -> None:
        """`waiting` are the names of the items to show, in order. Those whose marks are there already stay put."""
        self.texts = list(texts)
        self._place = place
        # The items that have no place yet.
        self.waiting = list(waiting)
        self._take(name for text in texts for name in names_in(text))

    def fill(self, kind: Kind, columns: Mapping[str, Any], in_order: Sequence[str]) -> bool:
        """Fills the markers of one kind, and returns whether there were any. Raises RowError if they do not pair up.

        A marker's number is that of a column such as `image_2`, or else counts the items `in_order`.
        """
        markers = [found for text in self.texts for found in MARKER.finditer(text) if found[1].lower() == kind]
        if not markers:
            return False
        numbers = {int(found[2]): found[0] for found in markers if found[2]}
        of_kind = [name for name in in_order if kind_of(name) == kind]
        by_number = numbered_items(columns, kind) or dict(enumerate(of_kind, 0 if 0 in numbers else 1))
        if lacking := numbers.keys() - by_number.keys():
            problem = f"the prompt has {numbers[min(lacking)]}, and the row has no {NOUNS[kind]} of that number."
            raise RowError(self._place, f"{problem} Add it, or remove the marker.")
        self._take(by_number[number] for number in numbers)
        count = sum(not found[2] for found in markers)
        rest = [name for name in self.waiting if kind_of(name) == kind] if count else []
        if count != len(rest):
            raise self.mismatch(kind, count, len(rest))
        self._take(rest)
        unnumbered = iter(rest)

        def mark_for(found: re.Match[str]) -> str:
            if found[1].lower() != kind:
                return found[0]
            return str(Mark(by_number[int(found[2])] if found[2] else next(unnumbered)))

        self.texts = [MARKER.sub(mark_for, text) for text in self.texts]
        return True

    def mismatch(self, kind: Kind, markers: int, items: int) -> RowError:
        """Returns the error for a row whose markers and items are not equally many."""
        return RowError(
            self._place,
            f"the prompt has {markers} <{kind}> marker{'s' * (markers != 1)} for {items} {NOUNS[kind]}"
            f"{'s' * (items != 1)}. Give each item one marker, or leave out all markers to have the items put first.",
        )

    def _take(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.waiting:
                self.waiting.remove(name)


def numbered_items(columns: Mapping[str, Any], kind: Kind) -> dict[int, str]:
    """Returns the items of one kind in columns such as `image_2`, by that number."""
    cells = ((number_of(column), names_in_cell(cell)) for column, cell in columns.items())
    return {number: names[0] for number, names in cells if number >= 0 and names and kind_of(names[0]) == kind}


def marks_of(names: Iterable[str]) -> str:
    """Returns the marks of some items, one straight after another."""
    return "".join(str(Mark(name)) for name in names)
