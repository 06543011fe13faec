"""The page of the bin, from which runs, jobs and datasets are restored or deleted for good."""

from dash import ALL, Output, State, dcc, html
from dash.development.base_component import Component

from apps.workspace.batches import Selection, tidy
from apps.workspace.items import KINDS, kind_of, reference_to
from apps.workspace.selectors import BinEntry, bin_entries, items_in_bin
from frontend import components as ui
from frontend.callbacks import clicked, current_user, on_click
from frontend.pages.storage.parts import frame, item_list, line, title_of

PAGE_SIZE = 50
FOR_GOOD = "This removes the files and the public links too, and cannot be undone."


def layout(query: dict[str, str]) -> Component:
    """Draws what is in the bin, the last deleted first, from the query's `start` on."""
    start = int(query["start"][:9]) if query.get("start", "").isdecimal() else 0
    return frame("Bin", html.Div(_body(start), id="bin-body", className="bin"), dcc.Store(id="bin-start", data=start))


@on_click({"from-bin": ALL, "kind": ALL, "item": ALL}, Output("bin-body", "children"), State("bin-start", "data"))
def act(start: int) -> Component:
    """Restores the clicked item, or deletes it for good."""
    action, kind, item_id = (clicked()[key] for key in ("from-bin", "kind", "item"))
    tidy(current_user(), action, {kind: [item_id]})
    if action == "purge":
        return _body(start, ui.banner(f"{kind.capitalize()} {item_id} was deleted for good.", "success"))
    link = dcc.Link(f"{kind.capitalize()} {item_id}", href=f"/{kind}s/{item_id}")
    return _body(start, ui.banner([link, " was restored."], "success"))


@on_click("empty-bin", Output("bin-body", "children", allow_duplicate=True), State("bin-content", "data"))
def empty(content: Selection) -> Component:
    """Deletes for good what the bin held when it was drawn, and not what a colleague has put there since."""
    report = tidy(current_user(), "purge", content)
    kept = f" {len(report.refused):,} could not be, for the reasons below." if report.refused else ""
    return _body(0, ui.banner(f"{len(report.done):,} deleted for good.{kept}", "warning" if kept else "success"))


def _body(start: int, outcome: Component | None = None) -> Component:
    items = items_in_bin(current_user())
    if not items:
        text = "Runs, jobs and datasets that you delete wait here until you restore them or delete them for good."
        return ui.stack(outcome, ui.card(None, ui.empty("The bin is empty", text)))
    start = start if start < len(items) else 0
    end = start + PAGE_SIZE
    count = f"{len(items):,} item{'s' * (len(items) > 1)}"
    summary = html.P(f"{count}. Nothing leaves the bin by itself, and it all still takes the disk.", className="muted")
    empty_button = ui.button("Empty the bin", "empty-bin", "danger", **ui.data(confirm=f"Delete {count}? {FOR_GOOD}"))
    content = {kind: [item.pk for item in items if kind_of(item) == kind] for kind in KINDS}
    card = ui.card(
        None,
        html.Div([summary, empty_button], className="page-header"),
        item_list([_line(entry) for entry in bin_entries(current_user(), items[start:end])]),
        ui.link_button("Deleted earlier", f"/bin?start={end}") if items[end:] else None,
    )
    return ui.stack(outcome, card, dcc.Store(id="bin-content", data=content))


def _line(entry: BinEntry) -> Component:
    item = entry.item
    assert item.binned is not None
    about = [
        html.B(title_of(item)),
        html.Small([f"{reference_to(item).capitalize()} · deleted by {item.binned_by} ", ui.ago(item.binned)]),
        html.Small(entry.objection, className="objection") if entry.objection else None,
    ]
    which = {"kind": kind_of(item), "item": item.pk}
    question = ui.data(confirm=f"Delete {title_of(item)} for good? {FOR_GOOD}")
    buttons = [
        ui.button("Restore", {"from-bin": "restore", **which}, "small"),
        ui.button("Delete for good", {"from-bin": "purge", **which}, "small danger", **question),
    ]
    return line(about, entry.size, buttons)
