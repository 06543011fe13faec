"""Puts a run's events in order, and hands each to the app that stores it."""

import json
from datetime import UTC, datetime
from typing import Any

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, ValidationError

from apps.common.bodies import MOST_TAGS
from apps.ingest import plausibility
from apps.ingest.models import HeldEvent, SetAsideEvent
from apps.metrics.models import CLOCK, Alert
from apps.metrics.services.alerts import raise_alert
from apps.metrics.services.latest import recompute_latest
from apps.metrics.services.recording import record_expert_load, record_metrics, were_logged_before
from apps.runs.models import Attempt, Run
from apps.runs.news import announce
from apps.runs.services import outside
from apps.runs.services.reports import Reports
from apps.trajectories import flags
from apps.trajectories import services as trajectories
from rollhouse.events import (
    EVENT,
    AnyEvent,
    ExpertLoad,
    HabitSpreading,
    HackFlag,
    Metrics,
    Started,
    StepStored,
    Time,
    storable,
)
from runtime.spec.base import describe
from runtime.telemetry.desired import DesiredState

# In a batch, and held beyond a gap.
MOST_EVENTS = 100_000
# Stored in one transaction. A driver or a Logger sends at most 500 at once.
EVENTS_IN_A_PART = 1000
# Of one part. The rest are only counted.
PROBLEMS_LOGGED = 20
# An event's body, and what is wrong with it.
Problems = list[tuple[Any, str]]


class _Stamp(BaseModel):
    time: Time


def ingest_events(run_id: int, attempt_number: int, events: list[Any]) -> tuple[int, DesiredState]:
    """Stores each event once, however often it is sent. Returns the highest contiguous `seq`, and what is wanted.

    A large batch is stored in parts, between which whoever waits for the run's row has a turn.
    """
    acked, desired, later = _ingest_part(run_id, attempt_number, events)
    for start in range(0, len(later), EVENTS_IN_A_PART):
        acked, desired, _ = _ingest_part(run_id, attempt_number, later[start : start + EVENTS_IN_A_PART])
    return acked, desired


@transaction.atomic
def _ingest_part(run_id: int, attempt_number: int, events: list[Any]) -> tuple[int, DesiredState, list[Any]]:
    """Does as `ingest_events` for the first events that are in order, and also returns the rest of those."""
    run = Run.objects.select_for_update().get(pk=run_id)
    status = run.status
    attempt, created = run.attempts.get_or_create(number=attempt_number)
    is_newest = not run.attempts.filter(number__gt=attempt.number).exists()
    reports = Reports(run, attempt, is_current=is_newest and (run.external or attempt.holds_machine))
    if run.external and is_newest and not attempt.outcome:
        if created and (earlier := run.attempts.exclude(pk=attempt.pk).order_by("number").last()):
            outside.start_again(run, earlier)
        outside.note_alive(run)
    attempt.last_contact = timezone.now()
    first_step = attempt.first_step
    problems: Problems = []
    ready = _next_in_order(attempt, events, problems)
    if part := ready[:EVENTS_IN_A_PART]:
        _record(reports, part, problems)
        attempt.acked += len(part)
        attempt.last_event = attempt.last_contact
    _set_aside(reports, problems)
    reports.save()
    if part and (not is_newest or first_step not in (None, attempt.first_step)):
        recompute_latest(run, run.tags.all())
    elif first_step != attempt.first_step and run.attempts.count() > 1:
        # It takes the place of what earlier attempts logged from its first step on.
        recompute_latest(run, run.tags.filter(last_step__gte=attempt.first_step))
    if events or created or run.status != status:
        run.needs_check = True
        run.save()
        announce(run.pk)
    desired = run.revision.desired
    if not (reports.is_current and (run.rollback_to is None or attempt.is_the_rollback)):
        desired = desired.model_copy(update={"state": "exit"})
    return attempt.acked, desired, ready[EVENTS_IN_A_PART:]


def _next_in_order(attempt: Attempt, events: list[Any], problems: Problems) -> list[Any]:
    """Returns the events that continue the stored ones with no gap. Those beyond a gap are held until it is filled."""
    arrived = dict[int, Any]()
    for event in events:
        seq = event.get("seq") if isinstance(event, dict) else None
        if type(seq) is not int or not 1 <= seq < 2**63:
            problems.append((event, "an event needs a 'seq', a whole number from 1."))
        elif attempt.acked < seq <= attempt.acked + MOST_EVENTS:  # One further ahead will be sent again.
            arrived.setdefault(seq, event)
    if not arrived:
        return []
    held = {event.seq: json.loads(event.body) for event in attempt.held_events.all()}
    waiting = arrived | held
    ready = list[Any]()
    while (seq := attempt.acked + len(ready) + 1) in waiting:
        ready.append(waiting.pop(seq))
    if held:
        attempt.held_events.filter(seq__lte=attempt.acked + min(len(ready), EVENTS_IN_A_PART)).delete()
    HeldEvent.objects.bulk_create(
        HeldEvent(attempt=attempt, seq=seq, body=json.dumps(event)) for seq, event in waiting.items() if seq not in held
    )
    return ready


