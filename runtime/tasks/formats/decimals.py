"""Answers with a decimal comma, as spreadsheets write them in much of the world. No other value is ever changed."""

import re
from itertools import chain
from typing import Any

from runtime.tasks.names import ANSWER_NAMES, first_of
from runtime.tasks.rows import Records, Request, RowError, Undecided, look_ahead

ROWS_SEARCHED = 100
GROUPING = re.compile("[. \xa0\u202f]")
SIGN = "[-+\N{MINUS SIGN}]?"
WITH_COMMA = re.compile(rf"{SIGN}(\d+|[1-9]\d{{0,2}}({GROUPING.pattern}\d{{3}})+)(,\d+)?([eE][-+]?\d+)?")
# A thousand and more, or one and a bit.
EITHER = re.compile(rf"{SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}")
# A number with a decimal point, or numbers with commas between them.
WITHOUT_COMMA = re.compile(rf"{SIGN}(\d[\d,]*\.\d+|\d+(,\d+){{2,}})")
CURE = "Set 'decimal' to ',' if that is a decimal comma, or to '.' to keep the answers as they are written."


def with_decimal_points(records: Records, request: Request, is_likely: bool) -> Records:
    """`is_likely` if the file has semicolons, which Excel writes in just those places where a comma is taken."""
    head = look_ahead(records, ROWS_SEARCHED)
    wanted = [request.columns.answer] if request.columns.answer else ANSWER_NAMES
    column = first_of(wanted, list(head[0][1])) if head else None
    mark = request.reading.decimal or _shown_by([_text(values.get(column)) for _, values in head])
    if column is None or mark == ".":
        yield from chain(head, records)
        return
    may_change, is_noted = is_likely or bool(request.reading.decimal), bool(request.reading.decimal)
    for place, values in chain(head, records):
        text = _text(values.get(column))
        if ("," in text or mark == ",") and not text.isdecimal() and WITH_COMMA.fullmatch(text):
            number = GROUPING.sub("", text).replace(",", ".")
            mark = mark or _shown_by([text])
            if may_change and mark is None:
                problem = f"the answer '{text}' may mean {number} or {text.replace(',', '')}. {CURE}"
                raise RowError(place, problem, Undecided)
            if may_change:
                values[column] = number
            if mark and number != text and not is_noted:
                is_noted, outcome = True, f"read as {number}" if may_change else "kept as written"
                request.note(f"The answer '{text}' on {place} was {outcome}, as were others like it. {CURE}")
        yield place, values


def _shown_by(answers: list[str]) -> str | None:
    clear = [text for text in answers if not EITHER.fullmatch(text)]
    if any(WITHOUT_COMMA.fullmatch(text) and not WITH_COMMA.fullmatch(text) for text in clear):
        return "."
    return "," if any("," in text and WITH_COMMA.fullmatch(text) for text in clear) else None


def _text(cell: Any) -> str:
    return cell.strip() if isinstance(cell, str) and len(cell) < 100 else ""
