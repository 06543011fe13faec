"""Records what a cluster's own scheduler does to an attempt: it makes it wait, and it takes its nodes back."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from django.db import transaction
from django.utils import timezone

from apps.runs.models import Attempt, LogLine, Revision, Run
from apps.runs.news import announce
from apps.runs.services.attempts import close_attempt
from rollhouse.events import Outcome, Phase, storable

ADVICE = {
    "time": "The run saved no new step in it. An admin can raise the cluster's time limit, or its time to save.",
    "cancelled": "The run saved no new step in it. To end a run, stop it here.",
}


@dataclass(frozen=True)
class Wait:
    """Why an attempt that is alive is silent."""

    phase: str
    reason: str
    # When the cluster expects it to start.
    until: datetime | None = None

    @property
    def detail(self) -> str:
        estimate = f". It may start by {self.until:%d %b %H:%M} UTC" if self.until else ""
        return storable(self.reason + estimate)


@dataclass(frozen=True)
class Cutoff:
    """Why a cluster took an attempt's nodes back."""

    reason: str
    cause: Literal["time", "preempted", "cancelled"]


def is_still_wanted(attempt: Attempt) -> bool:
    """Says whether an attempt would train if it started now."""
    run = attempt.run
    return run.revision.state == Revision.State.RUNNING and (run.rollback_to is None or attempt.is_the_rollback)


@transaction.atomic
def report_wait(attempt: Attempt, wait: Wait) -> None:
    """Shows why an attempt waits, and keeps its silence from being taken for a hang."""
    run = Run.objects.select_for_update().get(pk=attempt.run_id)
    now = timezone.now()
    # Conditional, because its driver may have begun to report at this very moment.
    if not Attempt.objects.filter(pk=attempt.pk, acked=attempt.acked).update(last_contact=now, last_event=now):
        return
    shown = run.phase if run.phase and run.phase["name"] == wait.phase else None
    if shown and shown["detail"] == wait.detail:
        return
    # The estimate changes often, and is not worth a line each time.
    if not (shown and shown["detail"].partition(". It may start")[0] == wait.reason):
        LogLine.objects.create(run=run, time=now, level="info", text=storable(f"{wait.phase}: {wait.reason}."))
    times = {"time": now.timestamp(), "since": shown["since"] if shown else now.timestamp()}
    run.phase = Phase(name=wait.phase, detail=wait.detail).model_dump(exclude={"kind"}) | times
    run.save(update_fields=["phase"])
    announce(run.pk)


@transaction.atomic
def close_cut_off_attempt(attempt: Attempt, cutoff: Cutoff) -> None:
    """Closes an attempt that lost its nodes, so that its run goes on in another.

    That spends no restart after a pre-emption, or if a new step was saved. Otherwise it does, because a run that never
    gets as far as a checkpoint would use allocations for ever.
    """
    run = Run.objects.select_for_update().get(pk=attempt.run_id)
    attempt.refresh_from_db()
    if attempt.outcome in ("", Outcome.INTERRUPTED) or attempt.is_transient:
        has_saved = attempt.first_step is not None and run.checkpoints.filter(step__gte=attempt.first_step).exists()
        if has_saved or cutoff.cause == "preempted":
            attempt.outcome, attempt.reason, attempt.is_transient = Outcome.INTERRUPTED, cutoff.reason, False
        else:
            reason = f"{cutoff.reason} {ADVICE[cutoff.cause]}"
            attempt.outcome, attempt.reason, attempt.is_transient = Outcome.FAILED, reason, True
        attempt.save()
        LogLine.objects.create(run=run, time=timezone.now(), level="notice", text=attempt.reason)
    close_attempt(attempt, Outcome.INTERRUPTED)
