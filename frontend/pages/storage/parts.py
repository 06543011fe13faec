"""What the pages of the disk and the bin share: their heading, and the lines that describe an item."""

from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from apps.runs.models import Job, Run
from apps.workspace.disk import Size
from apps.workspace.items import Item
from frontend import components as ui
from frontend.pages.jobs.detail import job_title

TABS = {"Disk": "/storage", "Bin": "/bin"}


def frame(tab: str, *body: Component) -> Component:
    """Puts the heading and the tabs above `body`, with `tab` marked as the current one."""
    tabs = [dcc.Link(name, href=href, className="current" if name == tab else "") for name, href in TABS.items()]
    return ui.stack(ui.page_header("Storage"), html.Nav(tabs, className="tabs"), *body)


def title_of(item: Item) -> str:
    """Returns the words that name an item in a list."""
    if isinstance(item, Job):
        return job_title(item)
    return item.name if isinstance(item, Run) else str(item)


def line(about: list[Any], size: Size, buttons: list[Component], bar: Component | None = None) -> Component:
    """Draws one item of a list: what it is, how much it takes, and what can be done with it."""
    shared = size.total - size.freed
    note = html.Small(f" · {ui.size(shared)} shared", title="Others have these files too.") if shared else None
    amount = html.Div([html.Span([ui.size(size.total), note]), bar], className="amount")
    parts = [html.Div(about, className="about"), amount, html.Div(buttons, className="actions")]
    return html.Div(parts, className="item", role="listitem")


def item_list(lines: list[Component]) -> Component:
    """Sets the lines of a list one under another, with their columns aligned."""
    return html.Div(lines, className="item-list", role="list")
