"""What every page of a run has at its top: the name, the controls and the tabs."""

from collections.abc import Callable
from typing import Any

from dash import ALL, Input, Output, State, callback, dcc, html
from dash.development.base_component import Component

from apps.runs.models import LIVE, OVER, Health, Revision, Run, Status
from apps.runs.selectors import get_run, visible_runs
from apps.runs.services import steering
from frontend import components as ui
from frontend.callbacks import can_operate, clicked, current_user, on_click
from frontend.pages.runs.labelling import labels_and_notes

ACTIONS: dict[str, Callable[..., Run]] = {
    "pause": steering.pause_run,
    "resume": steering.resume_run,
    "stop": steering.stop_run,
}
HEALTH_WARNINGS = {
    Health.LOST: "The trainer is not in touch. It may be training still; what it logs will arrive when it reconnects.",
    Health.STALLED: "The trainer is in touch but has reported no progress for a long time.",
}


TABS = (
    "Overview",
    "Metrics",
    "Changes",
    "Tasks",
    "Penalties",
    "Trajectories",
    "Hacks",
    "Checkpoints",
    "Share",
    "Settings",
)


def frame(run: Run, tab: str, *body: Component | None) -> Component:
    """Puts the run's heading and tabs above `body`, with `tab` marked as the current one.

    A page's own callbacks can take the `run-news` store as an input, and `run-id` as a state.
    """
    # An imported run has a spec and rollouts, but no weights.
    lacks = ["Checkpoints"] if run.external else []
    if not run.spec:
        lacks += ["Changes", "Tasks", "Penalties", *([] if run.stored_steps.exists() else ["Trajectories"])]
    tabs = [
        dcc.Link(
            name,
            href=f"/runs/{run.pk}/{name.lower()}".removesuffix("/overview"),
            className="current" if name == tab else "",
        )
        for name in TABS
        if name not in lacks
    ]
    return ui.stack(
        html.Div(_heading(run), id="run-heading"),
        html.Nav(tabs, className="tabs"),
        *body,
        dcc.Store(id="run-id", data=run.pk),
        dcc.Store(id="run-news"),
        ui.widget("run-news", run=run.pk, store="run-news"),
    )


def can_steer(run: Run) -> bool:
    """Returns whether the user may change the run's controls, and the run can still take a change."""
    return can_operate() and not run.external and run.status not in OVER


def board(run: Run, views: str) -> Component:
    """Places the run's live board. `views` names those that it offers, such as "overview,log"."""
    return ui.widget("board", runs=run.pk, views=views, edit=can_operate(), rollouts=bool(run.spec))


@callback(
    Output("run-heading", "children"), Input("run-news", "data"), State("run-id", "data"), prevent_initial_call=True
)
def refresh(_: Any, run_id: int) -> Component:
    """Redraws the heading when the run changes."""
    return _heading(get_run(current_user(), run_id))


@on_click({"run-action": ALL}, Output("run-news", "data"), State("run-id", "data"))
def act(run_id: int) -> list[Any]:
    """Pauses, resumes or stops the run, and has the page redrawn."""
    run = ACTIONS[clicked()["run-action"]](current_user(), get_run(current_user(), run_id))
    return [run.status, run.revision.number]


def status_badges(run: Run) -> list[Component]:
    """Returns a badge for the run's status, and a second if it is stalled or lost."""
    pausing = run.status in LIVE and run.revision.state == Revision.State.PAUSED
    badges = [ui.badge("pausing" if pausing else run.status)]
    if (health := run.health) not in (Health.OK, run.status):
        badges.append(ui.badge(health))
    return badges


def _heading(run: Run) -> Component:
    origin: list[Any] = [html.Code(run.spec["model"]["name"]) if run.spec else "External trainer"]
    origin += [f" · run {run.pk} · started by {run.owner.username} ", ui.ago(run.created)]
    if run.parent_step is not None:
        parent = visible_runs(current_user()).filter(forks=run).first()
        link = dcc.Link(parent.name, href=f"/runs/{parent.pk}") if parent else "a deleted run"
        origin += [" · forked from ", link, f" at step {run.parent_step}"]
    title = [html.Span(run.name), *status_badges(run), ui.badge("archived") if run.archived else None]
    actions = [ui.link_button("Compare", f"/compare?runs={run.pk}"), *(_controls(run) if can_operate() else [])]
    if run.spec and can_operate():
        actions.insert(1, ui.link_button("Duplicate run", f"/runs/new?duplicate={run.pk}"))
    if run.sweep:
        origin += [" · in the sweep ", dcc.Link(run.sweep.name, href=f"/sweeps/{run.sweep_id}")]
    return ui.stack(ui.page_header(title, origin, actions), labels_and_notes(run), _explanation(run))


def _controls(run: Run) -> list[Component]:
    if run.status in (*OVER, Status.STOPPING):
        return []
    resumable = run.status == Status.FAILED or run.revision.state == Revision.State.PAUSED
    verb = "resume" if resumable else "pause"
    # Another trainer's checkpoints are not here.
    way_on = "" if run.external else " Its checkpoints stay, and you can fork one or roll back."
    question = f"Stop {run.name}? It cannot be resumed.{way_on}"
    stop = ui.button("Stop", {"run-action": "stop"}, "danger", **ui.data(confirm=question))
    if run.external:
        return [stop]  # The server can neither pause another trainer nor start it again.
    return [ui.button(verb.capitalize(), {"run-action": verb}, "primary" if resumable else ""), stop]


def _explanation(run: Run) -> Component | None:
    """Draws a banner that says why the run is not simply training, if there is something to say."""
    if run.health != Health.OK:
        return ui.banner(HEALTH_WARNINGS[run.health], "warning")
    if run.rollback_to is not None and run.status in LIVE:
        return ui.banner(f"Rolling back to step {run.rollback_to}.")
    if run.status == Status.QUEUED and not (run.restarts and run.reason) and run.cluster is None:
        live_here = visible_runs(current_user()).filter(status__in=LIVE, external=False, cluster=None)
        ahead = live_here.order_by("id").first()
        if ahead is None:
            return None
        link = dcc.Link(ahead.name, href=f"/runs/{ahead.pk}")
        return ui.banner(["Waiting for the machine, which ", link, " is using. Pause that run to let this one start."])
    if run.reason:
        tones: dict[str, str] = {Status.FAILED: "error", Status.FINISHED: "success"}
        return ui.banner(run.reason, tones.get(run.status, "warning"))
    return None
