"""The page of one group's rollouts, each with its hits marked and its reward traced to its advantage."""

from dash import dcc, html
from dash.development.base_component import Component

from apps.runs.selectors import get_run
from apps.trajectories import flags, services
from apps.trajectories.models import HackFlag, StoredSequence
from frontend import components as ui
from frontend import episode
from frontend.callbacks import can_operate, current_user
from frontend.media import addresses_under
from frontend.pages.runs.frame import frame
from frontend.pages.runs.tokens import is_paged, token_table
from runtime.rollout.archive import Outline, Record
from runtime.trajectory import Hit

# Long episodes are drawn until the page holds this many turns or characters. The rest are not read, but a click away.
MOST_TURNS = 400
MOST_CHARACTERS = 400_000
# Rollouts with more text than this get wide columns.
NARROW_CHARACTERS = 2000


def layout(query: dict[str, str], run_id: int, step: int, group: int) -> Component:
    """Draws the group's stored rollouts side by side.

    In the query, `focus` names the rollout that goes first, `tokens` asks for a page of its tokens, and `flag` names
    the hack flag to scroll to.
    """
    run = get_run(current_user(), run_id)
    kept = list(services.sequences_of(run).filter(step__number=step, group=group))
    if not kept:
        return frame(
            run,
            "Trajectories",
            ui.card(None, ui.empty("Not kept", "This group is not among the run's stored rollouts.")),
        )
    # The one that was asked for goes first.
    kept.sort(key=lambda stored: str(stored.pk) != query.get("focus"))
    first = kept[0]
    outlines = _outlines(kept)
    here = f"/runs/{run.pk}/steps/{step}/groups/{group}"
    facts = {
        "Step": dcc.Link(str(step), href=f"/runs/{run.pk}/trajectories?step={step}"),
        "Task": first.task,
        "Source": first.source,
        "Harness": first.harness,
        "Verdict": outlines[0].record.account.verdict,
        "Shown": "the whole group" if first.in_sample else "only its flagged rollouts",
    }
    make_rule = html.Button(
        "Make a rule from the selected text", className="button", **ui.data(action="make-rule", run=run.pk)
    )
    cards = [
        _rollout(stored, outline, here, query.get("tokens") if stored is first else None, query.get("flag"))
        for stored, outline in zip(kept, outlines, strict=False)
    ]
    cards += [_unread(stored, here) for stored in kept[len(outlines) :]]
    is_long = any(_characters(outline) > NARROW_CHARACTERS for outline in outlines)
    return frame(
        run,
        "Trajectories",
        ui.card(None, html.Div([ui.facts(facts), make_rule if can_operate() else None], className="page-header")),
        html.Div(cards, className="rollouts long" if is_long else "rollouts"),
    )


def _outlines(kept: list[StoredSequence]) -> list[Outline]:
    """Reads as many of the rollouts as the page draws."""
    outlines = []
    turns = characters = 0
    for stored in kept:
        if turns >= MOST_TURNS or characters >= MOST_CHARACTERS:
            break
        outlines.append(services.read_outline(stored))
        turns += len(outlines[-1].record.sequence.segments)
        characters += _characters(outlines[-1])
    return outlines


def _characters(outline: Outline) -> int:
    return sum(len(turn.text) for turn in outline.record.sequence.segments)


def _heading(stored: StoredSequence, has_passed: bool | None) -> Component:
    title = html.H2(["Reward ", ui.number(stored.reward, "invalid")])
    passed = html.Span("passed", className="badge finished") if has_passed else None
    hits = [html.Span(name, className="badge hit") for name in stored.hits]
    return html.Div([title, passed, ui.badge(stored.stop_reason), *hits], className="actions")


def _unread(stored: StoredSequence, here: str) -> Component:
    """Draws a rollout from the index alone."""
    excerpt = html.P(ui.visible(f"{stored.excerpt} …"), className="verbatim") if stored.excerpt else None
    return ui.card(
        None,
        _heading(stored, None),
        excerpt,
        dcc.Link("Read it, and see whether it passed", href=f"{here}?focus={stored.pk}"),
    )


def _rollout(
    stored: StoredSequence, outline: Outline, here: str, token_page: str | None, linked_flag: str | None
) -> Component:
    record = outline.record
    sequence = record.sequence
    account = record.account
    findings = {name: sequence.findings[key] for name, key in account.rule_keys.items() if key in sequence.findings}
    hits = [(name, hit) for name, finding in findings.items() for hit in finding.hits]
    remarks = [f"{name}: {finding.error}" for name, finding in findings.items() if finding.error]
    remarks += dict.fromkeys(f"{name}: {hit.note}" for name, hit in hits if hit.note)
    if sequence.reward.cause:
        remarks.append(f"Invalid: {sequence.reward.cause}")
    raised = list(stored.flags.order_by("id"))
    hits += [(episode.LINKED if str(flag.pk) == linked_flag else "a hack flag", _hit(flag, record)) for flag in raised]
    to_review = [
        dcc.Link(
            f"Flag {flag.pk}: {flag.category} ({flag.review if flag.review == 'dismissed' else flag.verdict})",
            href=f"/runs/{flag.run_id}/hacks?flag={flag.pk}",
        )
        for flag in raised
    ]
    terms = [[name, ui.number(value, "–")] for name, value in account.terms]
    link = f"{here}?focus={stored.pk}"
    tokens: Component = dcc.Link("Show each token", href=f"{link}&tokens=1")
    if token_page is not None:
        tokens = token_table(outline, token_page, link)
    if token_page is not None and is_paged(outline):
        contexts: list[Component] = [dcc.Link("Read it", href=link)]
    else:
        sizes = [sum(lists.count("tokens") for lists in context) for context in outline.token_lists]
        addresses = addresses_under(f"runs/{stored.step.run_id}", sequence.media_names)
        contexts = episode.contexts(sequence.contexts, sizes, hits, addresses)
    return ui.card(
        None,
        _heading(stored, sequence.reward.passed),
        *(ui.banner(ui.visible(remark), "warning") for remark in remarks),
        *to_review,
        *contexts,
        episode.grader_details(sequence.reward.details, sequence.reward.parts),
        html.Div(ui.table(["From reward to advantage", ""], terms), className="compact"),
        tokens,
    )


def _hit(flag: HackFlag, record: Record) -> Hit:
    turns = flags.turns_round(flag, record.sequence)
    text = turns[flag.segment].text if turns and flag.segment is not None else ""
    return Hit(flag.context, flag.segment, flags.locate(flag.evidence, text)[1])
