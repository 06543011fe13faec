"""The pieces that every page is built from. Their styles are in assets/base.css and assets/forms.css."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import uuid4

from dash import dcc, html
from dash.development.base_component import Component
from django.utils import timezone
from django.utils.timesince import timesince

from apps.common.sizes import size_as_text
from frontend.media import NO_MEDIA, Addresses, with_items
from runtime.tasks.task import Task

PREVIEW_CHARACTERS = 600
# Buttons whose ids have the same keys share a callback.
ButtonId = str | dict[str, Any]


def data(**attributes: object) -> dict[str, Any]:
    """Turns keywords into `data-` attributes, which the scripts read."""
    return {f"data-{name}": str(value) for name, value in attributes.items()}


def widget(name: str, **options: object) -> Component:
    """Draws an element that the client-side module of that name fills and keeps up to date."""
    return html.Div(**data(widget=name, **options))


def page_header(title: Any, subtitle: Any = None, actions: Sequence[Any] = ()) -> Component:
    """Draws a page's title and subtitle, with its buttons on the right."""
    heading = html.Div([html.H1(title), html.P(subtitle, className="muted") if subtitle else None])
    return html.Div([heading, html.Div(list(actions), className="actions")], className="page-header")


def card(title: str | None, *children: Any, note: str | None = None) -> Component:
    """Draws a box round its children, under a title if there is one."""
    head = html.Div([html.H2(title), html.P(note, className="muted") if note else None]) if title else None
    return html.Section([head, *children], className="card stack")


def fold(title: str, *children: Any, note: Any = "", is_open: bool = False, card: bool = True) -> Component:
    """Draws a section that opens when its title is clicked. `note` stands beside the title."""
    summary = html.Summary([html.Span(title, className="fold-title"), html.Span(note, className="muted")])
    body = html.Div(list(children), className="stack")
    return html.Details([summary, body], open=is_open, className="fold card" if card else "fold")


def stack(*children: Any) -> Component:
    """Sets its children one under another, and leaves out any that is None."""
    return html.Div([child for child in children if child is not None], className="stack")


def click_store(id: ButtonId) -> str:
    """Returns the id of the store to which a button's clicks are written."""
    return f"click-{id if isinstance(id, str) else '-'.join(sorted(id))}"


def clickable(id: ButtonId) -> dict[str, Any]:
    """Returns the attributes that tie a button to its `callbacks.on_click`."""
    return {"id": id, **data(action="call", store=click_store(id), button=json.dumps(id))}


def button(label: str, id: ButtonId, look: str = "", **options: Any) -> Component:
    """Draws a button for `callbacks.on_click`. `look` holds CSS classes, such as "primary" or "small danger".

    Enter in a text field presses the primary button of its card, or else that of the page's foot. `data(enter="on")`
    gives another button that part, and `data(enter="off")` on an element exempts the fields in it.
    """
    return html.Button(label, className=f"button {look}", **clickable(id), **options)


def dismiss_button(label: str, target: str) -> Component:
    """Draws a button that empties the element `target`.

    The browser does this alone, because a callback's reply could arrive after the reply to the next click.
    """
    return html.Button(label, className="button", **data(action="empty", target=target))


def link_button(label: str, href: str, look: str = "") -> Component:
    """Draws a link to another page, in the style of a button."""
    return dcc.Link(label, href=href, className=f"button {look}")


def download_button(label: str, href: str, look: str = "") -> Component:
    """Draws a link that downloads a file, in the style of a button."""
    return html.A(label, href=href, download="", className=f"button {look}")


def file_button(label: str, id: str) -> Component:
    """Draws a button that picks a small YAML file, which `callbacks.on_file` is given."""
    return dcc.Upload(html.Button(label, className="button"), id=id)


def switch(id: str | dict[str, Any], is_on: bool, label: str = "On") -> Component:
    """Draws a single checkbox. Its value is a list, which is empty when it is off."""
    return dcc.Checklist([label], [label] if is_on else [], id=id)


def badge(status: str) -> Component:
    """Draws a status as a coloured label."""
    return html.Span(status, className=f"badge {status}")


def banner(text: Any, tone: str = "info") -> Component:
    """Draws a message across the page. `tone` is "info", "success", "warning" or "error"."""
    return html.Div(text, className=f"banner {tone}", role="alert" if tone == "error" else "status")


def outcome(id: str) -> Component:
    """Draws the place where a callback says how a click went. The browser empties it at the next click."""
    return html.Div(id=id, **data(outcome=True))


