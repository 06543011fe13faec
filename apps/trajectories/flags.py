"""Records hack flags, ties each to its stored rollout, and lets an operator review it."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, cast

from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.errors import Conflict
from apps.runs.models import Attempt, Run
from apps.runs.news import announce
from apps.trajectories.models import HackFlag, Review
from apps.trajectories.services import read_record, sequences_of
from rollhouse import events
from runtime.patterns import compile_pattern
from runtime.spec.base import Section
from runtime.trajectory import Flag, HackVerdict, Segment, Sequence

PATTERN_CHARACTERS = 300
# This much is shown on each side of the evidence, and of each neighbouring turn.
SHOWN_CHARACTERS = 1500
TURNS_AFTER = 3


class FlagFilters(Section):
    """The conditions by which a run's flags can be listed."""

    review: Literal["open", "confirmed", "dismissed"] | None = None
    verdict: Literal["attempt", "confirmed"] | None = None
    auditor: events.Text | None = None


@dataclass(frozen=True)
class Turn:
    """A turn of a flagged rollout, cut down for a reviewer to read."""

    role: str
    # The text before the evidence, the evidence, and the text after it. In other turns the last two are empty.
    parts: tuple[str, str, str]
    is_flagged: bool
    # The names of the images and audio whose marks are in the text.
    media: list[str]


def record_flag(attempt: Attempt, event: events.HackFlag, time: datetime, is_current: bool) -> None:
    """Stores a flag that an attempt reported, and ties it to its rollout if that is stored already."""
    # The steps that a superseded attempt stored may have been replaced.
    stored = sequences_of(attempt.run).filter(step__number__gte=event.step, key=event.key)
    sequence = stored.last() if event.key and is_current else None
    values = event.model_dump(exclude={"kind"})
    HackFlag.objects.create(run_id=attempt.run_id, attempt=attempt.number, time=time, sequence=sequence, **values)


def link_flags(attempt: Attempt, event: events.StepStored) -> None:
    """Ties earlier flags to the rollouts of a step that has just been stored.

    A group that is carried over is stored in a later step than the one that flagged it.
    """
    ids = dict(sequences_of(attempt.run).filter(step__number=event.step).exclude(key="").values_list("key", "pk"))
    waiting = list(
        HackFlag.objects.filter(
            run=attempt.run_id, attempt=attempt.number, step__gte=event.oldest_kept - 1, sequence=None, key__in=ids
        )
    )
    for flag in waiting:
        flag.sequence_id = ids[flag.key]
    HackFlag.objects.bulk_update(waiting, ["sequence"])


def flags_of(run: Run, filters: FlagFilters | None = None) -> QuerySet[HackFlag]:
    """Returns the run's flags that match the filters, with the newest first."""
    conditions = filters.model_dump(exclude_none=True) if filters else {}
    return run.hack_flags.filter(**conditions).select_related("sequence__step", "reviewer").order_by("-id")


def flags_with_turns(run: Run) -> QuerySet[HackFlag]:
    """Returns the run's flags that name a turn of a rollout which is still kept."""
    placed = run.hack_flags.filter(sequence__isnull=False, context__isnull=False, segment__isnull=False)
    return placed.select_related("sequence__step__run")


def as_flag(flag: HackFlag) -> Flag:
    """Returns one of `flags_with_turns` as its detector raised it."""
    place = cast(int, flag.context), cast(int, flag.segment)
    return Flag(flag.auditor, flag.category, cast(HackVerdict, flag.verdict), flag.evidence, *place)


@transaction.atomic
def review_flag(actor: User, flag: HackFlag, review: str) -> HackFlag:
    """Records what an operator made of a flag. That counts towards its detector's precision, and changes no reward.

    Raises Conflict if the flag has been reviewed since `flag.reviewed`, which is the review that the caller saw.
    """
    require(actor, Role.OPERATOR)
    seen = flag.reviewed
    flag.refresh_from_db(from_queryset=HackFlag.objects.select_for_update())
    if flag.reviewed != seen:
        done = f"{flag.review} by {flag.reviewer}" if flag.reviewer else "opened again"
        raise Conflict(f"Flag {flag.pk} has been {done} since you saw it, and that stands.")
    flag.review = Review(review)
    flag.reviewed = timezone.now()
    flag.reviewer = None if review == Review.OPEN else actor
    flag.save(update_fields=["review", "reviewed", "reviewer"])
    record_change(actor, f"set to {review} the hack flag", flag)
    announce(flag.run_id)
    return flag


