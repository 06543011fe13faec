import json
from datetime import UTC, datetime
from typing import Any

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, ValidationError

from apps.ingest.models import HeldEvent, SetAsideEvent
from apps.metrics.services.recording import record_expert_load, record_metrics
from apps.runs.models import OVER, Revision, Run, Status
from apps.runs.news import announce
from apps.runs.services.reports import Reports
from apps.trajectories import flags
from apps.trajectories import services as trajectories
from runtime.spec.base import describe
from runtime.telemetry.desired import DesiredState
from runtime.telemetry.events import EVENT, ExpertLoad, HackFlag, Metrics, StepStored, Time, storable


class _Stamp(BaseModel):
    time: Time


@transaction.atomic
def ingest_events(run_id: int, attempt_number: int, events: list[Any]) -> tuple[int, DesiredState]:
    """Stores each event once, however often it is sent. Returns the highest contiguous `seq`, and what is wanted."""
    run = Run.objects.select_for_update().get(pk=run_id)
    attempt, created = run.attempts.get_or_create(number=attempt_number)
    is_newest = not run.attempts.filter(number__gt=attempt.number).exists()
    reports = Reports(run, attempt, is_current=is_newest and (run.external or attempt.holds_machine))
    if created and reports.is_current and run.status not in OVER and run.revision.state == Revision.State.RUNNING:
        run.status, run.reason = Status.RUNNING, ""  # Another trainer has started again after a failure.
    attempt.last_contact = timezone.now()
    if ready := _next_in_order(reports, events):
        _record(reports, ready)
        attempt.acked, attempt.last_event = attempt.acked + len(ready), attempt.last_contact
    attempt.save()
    if events or created:
        run.save()
        announce(run.pk)
    desired = run.revision.desired
    is_wanted = reports.is_current and (run.rollback_to is None or attempt.is_the_rollback)
    return attempt.acked, desired if is_wanted else desired.model_copy(update={"state": "exit"})


def _next_in_order(reports: Reports, events: list[Any]) -> list[Any]:
    """The events that continue the stored ones with no gap. Those beyond a gap are held until it is filled."""
    attempt, arrived = reports.attempt, dict[int, Any]()
    for event in events:
        seq = event.get("seq") if isinstance(event, dict) else None
        if type(seq) is not int or not 1 <= seq < 2**63:
            _set_aside(reports, event, "an event needs a 'seq', a whole number from 1.")
        elif seq > attempt.acked:
            arrived.setdefault(seq, event)
    if not arrived:
        return []
    held = {event.seq: json.loads(event.body) for event in attempt.held_events.all()}
    waiting, ready = arrived | held, list[Any]()
    while (seq := attempt.acked + len(ready) + 1) in waiting:
        ready.append(waiting.pop(seq))
    if held:
        attempt.held_events.filter(seq__lt=seq).delete()
    HeldEvent.objects.bulk_create(
        HeldEvent(attempt=attempt, seq=seq, body=json.dumps(event)) for seq, event in waiting.items() if seq not in held
    )
    return ready


def _record(reports: Reports, bodies: list[Any]) -> None:
    metrics = []
    for body in bodies:
        try:
            event, time = EVENT.validate_python(body), datetime.fromtimestamp(_Stamp.model_validate(body).time, UTC)
        except ValidationError as error:
            _set_aside(reports, body, describe(error))
            continue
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
            case StepStored() if reports.is_current:
                flags.link_flags(reports.attempt, event)
    record_metrics(reports.attempt, metrics)


def _set_aside(reports: Reports, body: Any, problem: str) -> None:
    problem = storable(problem[:500])
    SetAsideEvent.objects.create(attempt=reports.attempt, body=json.dumps(body), problem=problem)
    reports.log(timezone.now(), "warning", f"An event was set aside: {problem}")
