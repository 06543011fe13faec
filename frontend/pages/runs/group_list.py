"""Draws the list of a run's kept groups: one row for each, with its prompt, which opens to show its rollouts."""

import json
from collections.abc import Callable
from statistics import fmean
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from apps.common.errors import Conflict
from apps.runs.models import Run
from apps.trajectories import services
from apps.trajectories.groups import KeptGroup
from apps.trajectories.models import StoredSequence
from frontend import components as ui

# An index that an earlier release made has no excerpts, and each then costs a read of its whole rollout.
MOST_EXCERPTS_READ = 64
COLUMNS = ("Step", "Task", "Prompt", "Rollouts", "Mean reward", "Hits")


def draw(run: Run, groups: list[KeptGroup], is_open: bool) -> Component:
    """Draws a row for each group. With `is_open`, the rows start open."""
    unindexed = [stored for group in groups for stored in group.matches if stored.excerpt is None]
    unread = set(unindexed[MOST_EXCERPTS_READ:])
    header = html.Div([html.Span(title) for title in COLUMNS], className="group-columns")
    return html.Div([header, *(_row(run, group, unread, is_open) for group in groups)], className="group-list")


def _row(run: Run, group: KeptGroup, unread: set[StoredSequence], is_open: bool) -> Component:
    first = group.matches[0]
    href = f"/runs/{run.pk}/steps/{first.step.number}/groups/{first.group}"
    is_whole = len(group.matches) == len(group.rewards)
    count = str(len(group.rewards)) if is_whole else f"{len(group.matches)} of {len(group.rewards)}"
    hits = dict.fromkeys(name for stored in group.matches for name in stored.hits)
    cells = [
        html.Span(first.step.number, className="step"),
        dcc.Link(f"{first.source}/{first.task}", href=f"{href}?focus={first.pk}", className="row-link"),
        html.Span(_text(services.read_prompt, first), className="prompt"),
        html.Span(count if first.in_sample else f"{count} flagged", className="count"),
        html.Span(_rewards(group.rewards), className="reward"),
        html.Span([html.Span(name, className="badge hit") for name in hits], className="actions"),
    ]
    rollouts = [_rollout(stored, href, stored in unread) for stored in group.matches]
    # A page may have a thousand rollouts, so the browser draws a row's own only when it is opened.
    inside = ui.widget("group-rollouts", rollouts=json.dumps(rollouts, ensure_ascii=False))
    return html.Details([html.Summary(cells, className="group-columns"), inside], open=is_open)


def _rewards(rewards: list[float | None]) -> list[Any]:
    valid = [reward for reward in rewards if reward is not None]
    if not valid:
        return [ui.number(None, "invalid")]
    spread = "all equal" if min(valid) == max(valid) else f"{min(valid):.3g} to {max(valid):.3g}"
    notes = [spread] if len(valid) > 1 else []
    if len(valid) < len(rewards):
        notes.append(f"{len(rewards) - len(valid)} invalid")
    return [f"{fmean(valid):.3g} ", html.Small(f"({', '.join(notes)})") if notes else None]


def _rollout(stored: StoredSequence, href: str, is_unread: bool) -> dict[str, Any]:
    return {
        "href": f"{href}?focus={stored.pk}",
        "text": "" if is_unread else _text(services.read_excerpt, stored),
        **{name: getattr(stored, name) for name in ("reward", "advantage", "stop_reason", "hits")},
    }


def _text(read: Callable[[StoredSequence], str], stored: StoredSequence) -> str:
    try:
        return ui.visible(read(stored))
    except Conflict:
        return "(no longer kept)"
