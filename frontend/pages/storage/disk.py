"""The page that shows what takes the disk."""

from typing import Any

from dash import ALL, Output, dcc, html
from dash.development.base_component import Component

from apps.runs.models import Job
from apps.workspace.batches import tidy
from apps.workspace.items import kind_of, reference_to
from apps.workspace.selectors import Measured, Storage, storage
from frontend import components as ui
from frontend.callbacks import clicked, current_user, on_click
from frontend.pages.storage.parts import frame, item_list, line, title_of
from frontend.tidying import deletion_question


def layout(query: dict[str, str]) -> Component:
    """Draws the sizes of all that the server keeps, and its largest runs, jobs and datasets."""
    return frame("Disk", html.Div(_body(), id="disk-body"))


@on_click({"bin-kind": ALL, "item": ALL}, Output("disk-body", "children"))
def delete() -> Component:
    """Puts the clicked item in the bin, and redraws the page."""
    tidy(current_user(), "bin", {clicked()["bin-kind"]: [clicked()["item"]]})
    return _body()


def _body() -> Component:
    found = storage(current_user())
    stuck = [
        ui.banner(f"{leftover} could not be removed, and is tried again each minute. {leftover.problem}", "warning")
        for leftover in found.stuck[:3]
    ]
    note = "A run's size includes its jobs. To keep a run and free most of it, delete some of its checkpoints."
    lines = [_line(entry, found.largest[0].size.total) for entry in found.largest]
    return ui.stack(*stuck, _totals(found), ui.card("The largest", item_list(lines), note=note) if lines else None)


def _totals(found: Storage) -> Component:
    total = sum(found.parts.values())
    tiles = [
        ("In use", ui.size(total), "by this server"),
        ("In the bin", ui.size(found.in_bin), "freed by emptying it"),
    ]
    if found.free is not None:
        tiles.append(("Free", ui.size(found.free), "on the store's disk"))
    parts = [
        (name, size, {"--ink": f"var(--series-{n})"}) for n, (name, size) in enumerate(found.parts.items()) if size
    ]
    bar = [html.Span(title=name, style=ink | {"--share": f"{100 * size / total:.2f}"}) for name, size, ink in parts]
    key = [
        html.Span([html.Span(className="swatch", style=ink), f"{name} ", html.B(ui.size(size))])
        for name, size, ink in parts
    ]
    return ui.card(
        None,
        ui.tiles(*tiles),
        html.Div(bar, className="disk-bar"),
        html.Div(key, className="disk-key"),
        html.Small(["Measured ", ui.ago(found.measured), ". Models in the Hugging Face cache are not counted."]),
    )


def _line(entry: Measured, largest: int) -> Component:
    item = entry.item
    kind = kind_of(item)
    title = dcc.Link(title_of(item), href=f"/{kind}s/{item.pk}", className="row-link")
    of_run = f" of run {item.run_id}" if isinstance(item, Job) and item.run_id else ""
    archived = " · archived" if item.archived else ""
    facts: list[Any] = [f"{reference_to(item).capitalize()}{of_run} · {item.owner}{archived} · ", ui.ago(item.created)]
    button = ui.button("Delete", {"bin-kind": kind, "item": item.pk}, "small danger", **deletion_question(kind))
    return line(
        [title, html.Small(facts)], entry.size, [button], html.Progress(value=str(entry.size.total), max=largest)
    )