def toast(text: str) -> Component:
    """Draws a short message that fades by itself."""
    # A new key restarts its fading, even for the same text.
    return html.Div(text, className="toast", key=uuid4().hex)


def empty(title: str, text: str, action: Component | None = None) -> Component:
    """Draws what stands in place of content when there is none."""
    return html.Div([html.H2(title), html.P(text, className="muted"), action], className="empty")


def loading(text: str = "Loading") -> Component:
    """Draws a spinner."""
    return html.Div([html.Span(className="spinner"), text], className="loading", role="status")


def field(label: str, control: Component, help: str = "", wide: bool = False, labels: str | None = None) -> Component:
    """Draws a control with its label and help. `labels` is the control's id in the page, if that is not its Dash id."""
    target = labels or getattr(control, "id", None)
    # A dropdown names itself after its value, and a checklist has no one input, so a label alone would not be read out.
    grouped: dict[str, Any] = {"role": "group", "aria-label": label}
    return html.Div(
        [html.Label(label, htmlFor=target), control, html.Small(with_code(help)) if help else None],
        className="field wide" if wide else "field",
        **(grouped if isinstance(control, dcc.Dropdown | dcc.Checklist) else {}),
    )


def fields(*children: Any) -> Component:
    """Sets fields out in a grid."""
    return html.Div(list(children), className="fields")


def with_code(text: str) -> list[Any]:
    """Splits text so that whatever stands between backticks is shown as code."""
    return [html.Code(part) if index % 2 else part for index, part in enumerate(text.split("`"))]


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Component:
    """Draws a table, whose cells may be text or components."""
    head = html.Thead(html.Tr([html.Th(title) for title in header]))
    body = html.Tbody([html.Tr([html.Td(cell) for cell in row]) for row in rows])
    return html.Div(html.Table([head, body]), className="table")


def facts(pairs: dict[str, Any]) -> Component:
    """Draws a list of names with their values."""
    return html.Dl([html.Div([html.Dt(name), html.Dd(value)]) for name, value in pairs.items()], className="facts")


def task_table(
    tasks: list[Task], addresses: Addresses = NO_MEDIA, more: dict[str, list[Any]] | None = None
) -> Component:
    """Draws the id, prompt and answer of each task, with long text cut short. `addresses` are those of their media.

    `more` has further columns, by their titles. They take the place of the answers if no task has one.
    """

    def prompt(task: Task) -> list[Component]:
        show_roles = len(task.messages) > 1
        own = {name: addresses[name] for name in task.media if name in addresses}
        return [
            html.P(
                [html.B(f"{message['role']}: ") if show_roles else None, *with_items(message["content"], own, _cut)],
                className="verbatim",
            )
            for message in task.messages
        ]

    def answer(task: Task) -> Component:
        return html.P("none" if task.answer is None else _cut(str(task.answer)), className="verbatim")

    columns: dict[str, list[Any]] = {"Id": [html.Code(task.id) for task in tasks], "Prompt": [*map(prompt, tasks)]}
    if not more or any(task.answer is not None for task in tasks):
        columns["Answer"] = [*map(answer, tasks)]
    columns |= more or {}
    return table(list(columns), list(zip(*columns.values(), strict=True)))


def tiles(*entries: tuple[str, str, str]) -> Component:
    """Draws a row of large figures. Each entry is a label, a figure and a note."""
    made = [
        html.Div([html.Small(label), html.Strong(figure), html.Small(note, className="verbatim")], className="tile")
        for label, figure, note in entries
    ]
    return html.Div(made, className="tiles")


def number(value: float | None, if_none: str) -> Any:
    """Writes a number to four significant digits, or `if_none` in grey."""
    if value is None:
        return html.Span(if_none, className="muted nowrap")
    return f"{value + 0:.4g}"  # Adding zero turns -0.0 into 0.0.


def visible(text: str) -> str:
    """Shows as escapes the characters that a browser would hide or obey, such as controls and direction overrides."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def ago(moment: datetime) -> Component:
    """Draws how long ago something happened, with the exact time on hover."""
    recent = (timezone.now() - moment).total_seconds() < 60
    text = "just now" if recent else f"{timesince(moment, depth=1)} ago"
    return html.Time(text, title=f"{moment:%Y-%m-%d %H:%M:%S} UTC", className="muted nowrap")


def size(count: float) -> str:
    """Writes a count of bytes in a fitting unit."""
    return size_as_text(count)


def _cut(text: str) -> str:
    return text if len(text) <= PREVIEW_CHARACTERS else f"{text[:PREVIEW_CHARACTERS]} …"
