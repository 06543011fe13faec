"""A dialogue with a checkpoint. assets/playground.js does the talking."""

import json

from dash import html
from dash.development.base_component import Component

from apps.runs.models import Job
from apps.workbench.services import playground_spec
from frontend import components as ui
from frontend.callbacks import can_operate
from runtime.jobs.playground import MEDIA_KIND

CLOSED = "This playground is closed. Open it again from the run's checkpoints."
HOLDS_A_PLACE = (
    "An open playground keeps its model loaded, so other jobs may wait for it. It closes after ten idle minutes."
)


def chat(job: Job) -> Component:
    """Draws the dialogue of a playground that is ready."""
    if not can_operate():
        return ui.banner("Talking to a model needs the operator role.")
    spec = playground_spec(job)
    sources = json.dumps([source.name for source in spec.sources])
    takes = job.folder.read(MEDIA_KIND) or ""
    dialogue = ui.widget("playground", job=job.pk, sources=sources, temperature=spec.sampling.temperature, takes=takes)
    return ui.stack(dialogue, html.Small(HOLDS_A_PLACE))


def draw(job: Job) -> Component:
    """Draws what is left of a playground that has ended by itself."""
    return ui.banner("This playground closed after ten idle minutes. Open it again from the run's checkpoints.")
