"""Finds the settings in which some specs differ, and draws them by section."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from dash import html
from dash.development.base_component import Component

from frontend import components as ui
from frontend.forms import TITLES

# With more than this, the sections start closed.
MOST_ROWS_SHOWN = 12
# The charts come next, so the whole table starts open only if it is as short as this.
MOST_ROWS_ABOVE_CHARTS = 2
LONGEST_VALUE = 300
# Stands for the value of a spec that lacks the whole block in which a setting lies.
ABSENT: Any = object()
Path = tuple[str, ...]


@dataclass(frozen=True)
class Differing:
    """One setting, or one block that only some of the specs have, with its text in each spec."""

    path: Path
    texts: list[str]

    @property
    def section(self) -> str:
        """The title of the part of the spec that it belongs to."""
        if len(self.path) == 1:
            return "General"
        return TITLES.get(self.path[0], self.path[0].replace("_", " ").capitalize())


def find_differing(values: list[Any], path: Path = ()) -> Iterator[Differing]:
    """Yields what differs between the values that several specs have at a path.

    A block that only some of them have, such as a source, is one difference and not one for each of its settings.
    """
    present = [value for value in values if value is not ABSENT]
    if all(value == present[0] for value in present):
        return
    blocks = _as_blocks(values)
    if not any(isinstance(block, dict) for block in blocks):
        yield Differing(path, list(map(_as_text, values)))
        return
    if any(block is not ABSENT and not isinstance(block, dict) for block in blocks):
        yield Differing(path, ["absent" if block is None else _as_text(block) for block in blocks])
    keys = dict.fromkeys(key for block in blocks if isinstance(block, dict) for key in block)
    for key in keys:
        inner = [block.get(key) if isinstance(block, dict) else ABSENT for block in blocks]
        yield from find_differing(inner, (*path, key))


def draw(specs: dict[str, dict[str, Any]], note: str) -> Component:
    """Draws a column for each spec under its name, and a row for each setting that differs."""
    found = sorted(find_differing(list(specs.values())), key=lambda row: len(row.path) > 1)
    if not found:
        return ui.fold("Settings that differ", html.P("These have the same settings.", className="muted"), note="none")
    sections = {title: list(rows) for title, rows in groupby(found, lambda row: row.section)}
    if len(found) <= MOST_ROWS_ABOVE_CHARTS:
        return ui.fold("Settings that differ", _table(specs, found), note=f"{_counts(sections)} · {note}", is_open=True)
    folds = [
        ui.fold(title, _table(specs, rows), note=str(len(rows)), is_open=len(found) <= MOST_ROWS_SHOWN, card=False)
        for title, rows in sections.items()
    ]
    return ui.fold("Settings that differ", *folds, note=f"{_counts(sections)} · {note}")


def _counts(sections: dict[str, list[Differing]]) -> str:
    return ", ".join(f"{len(rows)} in {title}" for title, rows in sections.items())


def _table(specs: dict[str, dict[str, Any]], rows: list[Differing]) -> Component:
    cells = [
        [html.Code(".".join(row.path)), *(html.Span(ui.visible(text), className="code wrap") for text in row.texts)]
        for row in rows
    ]
    return html.Div(ui.table(["Setting", *specs], cells), className="dense differing")


def _as_blocks(values: list[Any]) -> list[Any]:
    """Turns lists of blocks into dicts, so that their items can be compared. Other values are left as they are.

    Items are matched by name. If the lists are equally long but share no name, they are matched by position.
    """
    lists = [value for value in values if isinstance(value, list)]
    if not any(lists) or not all(isinstance(item, dict) for items in lists for item in items):
        return values
    names = [[item.get("name") for item in items] for items in lists]
    has_names = all(all(isinstance(name, str) for name in own) and len(set(own)) == len(own) for own in names)
    by_name = has_names and (len(set(map(len, lists))) > 1 or bool(set(names[0]).intersection(*names[1:])))
    return [
        {item["name"] if by_name else str(index): item for index, item in enumerate(value)}
        if isinstance(value, list)
        else value
        for value in values
    ]


def _as_text(value: Any) -> str:
    if value is ABSENT:
        return "–"
    if isinstance(value, dict):
        return "present"
    text = "none" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]} …"
