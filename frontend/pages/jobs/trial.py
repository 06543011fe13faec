"""The result of a trial."""

from dash.development.base_component import Component

from apps.runs.models import Job
from frontend import components as ui
from frontend import transcripts


def draw(job: Job) -> Component:
    """Draws each task's prompt and rollouts."""
    return ui.stack(*transcripts.trial(job.result, job.pk))
