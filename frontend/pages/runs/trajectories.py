"""The page of the rollouts that a run has kept. Its filters are in the address, so that a view can be linked to."""

from typing import Any
from urllib.parse import urlencode

from dash import ALL, State, ctx, dcc, html, stringify_id
from dash.development.base_component import Component

from apps.penalties.services.bindings import bindings_of
from apps.runs.models import Run
from apps.runs.selectors import get_run
from apps.trajectories.groups import search_groups
from apps.trajectories.services import Filters
from frontend import components as ui
from frontend.callbacks import current_user, navigation, on_click
from frontend.pages.runs import group_list
from frontend.pages.runs.frame import frame
from runtime.errors import InputError
from runtime.spec import parse_spec
from runtime.trajectory import StopReason


def layout(query: dict[str, str], run_id: int) -> Component:
    """Draws the filters, and the newest groups with a rollout that matches those in the query."""
    run = get_run(current_user(), run_id)
    try:
        results = _results(run, query)
    except InputError as error:
        results = ui.banner(str(error), "error")
    return frame(run, "Trajectories", _filters(run, query), results)


@on_click("apply-filters", navigation(), State("run-id", "data"), State({"filter": ALL}, "value"))
def apply_filters(run_id: int, _: list[Any]) -> str:
    """Goes to the address that holds the chosen filters."""
    chosen = {entry["id"]["filter"]: entry["value"] for entry in ctx.states_list[-1] if entry.get("value")}
    return f"/runs/{run_id}/trajectories?{urlencode(chosen)}"


def _filters(run: Run, query: dict[str, str]) -> Component:
    # Imported transcripts have no spec to list their sources, which are then typed.
    spec = parse_spec(run.spec) if run.spec else None

    def field(label: str, key: str, options: list[str] | None = None) -> Component:
        id = {"filter": key}
        control: Component
        if options is None:
            control = dcc.Input(query.get(key, ""), id=id, type="text")
        else:
            control = dcc.Dropdown(options, query.get(key), id=id, placeholder="Any", searchable=False)
        return ui.field(label, control, labels=stringify_id(id))

    fields = ui.fields(
        field("Text", "text"),
        field("Hit by", "hit", [binding.name for binding in bindings_of(run)]),
        field("Source", "source", [source.name for source in spec.sources] if spec else None),
        field("Task", "task"),
        field("Harness", "harness", spec.harness_names if spec else None),
        field("Step", "step"),
        field("Stop reason", "stop_reason", [reason.value for reason in StopReason]),
        field("Least reward", "min_reward"),
        field("Most reward", "max_reward"),
    )
    note = "These were imported, and are all kept."
    if spec:
        kept = spec.retention
        note = f"The last {kept.steps} steps each keep {kept.groups_per_step} random groups, and flagged rollouts."
    actions = [ui.button("Filter", "apply-filters", "primary"), ui.link_button("Clear", f"/runs/{run.pk}/trajectories")]
    return ui.card(
        None, html.Div(fields, className="rollout-filters"), html.Div([*actions, html.Small(note)], className="actions")
    )


def _results(run: Run, query: dict[str, str]) -> Component:
    found, before = search_groups(run, Filters.of(query))
    more = (
        ui.link_button("Older", f"/runs/{run.pk}/trajectories?{urlencode(query | {'before': before})}")
        if before
        else None
    )
    if not found:
        text = "No kept rollout matches these filters." if query else "Rollouts appear here after the first step."
        return ui.card(None, ui.empty("Nothing to show", "None so far; older ones may match." if more else text, more))
    # A search for text is for what the rollouts say, which only an open row shows.
    is_open = len(found) == 1 or bool(query.get("text"))
    actions = html.Div([more, *_downloads(run, query)], className="actions")
    return ui.card(None, group_list.draw(run, found, is_open), actions)


def _downloads(run: Run, query: dict[str, str]) -> list[Component]:
    """Draws the buttons that export every kept rollout that matches the filters."""
    filters = {key: value for key, value in query.items() if key != "before"}
    route = f"/api/v1/runs/{run.pk}/transcripts/"
    return [
        ui.download_button(f"Export as {label}", f"{route}?{urlencode(filters | {'as': label.lower()})}")
        for label in ("JSONL", "Parquet")
    ]
