"""Draws tasks that a job has made or cleaned, with what each records of that."""

import re
from typing import Any

from dash import html
from dash.development.base_component import Component
from pydantic import ValidationError

from apps.datasets.services import provenance_of
from frontend import components as ui
from frontend.media import Addresses
from runtime.environments.cleanup import COLUMN, STEPS
from runtime.tasks.task import Task

LONGEST_VALUE = 120
COMMIT = re.compile(r"[0-9a-f]{40}")


def task_table(tasks: list[Task], addresses: Addresses) -> Component:
    """Draws tasks as `components.task_table` does, with a column for each thing that they record."""
    more: dict[str, list[Any]] = {}
    if any(map(provenance_of, tasks)):
        records = [provenance_of(task) for task in tasks]
        more |= {
            name.capitalize(): [_value(one.get(name)) for one in records] for name in ("route", "origin", "licence")
        }
    if any(task.extra.get(COLUMN) for task in tasks):
        more["Clean-up"] = [_steps(task.extra.get(COLUMN) or []) for task in tasks]
    return html.Div(ui.task_table(tasks, addresses, more), className="made-tasks" if more else "")


def _steps(steps: Any) -> Any:
    try:
        return html.Div([html.P(html.Code(_text(step))) for step in STEPS.validate_python(steps)], className="origin")
    except ValidationError:
        return _value(steps)  # An upload may hold anything. A run's check says what is wrong with it.


def _value(value: Any) -> Any:
    if isinstance(value, dict):
        lines = [html.P([html.Span(f"{key} ", className="muted"), _text(one)]) for key, one in value.items() if one]
        return html.Div(lines, className="origin")
    return html.P(_text(value))


def _text(value: Any) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    text = text[:10] if COMMIT.fullmatch(text) else text
    return ui.visible(text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]} …")
