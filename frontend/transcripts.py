"""Rollouts as a job reports them."""

from typing import Any

from dash import html
from dash.development.base_component import Component

from frontend import components as ui


def turns(messages: list[dict[str, Any]]) -> Component:
    drawn = [
        html.Div(
            [
                html.Small("model" if message["role"] == "assistant" else message["role"]),
                html.P(ui.visible(message["content"]), className="verbatim"),
            ],
            className="turn sampled" if message["role"] == "assistant" else "turn",
        )
        for message in messages
    ]
    return html.Div(drawn, className="conversation")


def rollout(record: dict[str, Any], title: str = "") -> Component:
    hits = [html.Span(name, className="badge hit") for name, hit in record["hits"].items() if hit]
    heading = html.B([title, "Reward ", ui.number(record["reward"], "invalid")])
    parts = " · ".join(f"{name} {value:.4g}" for name, value in record["parts"].items())
    problems = [record["cause"], *(f"The rule of {name} failed: {e}" for name, e in record["rule_errors"].items())]
    return ui.stack(
        html.Div([heading, ui.badge(record["stop_reason"]), *hits, html.Small(parts)], className="actions"),
        turns(record["turns"]),
        *(ui.banner(ui.visible(problem), "warning") for problem in problems if problem),
        html.Pre(ui.visible(record["traceback"])) if record["traceback"] else None,
    )


def trial(result: dict[str, Any]) -> list[Component]:
    cards = [
        ui.card(
            f"Task {task['task']} of {task['source']}",
            html.Small("The model sees"),
            html.Pre(ui.visible(task["prompt"]), className="verbatim"),
            html.Div([rollout(record) for record in task["rollouts"]], className="columns"),
            note=None if task["answer"] is None else f"Its answer: {task['answer'][:300]}",
        )
        for task in result["tasks"]
    ]
    return [*(ui.banner(warning, "warning") for warning in result["warnings"]), *cards]
