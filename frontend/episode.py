"""Draws a stored rollout for reading. Long output and reasoning are folded, but never over a hit or an image."""

import json
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any

from dash import html
from dash.development.base_component import Component

from frontend import components as ui
from frontend.media import NO_MEDIA, Addresses, MarkedText
from runtime.patterns import Pattern
from runtime.trajectory import Call, Cause, Context, Hit, Segment

# Hits, and ranges of characters, each with the name of the rule that found it.
NamedHits = list[tuple[str, Hit]]
Spans = list[tuple[str, tuple[int, int]]]
# The name of the hit that a link leads to. Its turn is scrolled to.
LINKED = "this flag"
REASONING_END = Pattern(r"</think>\s*")
# A longer turn that the model did not write shows only its two ends.
LONG_CHARACTERS = 1200
LONG_LINES = 16
END_CHARACTERS = 350
END_LINES = 5
CAUSES: dict[Cause, str] = {
    "start": "the task",
    "sub-agent": "a sub-agent",
    "truncation": "after its oldest turns were dropped",
    "compaction": "after a compaction",
    "rewritten history": "after the agent rewrote its history",
    "new dialogue": "a new dialogue of the agent's",
}


def contexts(
    all_contexts: list[Context], tokens: list[int], hits: NamedHits, addresses: Addresses = NO_MEDIA
) -> list[Component]:
    """Draws each Context of a rollout as a conversation. If there are several, each is headed by its `tokens`.

    `addresses` are those of the rollout's images and audio.
    """
    drawn = [
        _conversation(context, [(name, hit) for name, hit in hits if hit.context == index], addresses)
        for index, context in enumerate(all_contexts)
    ]
    if len(drawn) < 2:
        return drawn
    return [
        ui.fold(f"Context {index + 1}", conversation, note=_about(context, tokens[index]), is_open=True, card=False)
        for index, (context, conversation) in enumerate(zip(all_contexts, drawn, strict=True))
    ]


def turn(segment: Segment, hits: NamedHits, addresses: Addresses = NO_MEDIA) -> Component:
    """Draws one turn with its tool calls and the media in `addresses`, and marks the text that was hit."""
    text = segment.text
    marked = MarkedText(text, addresses)
    spans = [(name, hit.characters or (0, len(text))) for name, hit in hits]
    start, end, label = _reasoning(segment) if segment.sampled else _middle(text)
    is_open = any(first < end and start < last for _, (first, last) in spans) or marked.count(start, end) > 0
    hidden = html.Details([html.Summary(label, className="muted"), _marked(marked, start, end, spans)], open=is_open)
    body = [_marked(marked, 0, start, spans), hidden if start < end else None, _marked(marked, end, len(text), spans)]
    classes = ["turn", "sampled"] if segment.sampled else ["turn"]
    if any(name == LINKED for name, _ in hits):
        body.append(ui.widget("scroll-here"))
        classes.append("pointed")
    return html.Div(
        [html.Small("model" if segment.sampled else segment.role), *body, *map(_call, segment.calls)],
        className=" ".join(classes),
        **ui.data(part=segment.role),
    )


def grader_details(details: str, parts: dict[str, float]) -> Component | None:
    """Shows what the grader said beside its reward: its other scores, and a judge's reasons or the tests' output."""
    if not details and not parts:
        return None
    scores = html.Small(ui.visible(" · ".join(f"{name} {value:.4g}" for name, value in parts.items())))
    text = html.Pre(ui.visible(details), className="verbatim scrolls") if details else None
    is_short = len(details) <= LONG_CHARACTERS
    return ui.fold("From the grader", scores if parts else None, text, is_open=is_short, card=False)


def _about(context: Context, tokens: int) -> str:
    turns = sum(segment.sampled for segment in context.segments)
    cause = CAUSES[context.cause]
    return f"{cause} · {turns} model {'turn' if turns == 1 else 'turns'} · {tokens:,} tokens"


def _conversation(context: Context, hits: NamedHits, addresses: Addresses) -> Component:
    by_turn = defaultdict[int | None, NamedHits](list)
    for name, hit in hits:
        by_turn[hit.segment].append((name, hit))
    turns = [
        turn(segment, by_turn[index], {s.name: addresses[s.name] for s in segment.media if s.name in addresses})
        for index, segment in enumerate(context.segments)
    ]
    # The system prompt and any example are the same in every rollout, so they are folded unless they are hit.
    # An image there is the task's own.
    first_reply = next((index for index, segment in enumerate(context.segments) if segment.sampled), len(turns))
    task = max(first_reply - 1, 0)
    is_hit = any(hit.segment is not None and hit.segment < task for _, hit in hits)
    is_open = is_hit or any(segment.media for segment in context.segments[:task])
    preamble = (
        html.Details([html.Summary("Earlier turns", className="muted"), *turns[:task]], open=is_open) if task else None
    )
    whole = [html.Span(f"{name} hit this context", className="badge hit") for name, _ in by_turn[None]]
    return html.Div([*whole, preamble, *turns[task:]], className="conversation")


def _reasoning(segment: Segment) -> tuple[int, int, str]:
    """Returns where a turn's reasoning starts and ends, and the label to fold it under."""
    text = segment.text
    parts = segment.split()
    if parts.reply is None:
        return 0, len(text), f"Reasoning that never closes, {len(text):,} characters. There is no reply."
    # Some templates write the opening tag themselves, so only the closing one is looked for.
    if found := REASONING_END.search(text):
        end = found.end()
    elif parts.reasoning and parts.reasoning in text:
        end = text.index(parts.reasoning) + len(parts.reasoning)
    else:
        end = 0
    return 0, end, f"Reasoning, {end:,} characters"


def _middle(text: str) -> tuple[int, int, str]:
    """Returns where the middle of a long text starts and ends, and the label to fold it under."""
    lines = text.splitlines(keepends=True)
    if len(text) <= LONG_CHARACTERS and len(lines) <= LONG_LINES:
        return 0, 0, ""
    head = min(len("".join(lines[:END_LINES])), END_CHARACTERS)
    tail = min(len("".join(lines[-END_LINES:])), END_CHARACTERS)
    return head, len(text) - tail, f"{len(text) - head - tail:,} more characters"


def _marked(text: MarkedText, start: int, end: int, spans: Spans) -> Component | None:
    """Draws a stretch of a text, with the parts that lie in a span highlighted."""
    parts: list[Any] = []
    # At each edge, how many spans of each name open or close there.
    changes = defaultdict[int, Counter[str]](Counter, {start: Counter(), end: Counter()})
    for name, (first, last) in spans:
        if max(first, start) < min(last, end):
            changes[max(first, start)][name] += 1
            changes[min(last, end)][name] -= 1
    open_spans = Counter[str]()
    for left, right in pairwise(sorted(changes)):
        open_spans.update(changes[left])
        names = sorted(+open_spans)
        for part in text.draw(left, right, ui.visible):
            parts.append(html.Mark(part, title=", ".join(names)) if names else part)
    return html.P(parts, className="verbatim") if parts else None


def _call(call: Call) -> Component:
    values = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in call.arguments.items()
    }
    summary = [
        html.B(ui.visible(call.name)),
        html.Span("blocked by the guard", className="badge hit") if call.blocked else None,
        html.Code(ui.visible(next(iter(values.values()), "")[:200])),
    ]
    arguments = [
        part
        for key, value in values.items()
        for part in (html.Small(ui.visible(key)), html.Pre(ui.visible(value), className="verbatim"))
    ]
    return html.Details([html.Summary(summary), *arguments], className="call")
