"""A job's page: its progress, and then its result."""

from typing import Any

from dash import ALL, Input, Output, State, callback, dcc, html, no_update
from dash.development.base_component import Component

from apps.jobs.selectors import get_job, jobs_holding_places
from apps.jobs.services import cancel_job
from apps.runs.lineage import has_discarded_weights
from apps.runs.models import Job
from frontend import components as ui
from frontend.callbacks import can_operate, clicked, current_user, on_click
from frontend.pages.jobs import comparison, playground, synthesis
from frontend.pages.jobs.views import draw_result
from frontend.tidying import tidying_controls
from runtime.jobs.kinds import JOBS, load_kind
from runtime.jobs.playground import READY
from runtime.synthesis.reading import is_synthesis

DISCARDED = (
    "{job} is of discarded weights. The run has since gone back past that step, so any checkpoint of that number is "
    "another model."
)


def layout(query: dict[str, str], job_id: int) -> Component:
    """Draws the page of one job."""
    job = get_job(current_user(), job_id)
    return ui.stack(ui.page_header(job_title(job), _origin(job), [tidying_controls(job)]), watch([job]))


def comparison_layout(query: dict[str, str], first_id: int, second_id: int) -> Component:
    """Draws the page that compares two evaluations."""
    jobs = [get_job(current_user(), id, "evaluation") for id in (first_id, second_id)]
    title = " → ".join(comparison.label(job, jobs) for job in jobs)
    seed = int(query["sample"]) if query.get("sample", "").isdecimal() else 0
    return ui.stack(ui.page_header(title, [f"On {jobs[0].input['name']} · ", *_origin(jobs[0])]), watch(jobs, seed))


def job_title(job: Job) -> str:
    """Returns the words that name a job in headings and lists."""
    if job.kind not in JOBS.paths:
        return job.kind  # Its plugin has been removed.
    weights = f"step {job.input['step']}" if job.input.get("step") else "the base model"
    return load_kind(job.kind).title.format(weights=weights, source=job.input.get("source"), name=job.input.get("name"))


def job_badges(job: Job) -> Component:
    """Draws a job's status, and a mark if its weights have been discarded."""
    is_closed = job.kind == "playground" and job.status in (Job.Status.CANCELLED, Job.Status.FINISHED)
    badges = ["closed" if is_closed else job.status, *(["discarded"] if has_discarded_weights(job) else [])]
    return html.Span([*map(ui.badge, badges)], className="actions")


def watch(jobs: list[Job], seed: int = 0) -> Component:
    """Draws the progress of one job, or of the two of a comparison, which gives way to the result."""
    is_waiting = any(map(_is_awaited, jobs))
    return ui.stack(
        html.Div(_body(jobs, seed), id="job-body"),
        dcc.Store(id="job-ids", data={"ids": [job.pk for job in jobs], "seed": seed}),
        html.Div(dcc.Interval(id="job-poll", interval=1000) if is_waiting else None, id="job-poller"),
    )


@callback(
    Output("job-body", "children"),
    Output("job-poller", "children"),
    Input("job-poll", "n_intervals"),
    State("job-ids", "data"),
    # One request at a time, or a slow reply would always be overtaken by the next tick.
    running=[(Output("job-poll", "disabled"), True, False)],
    prevent_initial_call=True,
)
def poll(_: int, watched: dict[str, Any]) -> tuple[Any, Any]:
    """Redraws the jobs' progress or their result, and stops polling once there is nothing to wait for."""
    jobs = [get_job(current_user(), id) for id in watched["ids"]]
    return _body(jobs, watched["seed"]), no_update if any(map(_is_awaited, jobs)) else []


@on_click({"cancel-job": ALL}, Output("job-body", "children", allow_duplicate=True), State("job-ids", "data"))
def cancel(watched: dict[str, Any]) -> Component:
    """Cancels the clicked job, and redraws the jobs that are shown."""
    cancel_job(current_user(), get_job(current_user(), clicked()["cancel-job"]))
    return _body([get_job(current_user(), id) for id in watched["ids"]], watched["seed"])


def _origin(job: Job) -> list[Any]:
    run = [dcc.Link(job.run.name, href=f"/runs/{job.run_id}/checkpoints"), " · "] if job.run else []
    data = [dcc.Link(job.input["name"], href=f"/datasets/{id}"), " · "] if (id := job.input.get("dataset")) else []
    return [*run, *data, f"started by {job.owner.username} ", ui.ago(job.created)]


def _is_awaited(job: Job) -> bool:
    return job.status in Job.UNDER_WAY and job.phase != READY


def _body(jobs: list[Job], seed: int) -> Component:
    warnings = [DISCARDED.format(job=job_title(job)) for job in jobs if has_discarded_weights(job)]
    return ui.stack(*(ui.banner(text, "warning") for text in warnings), _progress_or_result(jobs, seed))


def _progress_or_result(jobs: list[Job], seed: int) -> Component:
    if unfinished := [job for job in jobs if job.status != Job.Status.FINISHED]:
        funnels = [synthesis.draw(job) for job in unfinished if is_synthesis(job.kind)]
        return ui.stack(*map(_state, unfinished), *funnels)
    if len(jobs) == 2:
        return comparison.draw(jobs[0], jobs[1], seed)
    (job,) = jobs
    return draw_result(job)


def _state(job: Job) -> Component:
    if job.error:
        return ui.banner(ui.visible(job.error), "error")
    if job.status not in Job.UNDER_WAY:
        return ui.banner(playground.CLOSED if job.kind == "playground" else "It was cancelled.")
    if job.phase == READY:
        return ui.stack(playground.chat(job), html.Div(_cancel_button(job), className="actions"))
    holders = [] if job.phase or job.holds_machine else list(jobs_holding_places(current_user(), job))
    phase = job.phase or ("Waiting for a place" if holders else "Starting")
    bar = html.Progress(value=str(job.done), max=job.total) if job.total else html.Progress()
    heading = html.P([html.B(phase), html.Span(f" · {job_title(job)}", className="muted")])
    return ui.card(None, heading, bar, *map(_holder, holders), html.Div(_cancel_button(job)))


def _holder(job: Job) -> Component:
    """Says that `job` has a place that another waits for. A playground can be closed from here."""
    link = dcc.Link(job_title(job), href=f"/jobs/{job.pk}")
    text = html.Span(["It waits for ", link, f", which {job.owner.username} started ", ui.ago(job.created), "."])
    return html.Div([text, _cancel_button(job) if job.phase == READY else None], className="actions")


def _cancel_button(job: Job) -> Component | None:
    label = "Close the playground" if job.phase == READY else "Cancel"
    return ui.button(label, {"cancel-job": job.pk}, "small") if can_operate() else None
