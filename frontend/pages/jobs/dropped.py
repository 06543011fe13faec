"""The candidates that a job has dropped, each with its evidence. It stands still, so it can be read during the job."""

from typing import Any
from urllib.parse import urlencode

from dash import dcc, html
from dash.development.base_component import Component

from apps.jobs.selectors import get_job
from apps.runs.models import Job
from apps.workbench.synthesis import dropped_by
from frontend import components as ui
from frontend.callbacks import current_user
from frontend.pages.jobs.detail import job_title
from runtime.synthesis.reading import DroppedCandidate

PAGE = 50
SOME_ARE_MISSING = "Those that a later attempt would try again, as when a sandbox failed, are listed once the job ends."


def layout(query: dict[str, str], job_id: int) -> Component:
    """Draws a page of them. The query may give their `route`, their `reason`, and the place to start `from`."""
    job = get_job(current_user(), job_id)
    chosen = {key: query[key] for key in ("route", "reason") if query.get(key)}
    start = int(query["from"][:9]) if query.get("from", "").isdecimal() else 0
    dropped = dropped_by(job, **chosen)
    shown = dropped[start : start + PAGE]
    here = f"/jobs/{job.pk}/dropped"
    table = html.Div(
        ui.table(["Candidate", "Why"], [_row(one, len(shown) == 1) for one in shown]), className="findings"
    )
    later = ui.link_button("Later ones", f"{here}?{urlencode(chosen | {'from': start + PAGE})}")
    title = ["Dropped by ", dcc.Link(job_title(job), href=f"/jobs/{job.pk}")]
    about = " · ".join([f"{len(dropped):,} in all", *map(ui.visible, chosen.values())])
    return ui.stack(
        ui.page_header(title, about, [ui.link_button("Show every reason", here)] if chosen else []),
        ui.card(
            None,
            table if shown else ui.empty("None here", "No such candidate has been dropped."),
            html.Div(later) if dropped[start + PAGE :] else None,
            None if job.status == Job.Status.FINISHED else html.P(SOME_ARE_MISSING, className="muted"),
        ),
    )


def _row(one: DroppedCandidate, is_open: bool) -> list[Any]:
    name = html.Code(ui.visible(one["id"]))
    if not one["detail"]:
        return [name, one["reason"]]
    detail = html.Pre(ui.visible(one["detail"]), className="verbatim")
    return [name, html.Details([html.Summary(one["reason"]), detail], open=is_open)]
