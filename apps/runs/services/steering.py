"""Changes to a run's desired state. Each makes a revision; a live driver learns of it in the reply to its next post."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.background import enqueue
from apps.errors import Conflict
from apps.runs.models import LIVE, OVER, Revision, Run, Status
from apps.runs.news import announce
from runtime.errors import InputError, suggest
from runtime.spec.base import validate
from runtime.telemetry.desired import Controls


@transaction.atomic
def pause_run(actor: User, run: Run, reason: str = "") -> Run:
    """A live run stays `running` until it has checkpointed and freed the machine."""
    run = _lock(actor, run)
    if run.status in (*OVER, Status.STOPPING, Status.FAILED):
        raise Conflict(f"{run} is {run.status}, so it cannot be paused.")
    if not _has_driver(run):
        run.status = Status.PAUSED
    return _want(actor, run, Revision.State.PAUSED, reason)


@transaction.atomic
def resume_run(actor: User, run: Run, reason: str = "") -> Run:
    run = _lock(actor, run)
    if run.status in (*OVER, Status.STOPPING):
        raise Conflict(f"{run} is {run.status}, so it cannot be resumed. Fork one of its checkpoints to go on.")
    if run.status in (Status.PAUSED, Status.FAILED):
        run.status = Status.RUNNING if run.external else Status.QUEUED
        run.reason, run.queued = "", timezone.now()
    return _want(actor, run, Revision.State.RUNNING, reason)


@transaction.atomic
def stop_run(actor: User, run: Run, reason: str = "") -> Run:
    run = _lock(actor, run)
    if run.status == Status.FINISHED:
        raise Conflict(f"{run} has finished, so there is nothing to stop.")
    run.status = Status.STOPPING if _has_driver(run) else Status.STOPPED
    return _want(actor, run, Revision.State.STOPPED, reason)


@transaction.atomic
def change_controls(
    actor: User, run: Run, changes: Mapping[str, Any], reason: str = "", revision: int | None = None
) -> Revision:
    """`revision` is the one that the caller last saw. Blocks such as `clip` may be given in part."""
    run = _lock(actor, run)
    current = run.revision
    if current.controls is None or run.status in (*OVER, Status.STOPPING):
        raise Conflict(f"{run} is {'external' if run.external else run.status}, so it has nothing to steer.")
    if revision is not None and revision != current.number:
        raise Conflict(f"{run} is now at revision {current.number}, not {revision}. Look at it again, then retry.")
    merged = {
        key: {**old, **new} if isinstance(old := current.controls.get(key), dict) and isinstance(new, dict) else new
        for key, new in changes.items()
    }
    controls = validate(Controls, current.controls | merged)
    sources = current.controls["source_weights"]
    for name in controls.source_weights.keys() - sources.keys():
        raise InputError(f"{run} has no source named '{name}'. {suggest(name, sources)}")
    record_change(actor, f"changed {', '.join(changes)} of", run)
    return add_revision(run, actor, current.state, controls.model_dump(), reason)


def add_revision(run: Run, author: User | None, state: str, controls: Any, reason: str) -> Revision:
    """The caller holds the run's row lock."""
    announce(run.pk)
    return Revision.objects.create(
        run=run, number=run.revision.number + 1, state=state, controls=controls, author=author, reason=reason
    )


def _lock(actor: User, run: Run) -> Run:
    require(actor, Role.OPERATOR)
    return Run.objects.select_for_update().get(pk=run.pk)


def _has_driver(run: Run) -> bool:
    return run.status in LIVE and not run.external


def _want(actor: User, run: Run, state: Revision.State, reason: str) -> Run:
    """Asking twice changes nothing."""
    if (current := run.revision).state != state:
        add_revision(run, actor, state, current.controls, reason)
        record_change(actor, f"set to {state}", run)
    run.save()
    announce(run.pk)
    enqueue("reconcile")
    return run
