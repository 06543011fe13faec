"""The page of a run's checkpoints, with what can be done with each and the jobs that used them."""

from typing import Any

from dash import ALL, Input, Output, State, callback, dcc, html, no_update
from dash.development.base_component import Component
from django.http import Http404

from apps.jobs.selectors import listed_jobs, visible_jobs
from apps.metrics.services.series import Series, read_series, tag_names
from apps.runs.models import Checkpoint, Run
from apps.runs.selectors import get_run
from apps.runs.services import checkpoints
from apps.workbench import services as workbench
from frontend import components as ui
from frontend.callbacks import can_operate, clicked, current_user, navigation, on_click
from frontend.pages.jobs import measuring
from frontend.pages.jobs.detail import job_badges, job_title
from frontend.pages.runs.frame import frame
from runtime.spec import parse_spec
from runtime.telemetry.catalogue import fill, names_in

SCORE = "eval/<source>/avg@n"
JOBS_SHOWN = 20
RUN = State("run-id", "data")


def layout(query: dict[str, str], run_id: int) -> Component:
    """Draws the table of checkpoints, the forms that start jobs, and the newest jobs."""
    run = get_run(current_user(), run_id)
    if run.external:
        raise Http404("An external run has no checkpoints.")
    return frame(
        run,
        "Checkpoints",
        html.Div(_table(run), id="checkpoint-table"),
        *(measuring.forms_for(run) if can_operate() else []),
        html.Div(_jobs(run), id="job-list"),
        dcc.Store(id="workbench-news"),
        ui.widget("run-news", run=run.pk, store="workbench-news", about="checkpoints"),
    )


@callback(
    Output("checkpoint-table", "children"),
    Output("job-list", "children"),
    Input("workbench-news", "data"),
    RUN,
    prevent_initial_call=True,
)
def refresh(_: Any, run_id: int) -> tuple[Component, Component | None]:
    """Redraws both tables when a checkpoint or a job changes."""
    run = get_run(current_user(), run_id)
    return _table(run), _jobs(run)


def _table(run: Run) -> Component:
    spec = parse_spec(run.spec)
    saved = list(run.checkpoints.order_by("-step"))
    options = spec.checkpoint
    if not saved:
        text = f"One is made every {options.every} steps, and when the run pauses, stops or finishes."
        return ui.card(None, ui.empty("No checkpoint yet", text))
    tags = {name: fill(SCORE, name) for name in names_in(tag_names(run), SCORE)}
    if options.best_by and options.best_by not in tags.values():
        tags[options.best_by] = options.best_by
    series = read_series(run, tags.values())
    rows = [
        [
            [html.B(checkpoint.step), " ", ui.badge("pinned") if checkpoint.pinned else None],
            *(_score(series[tag], tag, checkpoint.step) for tag in tags.values()),
            html.Span(ui.size(checkpoint.size), className="nowrap"),
            ui.ago(checkpoint.created),
            html.Div(_actions(run, checkpoint, spec.lora.rank is not None), className="actions"),
        ]
        for checkpoint in saved
    ]
    base = ["Base model", *(_score(series[tag], tag, 0) for tag in tags.values()), "", ""]
    rows.append([*base, html.Div([_talk(0), _roll_back(0)], className="actions") if can_operate() else ""])
    kept = (
        f"The newest {options.keep}, the best by {options.best_by or 'held-out score'} and any that are pinned are kept"
    )
    note = f"{kept}, and a thinning series back to the start." if options.history else f"{kept}."
    return ui.card("Checkpoints", ui.table(["Step", *tags, "On disk", "Saved", ""], rows), note=note)


def _score(series: Series, tag: str, step: int) -> Any:
    value = series.at(step)
    return f"{value:.1%}" if value is not None and tag.endswith("avg@n") else ui.number(value, "–")


def _talk(step: int) -> Component:
    return ui.button("Talk", {"checkpoint": step, "do": "talk"}, "small")


def _roll_back(step: int) -> Component:
    question = (
        f"Train again from step {step}, under today's rules? Later checkpoints will be removed; their charts stay."
    )
    return ui.button("Roll back", {"checkpoint": step, "do": "roll back"}, "small", **ui.data(confirm=question))


def _actions(run: Run, checkpoint: Checkpoint, is_lora: bool) -> list[Component]:
    step = checkpoint.step
    download = ui.download_button("Download", f"/api/v1/runs/{run.pk}/checkpoints/{step}/download/", "small")
    if not can_operate():
        return [download]

    def action(label: str, look: str = "", **options: Any) -> Component:
        return ui.button(label, {"checkpoint": step, "do": label.lower()}, f"small {look}", **options)

    return [
        _talk(step),
        download,
        action("Export"),
        *([action("Export merged")] if is_lora else []),
        ui.link_button("Fork", f"/runs/new?fork={run.pk}&step={step}", "small"),
        _roll_back(step),
        action("Unpin" if checkpoint.pinned else "Pin"),
        action("Delete", "danger", **ui.data(confirm=f"Delete the checkpoint of step {step} for good?")),
    ]


@on_click({"checkpoint": ALL, "do": ALL}, navigation(), RUN)
def act(run_id: int) -> Any:
    """Does what the clicked button of a checkpoint says, and goes to the job or run that results, if there is one."""
    user = current_user()
    run = get_run(user, run_id)
    step = clicked()["checkpoint"]
    action = clicked()["do"]
    match action:
        case "talk":
            return f"/jobs/{workbench.open_playground(user, run, step).pk}"
        case "export" | "export merged":
            return f"/jobs/{workbench.start_export(user, run, step, merge=action != 'export').pk}"
        case "roll back":
            return f"/runs/{checkpoints.roll_back(user, run, step).pk}"
        case "pin" | "unpin":
            checkpoints.pin_checkpoint(user, run, step, pinned=action == "pin")
        case "delete":
            checkpoints.delete_checkpoint(user, run, step)
    return no_update


def _jobs(run: Run) -> Component | None:
    newest_first = listed_jobs(current_user()).filter(run=run, pool="main").order_by("-id")
    jobs = newest_first.select_related("owner").defer("result")[:JOBS_SHOWN]
    firsts = visible_jobs(current_user()).filter(pk__in=[job.input.get("against") for job in jobs])
    comparable = set(firsts.values_list("pk", flat=True))
    rows = [
        [
            dcc.Link(job_title(job), href=f"/jobs/{job.pk}", className="row-link"),
            job_badges(job),
            job.owner.username,
            ui.ago(job.created),
            dcc.Link("Comparison", href=f"/jobs/{job.input['against']}/vs/{job.pk}")
            if job.input.get("against") in comparable
            else "",
        ]
        for job in jobs
    ]
    return ui.card("Jobs", ui.table(["Job", "Status", "By", "Started", ""], rows)) if rows else None
