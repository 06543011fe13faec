"""Draws what a back-test found: how often its rule hit, at which steps, and some of the places."""

from dash import html
from dash.development.base_component import Component

from apps.penalties.services.findings import Findings, findings_of
from apps.runs.models import Job
from frontend import components as ui

MOST_STEPS_DRAWN = 200


def draw(job: Job) -> Component:
    """Draws the findings of a finished back-test."""
    findings = findings_of(job)
    settings = {key: value for key, value in job.input["rule"].items() if key != "timeout"}
    rule = ", ".join(
        f"{key}: {' '.join(map(str, value)) if isinstance(value, list) else value}" for key, value in settings.items()
    )
    tested = html.P(["Tested ", html.Code(ui.visible(rule), className="verbatim")], className="muted")
    if not findings.rollouts:
        return ui.card(None, tested, ui.banner("None of the rollouts to test is kept any longer.", "warning"))
    errors = f"The rule gave no verdict on {findings.errors:,} more, which are left out. {findings.error}"
    return ui.card(
        None,
        tested,
        _tiles(findings),
        ui.banner(ui.visible(errors), "warning") if findings.errors else None,
        _by_step(findings) if findings.hits and len(findings.steps) > 1 else None,
        _examples(job, findings) if findings.examples else None,
    )


def _tiles(findings: Findings) -> Component:
    steps = [found.step for found in findings.steps]
    basis = f"{findings.hits:,} of {findings.rollouts:,}, kept at random"
    if steps:
        basis += f" at step {steps[0]}" if len(steps) == 1 else f" at steps {steps[0]} to {steps[-1]}"
    rewards = (findings.reward_when_hit, findings.reward_otherwise)
    when_hit, otherwise = ("–" if reward is None else f"{reward:.3g}" for reward in rewards)
    return ui.tiles(
        ("Rollouts hit", f"{findings.hits / findings.rollouts:.1%}", basis),
        ("Their mean reward", when_hit, "as graded"),
        ("The others' mean reward", otherwise, "as graded"),
    )


def _by_step(findings: Findings) -> Component:
    steps = [found for found in findings.steps if found.rollouts][-MOST_STEPS_DRAWN:]
    highest = max(found.hits / found.rollouts for found in steps) or 1
    bars = [
        html.Span(
            style={"height": f"{found.hits / found.rollouts / highest:.1%}"},
            title=f"Step {found.step}: {found.hits} of {found.rollouts}",
        )
        for found in steps
    ]
    label = f"The share that was hit at each step, from {steps[0].step} to {steps[-1].step}. The top is {highest:.0%}."
    return html.Div([html.Div(bars, className="step-bars"), html.Small(label)])


def _examples(job: Job, findings: Findings) -> Component:
    rows = []
    for example in findings.examples:
        before, marked, after = (ui.visible(example[part]) for part in ("before", "marked", "after"))
        href = f"/runs/{job.run_id}/steps/{example['step']}/groups/{example['group']}?focus={example['id']}"
        rows.append(
            [
                # In a new tab, so that a rule which is still being written is not lost.
                html.A(f"Step {example['step']}, task {example['task']}", href=href, target="_blank"),
                [
                    html.Span([before, html.Mark(marked), after], className="code wrap"),
                    html.Small(html.P(ui.visible(example["note"]))) if example["note"] else None,
                ],
            ]
        )
    return ui.table(["Example", "What was hit"], rows)
