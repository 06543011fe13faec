"""Reads and changes the order in which queued runs start."""

from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.background import take_turn
from apps.common.errors import Conflict
from apps.runs.models import Run, Status
from apps.runs.news import announce

TICK = timedelta(microseconds=1)


def queued_runs() -> QuerySet[Run]:
    """Returns the runs that wait to start, with the next one first."""
    return Run.objects.filter(status=Status.QUEUED, binned=None).order_by("queued", "id")


@transaction.atomic
def move_in_queue(actor: User, run: Run, position: int) -> list[Run]:
    """Gives a queued run a position, from 1, and returns the queue. A position beyond its end is the last."""
    require(actor, Role.OPERATOR)
    take_turn("run queue")  # None is started meanwhile.
    queue = list(queued_runs().select_for_update())
    if run not in queue:
        raise Conflict(f"{run} is not queued, so it has no place in the queue to change.")
    last = queue[-1].queued
    moved = queue.pop(queue.index(run))
    queue.insert(min(position - 1, len(queue)), moved)
    # No time is later than the last was, so a run that is queued afterwards still joins the back.
    for places_from_the_end, waiting in enumerate(reversed(queue)):
        waiting.queued = last - places_from_the_end * TICK
    Run.objects.bulk_update(queue, ["queued"])
    record_change(actor, f"moved to place {queue.index(moved) + 1} in the queue", run)
    announce(run.pk)
    return queue
