"""The list of jobs."""

from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from apps.jobs.selectors import visible_jobs
from apps.runs.models import Job
from frontend import components as ui
from frontend.callbacks import current_user
from frontend.pages.jobs.detail import job_badges, job_title
from frontend.tidying import archive_switch

PAGE_SIZE = 50


def layout(query: dict[str, str]) -> Component:
    """Draws the newest jobs, or those older than the one whose id is the query's `before`."""
    switch, chosen = archive_switch("/jobs", query)
    newest_first = visible_jobs(current_user()).filter(chosen).select_related("owner", "run").order_by("-id")
    # The new-run form starts a check after every change, and those would bury the rest.
    newest_first = newest_first.exclude(kind="check")
    if query.get("before", "").isdecimal():
        newest_first = newest_first.filter(id__lt=int(query["before"][:18]))
    # One more than a page holds, to learn whether there is another page.
    jobs = list(newest_first.defer("result", "run__spec")[: PAGE_SIZE + 1])
    header = ui.page_header("Jobs", "Trials, evaluations, exports, audits, imports, and the making of tasks.", [switch])
    if not jobs:
        text = "Start one from a run's checkpoints, or from a dataset. Its own page archives or deletes it."
        return ui.stack(header, ui.card(None, ui.empty("No jobs here", text)))
    table = ui.table(["Job", "Status", "Of", "By", "Started"], [_row(job) for job in jobs[:PAGE_SIZE]])
    older = f"/jobs?archived={query.get('archived') == 'true'}&before={jobs[-2:][0].pk}".lower()
    return ui.stack(header, ui.card(None, table, ui.link_button("Older jobs", older) if jobs[PAGE_SIZE:] else None))


def _row(job: Job) -> list[Any]:
    subject: Component = html.Span("–", className="muted")
    if job.run:
        subject = dcc.Link(job.run.name, href=f"/runs/{job.run_id}")
    elif "dataset" in job.input:
        subject = dcc.Link(job.input["name"], href=f"/datasets/{job.input['dataset']}")
    title = dcc.Link(job_title(job), href=f"/jobs/{job.pk}", className="row-link")
    return [title, job_badges(job), subject, job.owner.username, ui.ago(job.created)]
