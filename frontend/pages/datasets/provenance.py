"""Draws tasks that a job has made, with what each records of its making."""

from typing import Any

from dash import html
from dash.development.base_component import Component

from apps.datasets.services import provenance_of
from frontend import components as ui
from frontend.media import Addresses
from runtime.tasks.task import Task

LONGEST_VALUE = 120


def task_table(tasks: list[Task], addresses: Addresses) -> Component:
    """Draws tasks as `components.task_table` does, with a column for each thing that they record."""
    more: dict[str, list[Any]] = {}
    if any(map(provenance_of, tasks)):
        records = [provenance_of(task) for task in tasks]
        more |= {
            name.capitalize(): [_value(one.get(name)) for one in records] for name in ("route", "origin", "licence")
        }
    return html.Div(ui.task_table(tasks, addresses, more), className="made-tasks" if more else "")


def _value(value: Any) -> Any:
    if isinstance(value, dict):
        return [html.P([html.Span(f"{key} ", className="muted"), _text(one)]) for key, one in value.items() if one]
    return html.P(_text(value))


def _text(value: Any) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return ui.visible(text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]} …")
