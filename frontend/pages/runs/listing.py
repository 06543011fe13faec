"""The list of runs, which is the home page. The table itself is drawn in the browser, by assets/runs/table.js."""

from dash.development.base_component import Component

from frontend import components as ui
from frontend.callbacks import can_operate
from runtime.spec.grid import MOST_RUNS


def layout(query: dict[str, str]) -> Component:
    """Places the table, which reads its filters, order and columns from the address by itself."""
    actions = [ui.link_button("Compare", "/compare")]
    if can_operate():
        actions = [ui.link_button("Bin", "/bin"), *actions, ui.link_button("New run", "/runs/new", "primary")]
    importer = ui.fold("Import a run", ui.widget("upload", accept=".zip", kind="bundle"), note="From another Rollhouse")
    return ui.stack(
        ui.page_header("Runs", actions=actions),
        ui.widget("run-table", edit=can_operate(), compared=MOST_RUNS),
        importer if can_operate() else None,
    )
