"""The lower half of the run page: checkpoints and history."""

from dash import dcc, html
from dash.development.base_component import Component

from apps.runs.models import Run
from frontend import components as ui
from frontend.callbacks import can_operate
from frontend.pages import revisions
from runtime.spec import parse_spec


def history(run: Run) -> Component:
    cards = [*([] if run.external else [_checkpoints(run)]), revisions.card(run)]
    return ui.stack(html.Div(cards, className="columns"), _provenance(run))


def _checkpoints(run: Run) -> Component:
    rows = [
        [
            checkpoint.step,
            ui.size(checkpoint.size),
            ui.ago(checkpoint.created),
            ui.download_button(
                "Download model", f"/api/v1/runs/{run.pk}/checkpoints/{checkpoint.step}/download/", "small"
            ),
            ui.link_button("Fork", f"/runs/new?fork={run.pk}&step={checkpoint.step}", "small")
            if can_operate()
            else None,
        ]
        for checkpoint in run.checkpoints.order_by("-step")
    ]
    if not rows:
        every = parse_spec(run.spec).checkpoint.every
        text = f"None yet. One is made every {every} steps, and when the run pauses, stops or finishes."
        return ui.card("Checkpoints", html.P(text, className="muted"))
    note = "A download is a folder for from_pretrained, without the optimizer's state."
    return ui.card("Checkpoints", ui.table(["Step", "On disk", "Saved", "", ""], rows), note=note)


def _provenance(run: Run) -> Component:
    attempts = list(run.attempts.order_by("-number"))
    rows = [
        [
            attempt.number,
            ui.ago(attempt.created),
            attempt.first_step,
            attempt.outcome or ("live" if attempt.holds_machine else ""),
            html.Small(", ".join(f"{name} {version}" for name, version in sorted(attempt.packages.items()))),
        ]
        for attempt in attempts
    ]
    datasets = {
        f"Dataset of {use.source}": dcc.Link(str(use.dataset), href=f"/datasets/{use.dataset_id}")
        for use in run.dataset_uses.select_related("dataset")
    }
    body = ui.table(["", "Started", "First step", "Outcome", "Packages"], rows) if rows else None
    note = f"{len(attempts)} so far; each is one lifetime of the trainer's process"
    return ui.fold("Attempts", ui.facts(datasets) if datasets else None, body, note=note)