def _record(reports: Reports, bodies: list[Any], problems: Problems) -> None:
    parsed = [found for body in bodies if (found := _parse(body, problems))]
    claimed = [time for _, time in parsed]
    times = plausibility.plausible_times(reports.attempt, claimed)
    if times != claimed:
        reports.warn_once(plausibility.WRONG_CLOCK)
    metrics = []
    # Another trainer's metrics for steps that it had gone past.
    behind = []
    for (event, _), time in zip(parsed, times, strict=True):
        if reports.run.external and isinstance(event, Metrics):
            if problem := plausibility.implausible_step(reports.attempt, event.step):
                problems.append((event.model_dump(mode="json"), problem))
                continue
            if event.step < (reports.attempt.last_step or 0):
                behind.append(event)
        reports.record(event, time)
        if reports.is_current and not reports.run.external:
            trajectories.record_event(reports.run, event)
        match event:
            case Metrics():
                metrics.append((event, time))
            case ExpertLoad():
                record_expert_load(reports.attempt, event)
            case HackFlag():
                flags.record_flag(reports.attempt, event, time, reports.is_current)
            case HabitSpreading() if reports.is_current:
                raise_alert(reports.run, Alert.Kind.HABIT, event.figures, "", event.step, reason=event.phrase)
            case StepStored() if reports.is_current:
                flags.link_flags(reports.attempt, event)
    record_metrics(reports.attempt, _within_tag_limit(reports.run, metrics, problems))
    if behind and were_logged_before(reports.attempt, behind):
        reports.warn_once(plausibility.STEPS_AGAIN)


def _parse(body: Any, problems: Problems) -> tuple[AnyEvent, datetime] | None:
    """Returns as much of an event as can be understood, with the time that it claims. The rest goes to `problems`."""
    try:
        time = datetime.fromtimestamp(_Stamp.model_validate(body).time, UTC)
        return EVENT.validate_python(body), time
    except ValidationError as error:
        if parts := plausibility.split_off_bad_values(body, error):
            good, bad = parts
            problems.append((bad, f"{describe(error)[:400]} The step's other values were kept."))
            return good, time
        problems.append((body, _newer_format(body) or describe(error)))
        return None


def _newer_format(body: dict[str, Any]) -> str | None:
    if body.get("kind") == "started" and type(found := body.get("format")) is int and found > Started(step=0).format:
        return f"this log has format {found}, and was written by a newer Rollhouse. Upgrade the server to read it all."
    return None


def _within_tag_limit(
    run: Run, logged: list[tuple[Metrics, datetime]], problems: Problems
) -> list[tuple[Metrics, datetime]]:
    """Returns the metrics without the tags that the run has no room for, whose values are added to `problems`."""
    if not logged or run.tags.count() + sum(len(event.values) for event, _ in logged) <= MOST_TAGS:
        return logged
    known = set(run.tags.values_list("name", flat=True)) - {CLOCK}
    kept = []
    for event, time in logged:
        if not known.issuperset(event.values):
            known.update([tag for tag in event.values if tag not in known][: max(MOST_TAGS - len(known), 0)])
            if beyond := {tag: value for tag, value in event.values.items() if tag not in known}:
                problem = f"a run has at most {MOST_TAGS:,} tags, so the values of {next(iter(beyond))} are left out."
                problems.append(({"kind": "metrics", "step": event.step, "values": beyond}, problem))
                event = event.model_copy(update={"values": {t: v for t, v in event.values.items() if t in known}})
        kept.append((event, time))
    return kept


def _set_aside(reports: Reports, problems: Problems) -> None:
    rows = [
        SetAsideEvent(attempt=reports.attempt, body=json.dumps(body), problem=storable(problem[:500]))
        for body, problem in problems
    ]
    SetAsideEvent.objects.bulk_create(rows, batch_size=1000)
    for row in rows[:PROBLEMS_LOGGED]:
        reports.log(timezone.now(), "warning", f"An event was set aside: {row.problem}")
    if more := len(rows[PROBLEMS_LOGGED:]):
        reports.log(timezone.now(), "warning", f"{more:,} more events were set aside.")
