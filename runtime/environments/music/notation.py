"""Finds ABC tunes in text."""

import re

HEADER = re.compile(r"^[ \t]*X:[ \t]*\d+", re.MULTILINE)
BLANK_LINE = re.compile(r"\n[ \t\r]*\n")


class Unplayable(Exception):
    """The piece itself is at fault, so it scores 0. `rule` names why."""

    RULES = ("no_tune", "blank_line", "converter_error", "bar_lengths", "no_midi", "no_notes", "channel_clash")

    def __init__(self, rule: str, detail: str = "") -> None:
        super().__init__(rule.replace("_", " ") + (f": {detail:.200}" if detail else ""))
        self.rule = rule


def tune_in(reply: str) -> str:
    """The first fenced block that has a header, or else everything from the last header."""
    blocks = reply.split("```")[1:-1:2]
    header = next(filter(None, map(HEADER.search, blocks)), None) or [None, *HEADER.finditer(reply)][-1]
    if header is None:
        raise Unplayable("no_tune")
    tune = header.string[header.start() :].strip()
    if BLANK_LINE.search(tune):
        # The converter would stop there, and the rest would go unheard.
        raise Unplayable("blank_line")
    return tune


def tunes_in(book: str) -> list[str]:
    """Every tune of an ABC file. Each ends at a blank line, or at the next header."""
    starts = [header.start() for header in HEADER.finditer(book)]
    parts = (book[start:end] for start, end in zip(starts, [*starts[1:], len(book)], strict=False))
    return [BLANK_LINE.split(part, maxsplit=1)[0].strip() for part in parts]
