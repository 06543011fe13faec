"""The comparison of two checkpoints that were evaluated on the same tasks."""

from typing import Any

from dash import html
from dash.development.base_component import Component

from apps.runs.models import Job
from apps.workbench.services import compare
from frontend import components as ui
from frontend import transcripts


def label(job: Job, both: list[Job]) -> str:
    """Names the checkpoint that a job evaluated, with its run if the two jobs are of different runs."""
    weights = f"Step {job.input['step']}" if job.input["step"] else "Base model"
    return f"{job.run.name}: {weights.lower()}" if job.run and both[0].run_id != both[1].run_id else weights


def draw(first: Job, second: Job, seed: int) -> Component:
    """Draws how two evaluations differ, and pairs of their transcripts, which `seed` picks."""
    result = compare(first, second, seed)
    names = [label(job, [first, second]) for job in (first, second)]
    accuracy = result["accuracy"]
    measures = {"Accuracy": accuracy} | {f"Hit rate of {rule}": found for rule, found in result["hit_rates"].items()}
    rows = [
        [name, f"{m['first']:.1%}", f"{m['second']:.1%}", html.B(_points(m["difference"])), _interval(m), _verdict(m)]
        for name, m in measures.items()
    ]
    note = f"Paired over {accuracy['tasks']} tasks: {accuracy['higher']} went better and {accuracy['lower']} worse."
    unlike = first.input["name"] != second.input["name"]
    evasion = (
        "A rule's hit rate also falls when the model learns to evade the rule, so read some. They are drawn at random."
    )
    pairs = [
        ui.card(
            None,
            html.Small(f"Task {pair['task']}"),
            transcripts.prompt(pair["prompt"], transcripts.media_of(pair["first"], first.pk)),
            html.Div(
                [
                    transcripts.rollout(pair[side], job.pk, f"{name} · ")
                    for side, job, name in zip(("first", "second"), (first, second), names, strict=True)
                ],
                className="columns",
            ),
        )
        for pair in result["sample"]
    ]
    another = ui.link_button("Another sample", f"/jobs/{first.pk}/vs/{second.pk}?sample={seed + 1}", "small")
    return ui.stack(
        ui.banner("These two were not measured in the same way.", "warning") if unlike else None,
        ui.card("The difference", ui.table(["", *names, "Difference", "95% interval", ""], rows), note=note),
        html.Div(
            [html.Div([html.H2("Transcripts"), html.P(evasion, className="muted")]), another], className="page-header"
        ),
        *pairs,
    )


def _points(difference: float) -> str:
    return f"{100 * difference:+.1f} pt"


def _interval(measure: dict[str, Any]) -> Component:
    return html.Span(f"{_points(measure['low'])} to {_points(measure['high'])}", className="nowrap")


def _verdict(measure: dict[str, Any]) -> Component:
    if measure["low"] <= 0 <= measure["high"]:
        return html.Span("could be chance", className="muted")
    return html.Span("higher" if measure["low"] > 0 else "lower", className="badge running")
