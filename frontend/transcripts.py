"""Draws rollouts in the form in which a job reports them."""

from typing import Any

from dash import html
from dash.development.base_component import Component

from frontend import components as ui
from frontend import episode
from frontend.media import NO_MEDIA, Addresses, addresses_under, with_items
from runtime.trajectory import Segment


def media_of(record: dict[str, Any], job_id: int) -> Addresses:
    """Returns the addresses of the images and audio of one of a job's rollouts, and of its prompt."""
    return addresses_under(f"jobs/{job_id}", record.get("media", ()))


def prompt(messages: list[dict[str, Any]], addresses: Addresses) -> Component:
    """Draws a task's last message, and any before it that have images or audio."""
    earlier = [message for message in messages[:-1] if any(name in message["content"] for name in addresses)]
    return turns([*earlier, *messages[-1:]], addresses)


def turns(messages: list[dict[str, Any]], addresses: Addresses) -> Component:
    """Draws chat messages as a conversation. A mark that the model wrote is only text."""
    segments = (Segment(m["role"], m["content"], [], sampled=m["role"] == "assistant") for m in messages)
    drawn = [episode.turn(segment, [], NO_MEDIA if segment.sampled else addresses) for segment in segments]
    return html.Div(drawn, className="conversation")


def rollout(record: dict[str, Any], job_id: int, title: str = "") -> Component:
    """Draws one of a job's rollouts: its reward and hits, its turns, and anything that went wrong."""
    hits = [html.Span(name, className="badge hit") for name, hit in record["hits"].items() if hit]
    heading = html.B([title, "Reward ", ui.number(record["reward"], "invalid")])
    parts = " · ".join(f"{name} {value:.4g}" for name, value in record["parts"].items())
    problems = [record["cause"], *(f"The rule of {name} failed: {e}" for name, e in record["rule_errors"].items())]
    return ui.stack(
        html.Div([heading, ui.badge(record["stop_reason"]), *hits, html.Small(parts)], className="actions"),
        turns(record["turns"], media_of(record, job_id)),
        episode.grader_details(record.get("details", ""), {}),
        *(ui.banner(ui.visible(problem), "warning") for problem in problems if problem),
        html.Pre(ui.visible(record["traceback"])) if record["traceback"] else None,
    )


def trial(result: dict[str, Any], job_id: int) -> list[Component]:
    """Draws a trial's warnings, and a card for each task with its prompt and its rollouts."""
    cards = [
        ui.card(
            f"Task {task['task']} of {task['source']}" + _on_harness(task),
            html.Small("The model sees"),
            html.Pre(
                with_items(task["prompt"], media_of(task["rollouts"][0], job_id), ui.visible),
                className="verbatim scrolls",
            ),
            html.Div([rollout(record, job_id) for record in task["rollouts"]], className="columns"),
            note=None if task["answer"] is None else f"Its answer: {task['answer'][:300]}",
        )
        for task in result["tasks"]
    ]
    return [*(ui.banner(warning, "warning") for warning in result["warnings"]), *cards]


def _on_harness(task: dict[str, Any]) -> str:
    return "" if (harness := task.get("harness", "default")) == "default" else f", on {harness}"
