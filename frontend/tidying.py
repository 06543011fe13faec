"""The buttons that archive or delete a run, a job or a dataset from its own page, and the switch of their lists."""

from typing import Any

from dash import ALL, dcc, html, no_update, set_props
from dash.development.base_component import Component
from django.db.models import Q

from apps.common.removable import ARCHIVED
from apps.workspace.batches import tidy
from apps.workspace.items import Item, kind_of
from frontend import components as ui
from frontend.callbacks import can_operate, clicked, current_user, navigation, on_click

# What else happens when each kind goes to the bin.
CONSEQUENCES = {
    "run": "If it is training it is paused, and public links stop showing it.",
    "job": "If it is under way, that ends it.",
    "dataset": "Its audits go with it.",
}


def tidying_controls(item: Item) -> Component:
    """Draws whether an item is archived, and for an operator the buttons that archive and delete it."""
    controls = _controls(kind_of(item), item.pk, is_archived=item.archived is not None)
    return html.Span(controls, id="tidying-controls", className="actions")


def deletion_question(kind: str) -> dict[str, Any]:
    """Returns the attribute that has a button ask before it puts an item in the bin."""
    return ui.data(confirm=f"Put this {kind} in the bin? {CONSEQUENCES[kind]} It can be restored from there.")


def archive_switch(path: str, query: dict[str, str]) -> tuple[Component, Q]:
    """Returns the links that choose between a list's current and archived items, and the filter that is chosen."""
    chosen = "true" if query.get("archived") == "true" else "false"
    links = [
        dcc.Link(text, href=href, className="current" if value == chosen else "")
        for text, href, value in [("Current", path, "false"), ("Archived", f"{path}?archived=true", "true")]
    ]
    return html.Div(links, className="segments"), ARCHIVED[chosen]


@on_click({"tidy": ALL, "kind": ALL, "item": ALL}, navigation())
def act() -> Any:
    """Archives or unarchives the item and redraws its buttons, or else puts it in the bin and goes there."""
    action, kind, item_id = (clicked()[key] for key in ("tidy", "kind", "item"))
    tidy(current_user(), action, {kind: [item_id]})
    if action == "bin":
        return "/bin"
    set_props("tidying-controls", {"children": _controls(kind, item_id, is_archived=action == "archive")})
    return no_update


def _controls(kind: str, item_id: int, is_archived: bool) -> list[Component]:
    badge = [ui.badge("archived")] if is_archived else []
    if not can_operate():
        return badge
    action = "unarchive" if is_archived else "archive"
    return [
        *badge,
        ui.button(action.capitalize(), {"tidy": action, "kind": kind, "item": item_id}),
        ui.button("Delete", {"tidy": "bin", "kind": kind, "item": item_id}, "danger", **deletion_question(kind)),
    ]
