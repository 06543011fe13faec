"""A finished clean-up: what each probe found in a task, and the steps that were taken."""

from typing import Any

from dash import html
from dash.development.base_component import Component

from apps.runs.models import Job
from frontend import components as ui
from frontend.pages.jobs import synthesis
from runtime.synthesis.cleaning.job import CleaningResult
from runtime.synthesis.cleaning.rounds import Cleaned


def draw(job: Job) -> Component:
    """Draws the job's funnel, with the rounds of the tasks that it cleaned."""
    result: CleaningResult = job.result
    if job.result["dataset"] == job.input["dataset"]:
        return synthesis.draw(job, ui.banner("The probe found nothing to clean, so there is no new version."))
    rows = [row for cleaned in result["examples"] for row in _rows(cleaned)]
    table = html.Div(ui.table(["Task", "Round", "The probe found", "Steps"], rows), className="rounds")
    note = "After each task's last round, the probe found no leak."
    if len(result["examples"]) < result["cleaned"]:
        note += f" These are the first {len(result['examples'])}."
    return synthesis.draw(job, ui.card(f"Cleaned ({result['cleaned']:,})", table, note=note) if rows else None)


def _rows(cleaned: Cleaned) -> list[list[Any]]:
    return [
        [
            html.Code(ui.visible(cleaned["task"])) if number == 1 else "",
            number,
            [html.P(ui.visible(line)) for line in one["found"]],
            [html.P(html.Code(ui.visible(step))) for step in one["steps"]],
        ]
        for number, one in enumerate(cleaned["rounds"], 1)
    ]