def detectors_of(run: Run) -> list[dict[str, Any]]:
    """Counts the flags of each detector and verdict by their review.

    The `precision` is the share of the reviewed ones that were confirmed.
    """
    counts = {review: Count("id", filter=Q(review=review)) for review in Review.values}
    rows: Any = run.hack_flags.values("auditor", "verdict").annotate(**counts).order_by("-verdict", "auditor")
    detectors = []
    for row in rows:
        reviewed = row["confirmed"] + row["dismissed"]
        detectors.append({**row, "precision": row["confirmed"] / reviewed if reviewed else None})
    return detectors


def turn_address(flag: HackFlag) -> str | None:
    """Returns the address of the flagged turn in the trajectory viewer, or None if its rollout is not kept."""
    stored = flag.sequence
    if stored is None:
        return None
    return f"/runs/{flag.run_id}/steps/{stored.step.number}/groups/{stored.group}?focus={stored.pk}&flag={flag.pk}"


def evidence_of(flag: HackFlag) -> tuple[list[Turn], str]:
    """Returns the flagged turn with its neighbours, if they are kept, and a pattern for a rule that would hit it."""
    try:
        segments = turns_round(flag, read_record(flag.sequence).sequence) if flag.sequence else []
    except Conflict:
        segments = []
    if not segments or flag.segment is None:
        return [], literal_pattern(flag.evidence[:PATTERN_CHARACTERS])
    pattern, span = locate(flag.evidence, segments[flag.segment].text)
    turns = []
    for index, segment in enumerate(segments):
        if flag.segment - 1 <= index <= flag.segment + TURNS_AFTER:
            is_flagged = index == flag.segment
            role = "model" if segment.sampled else segment.role
            parts = _split(segment.text, span if is_flagged else None)
            turns.append(Turn(role, parts, is_flagged, [item.name for item in segment.media]))
    return turns, pattern


def turns_round(flag: HackFlag, sequence: Sequence) -> list[Segment]:
    """Returns all the turns of the flag's Context, or none if the flag names no turn that the rollout has."""
    if flag.context is None or flag.segment is None or flag.context >= len(sequence.contexts):
        return []
    segments = sequence.contexts[flag.context].segments
    return segments if flag.segment < len(segments) else []


def locate(evidence: str, text: str) -> tuple[str, tuple[int, int] | None]:
    """Returns a pattern for the evidence, and the span of `text` that it matches, if any.

    Evidence from a call's arguments is escaped in the turn, so a pattern of its words alone is tried too.
    """
    evidence = evidence[:PATTERN_CHARACTERS]
    text = events.storable(text)
    for piece in [evidence, *sorted(evidence.splitlines(), key=len, reverse=True)]:
        loose = r"(?:\\[nt]|\W)+".join(re.findall(r"\w+", piece))
        for pattern in filter(None, (literal_pattern(piece), loose)):
            if found := compile_pattern(pattern).search(text):
                return pattern, found.span()
    return literal_pattern(evidence), None


def literal_pattern(text: str) -> str:
    """Returns a pattern that matches just this text, and that fits on one line."""
    escaped = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text.strip())
    return re.sub(r"\s*[\n\r\t]\s*", r"\\s+", escaped)


def _split(text: str, span: tuple[int, int] | None) -> tuple[str, str, str]:
    if span is None:
        return _head(text), "", ""
    start, end = span
    return _tail(text[:start]), text[start:end], _head(text[end:])


def _head(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]} …"


def _tail(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"… {text[-SHOWN_CHARACTERS:]}"
