"""One group's rollouts side by side, each with its hits marked and its reward traced to its advantage."""

from itertools import pairwise
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from apps.runs.models import Run
from apps.trajectories import services
from apps.trajectories.models import StoredSequence
from frontend import components as ui
from frontend.callbacks import can_operate
from frontend.pages.run_frame import frame
from runtime.archive import Record
from runtime.trajectory import Context, Hit, Segment

Named = list[tuple[str, Hit]]


def layout(query: dict[str, str], run_id: int, step: int, group: int) -> Component:
    run = Run.objects.get(pk=run_id)
    kept = list(services.sequences_of(run).filter(step__number=step, group=group))
    if not kept:
        return frame(
            run,
            "Trajectories",
            ui.card(None, ui.empty("Not kept", "This group is not among the run's stored rollouts.")),
        )
    # The one that was asked for goes first.
    kept.sort(key=lambda stored: str(stored.pk) != query.get("focus"))
    records = [services.read_record(stored) for stored in kept]
    first, here = kept[0], f"/runs/{run.pk}/steps/{step}/groups/{group}"
    facts = {
        "Step": dcc.Link(str(step), href=f"/runs/{run.pk}/trajectories?step={step}"),
        "Task": first.task,
        "Source": first.source,
        "Harness": first.harness,
        "Verdict": records[0].account.verdict,
        "Shown": "the whole group" if first.in_sample else "only its flagged rollouts",
    }
    make_rule = html.Button(
        "Make a rule from the selected text", className="button", **ui.data(action="make-rule", run=run.pk)
    )
    cards = [
        _rollout(stored, record, here, with_tokens="tokens" in query and stored is first)
        for stored, record in zip(kept, records, strict=True)
    ]
    return frame(
        run,
        "Trajectories",
        ui.card(None, html.Div([ui.facts(facts), make_rule if can_operate() else None], className="page-header")),
        html.Div(cards, className="rollouts"),
    )


def _rollout(stored: StoredSequence, record: Record, here: str, with_tokens: bool) -> Component:
    sequence, account = record.sequence, record.account
    findings = {name: sequence.findings[key] for name, key in account.rule_keys.items() if key in sequence.findings}
    hits = [(name, hit) for name, finding in findings.items() for hit in finding.hits]
    remarks = [f"{name}: {finding.error}" for name, finding in findings.items() if finding.error]
    remarks += dict.fromkeys(f"{name}: {hit.note}" for name, hit in hits if hit.note)
    remarks += [f"Invalid: {sequence.reward.cause}"] if sequence.reward.cause else []
    title = html.H2(["Reward ", ui.number(stored.reward, "invalid")])
    labels = [ui.badge(stored.stop_reason), *(html.Span(name, className="badge hit") for name in stored.hits)]
    terms = [[name, ui.number(value, "–")] for name, value in account.terms]
    tokens = _tokens(record) if with_tokens else dcc.Link("Show each token", href=f"{here}?focus={stored.pk}&tokens=1")
    contexts = [
        _conversation(context, [(n, h) for n, h in hits if h.context == index])
        for index, context in enumerate(sequence.contexts)
    ]
    return ui.card(
        None,
        html.Div([title, *labels], className="actions"),
        *(ui.banner(ui.visible(remark), "warning") for remark in remarks),
        *contexts,
        html.Div(ui.table(["From reward to advantage", ""], terms), className="compact"),
        tokens,
    )


def _conversation(context: Context, hits: Named) -> Component:
    turns = [
        _turn(segment, [(n, h) for n, h in hits if h.segment == index])
        for index, segment in enumerate(context.segments)
    ]
    # The system prompt and any example are the same in every rollout, so they are folded unless they are hit.
    task = max(next((i for i, segment in enumerate(context.segments) if segment.sampled), len(turns)) - 1, 0)
    is_hit = any(hit.segment is not None and hit.segment < task for _, hit in hits)
    preamble = (
        html.Details([html.Summary("Earlier turns", className="muted"), *turns[:task]], open=is_hit) if task else None
    )
    whole = [html.Span(f"{name} hit this context", className="badge hit") for name, hit in hits if hit.segment is None]
    return html.Div([*whole, preamble, *turns[task:]], className="conversation")


def _turn(segment: Segment, hits: Named) -> Component:
    text = segment.text
    spans = [(name, hit.characters or (0, len(text))) for name, hit in hits]
    parts: list[Any] = []
    for start, end in pairwise(sorted({0, len(text), *(edge for _, span in spans for edge in span)})):
        names = sorted({name for name, (first, last) in spans if first <= start and end <= last})
        part = ui.visible(text[start:end])
        parts.append(html.Mark(part, title=", ".join(names)) if names else part)
    return html.Div(
        [html.Small("model" if segment.sampled else segment.role), html.P(parts, className="verbatim")],
        className="turn sampled" if segment.sampled else "turn",
        **ui.data(part=segment.role),
    )


def _tokens(record: Record) -> Component:
    advantages = iter([advantage for count, advantage in record.account.runs for _ in range(count)])
    rows = [
        [
            html.Code(repr(text)) if (text := turn.text[turn.offset_of(index) : end]) else html.Small("no text"),
            turn.tokens[index],
            f"{turn.logprobs[index]:.3f}",
            ui.number(next(advantages), "masked"),
        ]
        for turn in record.sequence.segments
        for index, end in enumerate(turn.token_ends)
    ]
    return html.Div(ui.table(["Token", "Id", "Log-prob", "Advantage"], rows), className="compact")
