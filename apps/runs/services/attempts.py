"""The scheduler's side of a run: giving it the machine, and settling its status when its processes are gone."""

from collections.abc import Collection
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from apps.accounts.services import new_secret
from apps.common.background import take_turn
from apps.runs.models import Attempt, LogLine, Revision, Run, Status
from apps.runs.news import announce, run_settled
from apps.runs.services.queue import queued_runs
from apps.runs.services.steering import add_revision
from rollhouse.events import Outcome, storable
from runtime.storage.resuming import Start

TOKEN_PREFIX = "rha"


@transaction.atomic
def claim_next_run(avoiding: Collection[int] = ()) -> tuple[Attempt, str] | None:
    """Opens an attempt for the first run in the queue that has somewhere to go. Also returns its token.

    A cluster takes any number, and they wait there for devices; unless its id is among `avoiding`.
    """
    take_turn("run queue")
    due = queued_runs().exclude(restart_at__gt=timezone.now()).exclude(cluster__in=avoiding)
    if Attempt.objects.filter(holds_machine=True, run__cluster=None).count() >= settings.MAX_LIVE_RUNS:
        due = due.exclude(cluster=None)
    for run_id in due.values_list("pk", flat=True):
        # Conditional, because a user may pause, stop or move it at this very moment.
        # One that was archived is listed again, so that none uses a machine unseen.
        if due.filter(pk=run_id).update(status=Status.STARTING, reason="", phase=None, archived=None):
            token, digest = new_secret(TOKEN_PREFIX)
            number = Attempt.objects.filter(run_id=run_id).count() + 1
            announce(run_id)
            run = Run.objects.get(pk=run_id)
            attempt = run.attempts.create(
                number=number, token_digest=digest, holds_machine=True, rollback_to=run.rollback_to
            )
            return attempt, token
    return None


def start_of(attempt: Attempt) -> Start:
    """Returns what an attempt must find in the store, going by the checkpoints that the database lists."""
    run = attempt.run
    newest = run.checkpoints.aggregate(newest=Max("step"))["newest"]
    is_new = newest is None and not run.attempts.exclude(ready_time=None).exists()
    return Start(must_find=newest, from_step=attempt.rollback_to, is_new=is_new)


@transaction.atomic
def close_attempt(attempt: Attempt, outcome: Outcome, reason: str = "", is_transient: bool = False) -> None:
    """Frees the machine of an attempt whose processes are gone, and settles its run's status.

    `outcome`, `reason` and `is_transient` count only if the driver did not report its own.
    """
    run = Run.objects.select_for_update().get(pk=attempt.run_id)
    attempt.refresh_from_db()
    if not attempt.holds_machine:
        return
    if not attempt.outcome:
        attempt.outcome, attempt.reason, attempt.is_transient = outcome, storable(reason), is_transient
        if reason:
            LogLine.objects.create(run=run, time=timezone.now(), level="error", text=attempt.reason)
    attempt.holds_machine, attempt.closed = False, timezone.now()
    attempt.save()
    settle(run, attempt)
    run.save()
    announce(run.pk)


def settle(run: Run, attempt: Attempt) -> None:
    """Sets the status that follows from how `attempt` ended and from what is wanted now."""
    wanted = run.revision
    run.phase, run.reason = None, attempt.reason
    attempt.run = run
    if run.rollback_to is not None and not attempt.is_the_rollback and wanted.state == Revision.State.RUNNING:
        run.status, run.reason = Status.QUEUED, ""  # However the attempt ended, its work is to be done again.
    elif attempt.outcome == Outcome.FINISHED:
        run.status = Status.FINISHED
    elif wanted.state == Revision.State.STOPPED or attempt.outcome == Outcome.STOPPED:
        run.status = Status.STOPPED
    elif attempt.outcome == Outcome.FAILED and (run.external or not attempt.is_transient):
        run.status = Status.FAILED
    elif wanted.state == Revision.State.PAUSED:
        run.status = Status.PAUSED
    elif attempt.outcome == Outcome.FAILED:
        _restart(run, attempt)
    elif run.external or (attempt.outcome == Outcome.PAUSED and attempt.reason):
        # Only a driver that paused by itself gives a reason.
        run.status = Status.PAUSED
        add_revision(run, None, Revision.State.PAUSED, wanted.controls, attempt.reason)
    else:
        # Interrupted, or resumed while it was pausing. It keeps its place in the queue.
        run.status = Status.QUEUED
    run.needs_check = True
    run_settled.send(Run, run=run, was_asked_for=wanted.state != Revision.State.RUNNING)


def _restart(run: Run, attempt: Attempt) -> None:
    """Queues a failed run to start again after a wait, or fails it if it has used up its restarts.

    It keeps its place in the queue, but others may start while it waits.
    """
    recovery = run.recovery
    now = timezone.now()
    run.restarts += 1
    verdict = recovery.announce(run.restarts)
    if run.restarts > recovery.restarts:
        run.status = Status.FAILED
        verdict = f"{verdict} Resume the run to go on from its last checkpoint.".strip()
    else:
        run.status = Status.QUEUED
        run.restart_at = now + timedelta(seconds=recovery.wait_before(run.restarts))
    cause, _, details = attempt.reason.partition("\n")
    run.reason = f"{cause} {verdict}\n{details}".strip()
    LogLine.objects.create(run=run, time=now, level="warning", text=verdict)
