"""The page that shows several runs on one board, with the settings in which they differ."""

from collections import Counter
from typing import Any

from dash import State, dcc, html
from dash.development.base_component import Component

from apps.board.variants.grouping import Variant, sweep_of, variants_of
from apps.board.view import View
from apps.runs.models import Run, Sweep
from apps.runs.selectors import get_sweep, listed_runs, visible_runs, visible_sweeps
from apps.runs.services.creation import spec_at
from apps.sharing.services import MOST_RUNS
from frontend import components as ui
from frontend.callbacks import can_operate, current_user, navigation, on_click
from frontend.pages.runs import differing_settings
from runtime.errors import InputError
from runtime.spec import grid, parse_spec

RUNS_OFFERED = 500
SWEEPS_LISTED = 20


def layout(query: dict[str, str]) -> Component:
    """Draws the runs of the query's `sweep`, or those whose ids are in its `runs`.

    With `by=variant`, runs that differ only by seed are drawn as one band. With `by=run`, each has a line.
    """
    runs = _chosen_runs(query)
    if not runs:
        return ui.stack(ui.page_header("Compare runs"), ui.card(None, *_chooser(runs)), _sweeps())
    variants = variants_of([View(run) for run in runs])
    sweep = sweep_of(runs)
    by_variant = len(runs) > MOST_RUNS or query.get("by", "variant" if sweep else "run") == "variant"
    keys = ",".join(str(run.pk) for run in runs)
    actions = []
    if len(runs) <= MOST_RUNS and (by_variant or sweep or len(variants) < len(runs)):
        actions.append(_switch(f"sweep={sweep.pk}" if sweep and "sweep" in query else f"runs={keys}", by_variant))
    if can_operate() and (sweep or len(runs) <= MOST_RUNS):
        actions.append(ui.link_button("Share these", f"/runs/{runs[0].pk}/share?with={keys}"))
    if sweep:
        header = ui.page_header(sweep.name, _about(sweep, runs, variants), actions)
    else:
        header = ui.page_header("Compare runs", actions=actions)
    chooser = ui.fold("Runs", *_chooser(runs), note=f"{len(runs)} chosen", is_open=len(runs) == 1)
    has_rollouts = len(runs) == 2 and all(run.spec for run in runs)
    return ui.stack(
        header,
        None if "sweep" in query else chooser,
        _variant_settings(variants) if by_variant else _run_settings(runs),
        ui.widget("variants", runs=keys) if by_variant else ui.widget("board", runs=keys, rollouts=has_rollouts),
    )


def sweep_layout(query: dict[str, str], sweep_id: int) -> Component:
    """Draws a sweep's own page, which compares its runs."""
    return layout(query | {"sweep": str(sweep_id)})


@on_click("compare", navigation(), State("compared", "value"))
def compare(ids: list[int]) -> str:
    """Goes to the comparison of the chosen runs."""
    return f"/compare?runs={','.join(str(int(id)) for id in ids)}"


def _chosen_runs(query: dict[str, str]) -> list[Run]:
    if sweep_ids := _ids_in(query.get("sweep", "")):
        return list(get_sweep(current_user(), sweep_ids[0]).runs.all())
    ids = _ids_in(query.get("runs", ""))
    if len(ids) > grid.MOST_RUNS:
        raise InputError(f"At most {grid.MOST_RUNS} runs can be compared at once. Choose fewer.")
    return list(visible_runs(current_user()).filter(pk__in=ids).select_related("sweep").order_by("id"))


def _ids_in(text: str) -> list[int]:
    return [int(id) for id in text.split(",") if id.isdecimal() and len(id) < 19]


def _chooser(runs: list[Run]) -> list[Component]:
    offered = {*listed_runs(current_user()).order_by("-id")[:RUNS_OFFERED], *runs}
    options: Any = [{"value": run.pk, "label": str(run)} for run in sorted(offered, key=lambda run: -run.pk)]
    chooser = dcc.Dropdown(options, [run.pk for run in runs], id="compared", multi=True, placeholder="Choose runs")
    help = f"Up to {MOST_RUNS} are drawn one by one. With more, those that differ only by seed are drawn as one band."
    return [ui.field("Runs", chooser, help), html.Div(ui.button("Compare", "compare", "primary"))]


def _switch(chosen: str, by_variant: bool) -> Component:
    links = [
        dcc.Link(label, href=f"/compare?{chosen}&by={by}", className="current" if is_current else "")
        for label, by, is_current in (("Mean and spread", "variant", by_variant), ("Each run", "run", not by_variant))
    ]
    return html.Nav(links, className="segments")


def _about(sweep: Sweep, runs: list[Run], variants: list[Variant]) -> list[Any]:
    of_variants = f" of {len(variants)} variants" if len(variants) > 1 else ""
    return [f"Sweep {sweep.pk} · {len(runs)} runs{of_variants} · started by {sweep.owner} ", ui.ago(sweep.created)]


def _sweeps() -> Component | None:
    rows = []
    for sweep in visible_sweeps(current_user()).select_related("owner").order_by("-id")[:SWEEPS_LISTED]:
        statuses = Counter(run.status for run in sweep.runs.all())
        rows.append(
            [
                dcc.Link(sweep.name, href=f"/sweeps/{sweep.pk}", className="row-link"),
                len({run.variant for run in sweep.runs.all()}),
                ", ".join(f"{count} {status}" for status, count in statuses.items()),
                sweep.owner.username,
                ui.ago(sweep.created),
            ]
        )
    if not rows:
        return None
    note = "Runs that were launched together, over seeds and settings."
    return (
        ui.card("Sweeps", ui.table(["Sweep", "Variants", "Runs", "Owner", "Created"], rows), note=note)
        if rows
        else None
    )


def _run_settings(runs: list[Run]) -> Component | None:
    specs = {str(run): parse_spec(spec_at(run, run.step)).model_dump(mode="json") for run in runs if run.spec}
    return differing_settings.draw(specs, "as of each run's last step") if len(specs) > 1 else None


def _variant_settings(variants: list[Variant]) -> Component | None:
    specs = {
        variant.name: parse_spec(spec).model_dump(mode="json", exclude={"seed"})
        for variant in variants
        if (spec := variant.views[0].run.spec)
    }
    return differing_settings.draw(specs, "as launched") if len(specs) > 1 else None
