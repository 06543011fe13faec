"""The lower half of the run page: checkpoints, history and settings."""

from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from apps.runs.models import OVER, Revision, Run
from frontend import components as ui
from runtime.spec import dump_yaml, parse_spec

VERBS: dict[str, str] = {"running": "Resumed", "paused": "Paused", "stopped": "Stopped"}


def history(run: Run) -> Component:
    cards = [*([] if run.external else [_checkpoints(run)]), _revisions(run)]
    return ui.stack(html.Div(cards, className="columns"), _provenance(run))


def settings(run: Run) -> Component | None:
    if not run.spec:
        return None
    return ui.fold("Spec", html.Pre(dump_yaml(_in_schema_order(run.spec))), note="Every setting, as this run uses it")


def _in_schema_order(spec: dict[str, Any]) -> dict[str, Any]:
    # Postgres keeps the keys of a JSON object in an order of its own.
    return parse_spec(spec).model_dump(mode="json")


def _checkpoints(run: Run) -> Component:
    rows = [
        [
            checkpoint.step,
            ui.size(checkpoint.size),
            ui.ago(checkpoint.created),
            html.A(
                "Download model",
                href=f"/api/v1/runs/{run.pk}/checkpoints/{checkpoint.step}/download/",
                download="",
                className="button small",
            ),
        ]
        for checkpoint in run.checkpoints.order_by("-step")
    ]
    if not rows:
        every = parse_spec(run.spec).checkpoint.every
        text = f"None yet. One is made every {every} steps, and when the run pauses, stops or finishes."
        return ui.card("Checkpoints", html.P(text, className="muted"))
    note = "A download is a folder for from_pretrained, without the optimizer's state."
    return ui.card("Checkpoints", ui.table(["Step", "On disk", "Saved", ""], rows), note=note)


def _revisions(run: Run) -> Component:
    revisions = list(run.revisions.select_related("author").order_by("number"))
    rows = [
        [
            revision.number,
            [_change(before, revision), html.P(revision.reason, className="muted") if revision.reason else None],
            revision.author.username if revision.author else "the driver",
            _effect(run, revision),
            ui.ago(revision.created),
        ]
        for before, revision in zip([None, *revisions], revisions, strict=False)
    ]
    return ui.card("Revisions", ui.table(["", "Change", "By", "From step", "When"], rows[::-1]))


def _change(before: Revision | None, revision: Revision) -> str:
    if before is None:
        return "Started"
    if before.state != revision.state:
        return VERBS[revision.state]
    old, new = _flat(before.controls), _flat(revision.controls)
    return ", ".join(f"{key}: {old[key]:g} → {value:g}" for key, value in new.items() if value != old[key]) or "None"


def _flat(controls: Any) -> dict[str, float]:
    blocks = {key: value for key, value in controls.items() if isinstance(value, dict)}
    inner = {f"{key}.{name}": value for key, block in blocks.items() for name, value in block.items()}
    return {key: value for key, value in controls.items() if key not in blocks} | inner


def _effect(run: Run, revision: Revision) -> Any:
    if revision.state != Revision.State.RUNNING or run.external:
        return ""
    if revision.applied_step is not None:
        return revision.applied_step
    return "" if run.status in OVER else ui.badge("pending")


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
