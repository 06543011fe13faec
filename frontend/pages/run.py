from collections.abc import Callable
from typing import Any

from dash import ALL, Input, Output, State, callback, ctx, dcc, html
from dash.development.base_component import Component

from apps.runs.models import LIVE, OVER, Health, Revision, Run, Status
from apps.runs.services import steering
from frontend import components as ui
from frontend.callbacks import can_operate, current_user, on_click
from frontend.pages import run_details

ACTIONS: dict[str, Callable[..., Run]] = {
    "pause": steering.pause_run,
    "resume": steering.resume_run,
    "stop": steering.stop_run,
}
HEALTH_WARNINGS = {
    Health.LOST: "The trainer is not in touch. It may be training still; what it logs will arrive when it reconnects.",
    Health.STALLED: "The trainer is in touch but has reported no progress for a long time.",
}


def layout(query: dict[str, str], run_id: int) -> Component:
    run = Run.objects.get(pk=run_id)
    return ui.stack(
        html.Div(_heading(run), id="run-heading"),
        ui.widget("run-status", run=run.pk, store="run-news"),
        ui.widget("run-charts", run=run.pk),
        ui.card("Log", ui.widget("run-log", run=run.pk)),
        html.Div(run_details.history(run), id="run-history"),
        run_details.settings(run),
        dcc.Store(id="run-id", data=run.pk),
        dcc.Store(id="run-news"),
    )


@callback(
    Output("run-heading", "children"),
    Output("run-history", "children"),
    Input("run-news", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def refresh(_: Any, run_id: int) -> tuple[Component, Component]:
    run = Run.objects.get(pk=run_id)
    return _heading(run), run_details.history(run)


@on_click({"run-action": ALL}, Output("run-news", "data"), State("run-id", "data"))
def act(run_id: int) -> list[Any]:
    run = ACTIONS[ctx.triggered_id["run-action"]](current_user(), Run.objects.get(pk=run_id))
    return [run.status, run.revision.number]


def status_badges(run: Run) -> list[Component]:
    pausing = run.status in LIVE and run.revision.state == Revision.State.PAUSED
    health = run.health
    return [ui.badge("pausing" if pausing else run.status), *([] if health == Health.OK else [ui.badge(health)])]


def _heading(run: Run) -> Component:
    origin: list[Any] = [html.Code(run.spec["model"]["name"]) if run.spec else "External trainer"]
    origin += [f" · run {run.pk} · started by {run.owner.username} ", ui.ago(run.created)]
    if run.parent:
        origin += [" · forked from ", dcc.Link(run.parent.name, href=f"/runs/{run.parent_id}")]
        origin += [f" at step {run.parent_step}"]
    title = [html.Span(run.name), *status_badges(run)]
    return ui.stack(ui.page_header(title, origin, _controls(run) if can_operate() else []), _explanation(run))


def _controls(run: Run) -> list[Component]:
    if run.status in (*OVER, Status.STOPPING):
        return []
    resumable = run.status == Status.FAILED or run.revision.state == Revision.State.PAUSED
    verb = "resume" if resumable else "pause"
    question = f"Stop {run.name} for good? Its checkpoints are kept, but it cannot be resumed."
    return [
        ui.button(verb.capitalize(), {"run-action": verb}, "primary" if resumable else ""),
        ui.button("Stop", {"run-action": "stop"}, "danger", **ui.data(confirm=question)),
    ]


def _explanation(run: Run) -> Component | None:
    if run.health != Health.OK:
        return ui.banner(HEALTH_WARNINGS[run.health], "warning")
    if run.status == Status.QUEUED:
        ahead = Run.objects.filter(status__in=LIVE, external=False).order_by("id").first()
        if ahead is None:
            return None
        link = dcc.Link(ahead.name, href=f"/runs/{ahead.pk}")
        return ui.banner(["Waiting for the machine, which ", link, " is using. Pause that run to let this one start."])
    if run.reason:
        tones: dict[str, str] = {Status.FAILED: "error", Status.FINISHED: "success"}
        return ui.banner(run.reason, tones.get(run.status, "warning"))
    return None
