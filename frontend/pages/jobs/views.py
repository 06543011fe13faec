"""Chooses how the result of each kind of job is drawn."""

import json
from collections.abc import Callable

from dash import html
from dash.development.base_component import Component

from apps.runs.models import Job
from frontend import components as ui
from frontend.pages.jobs import (
    audit,
    backtest,
    cleaning,
    dataset_import,
    evaluation,
    export,
    playground,
    question,
    regrade,
    rubrics,
    synthesis,
    trial,
)
from runtime.synthesis.reading import is_synthesis

VIEWS: dict[str, Callable[[Job], Component]] = {
    "audit": audit.draw,
    "backtest": backtest.draw,
    "evaluation": evaluation.draw,
    "export": export.draw,
    "import": dataset_import.draw,
    "playground": playground.draw,
    "question": question.draw,
    "regrade": regrade.draw,
    "rubrics": rubrics.draw,
    "synthesize_clean": cleaning.draw,
    "trial": trial.draw,
}


def draw_result(job: Job) -> Component:
    """Draws a finished job with its kind's view. A kind that has none gets a list of the result's values."""
    return VIEWS.get(job.kind, synthesis.draw if is_synthesis(job.kind) else _draw_values)(job)


def _draw_values(job: Job) -> Component:
    values = {
        name.replace("_", " ").capitalize(): html.Span(ui.visible(json.dumps(value)), className="code wrap")
        for name, value in job.result.items()
    }
    return ui.card("Result", ui.facts(values))
