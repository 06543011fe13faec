"""Archives runs, jobs and datasets, puts them in the bin, and brings them back. None of it removes anything.

Each function does nothing to an item that is already as asked.
"""

from typing import Any, TypeVar

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.errors import Conflict
from apps.common.removable import InBin
from apps.datasets.models import Dataset
from apps.jobs.services import announce_job, cancel_job
from apps.runs.models import LIVE, Job, Run, Status
from apps.runs.news import announce
from apps.runs.services.steering import pause_run
from apps.workspace.items import Item, jobs_of

T = TypeVar("T", bound=Item)


@transaction.atomic
def archive(actor: User, item: Item) -> None:
    """Leaves an item out of lists and pickers. Its page, its links and all that uses it go on working."""
    item = lock(actor, item)
    if item.binned:
        raise InBin(item)
    if isinstance(item, Run) and not item.external and item.status in (*LIVE, Status.QUEUED):
        raise Conflict(f"{item} is {item.status}, and would use the machine unseen. Pause or stop it first.")
    if isinstance(item, Job) and item.status in Job.UNDER_WAY:
        raise Conflict(f"{item} is {item.status}. Cancel it first, or let it end.")
    if item.archived is None:
        _change(actor, "archived", item, archived=timezone.now())


@transaction.atomic
def unarchive(actor: User, item: Item) -> None:
    """Puts an archived item back in the lists."""
    item = lock(actor, item)
    if item.binned:
        raise InBin(item)
    if item.archived:
        _change(actor, "unarchived", item, archived=None)


@transaction.atomic
def put_in_bin(actor: User, item: Item) -> None:
    """Hides an item everywhere, with its jobs and links. A run that is training is paused, and jobs are cancelled."""
    require(actor, Role.OPERATOR)
    if isinstance(item, Dataset):
        _check_unused(item)
    # Before the run's row is locked: a job that reports locks its own row first, and then its run's.
    for job in jobs_of(item).filter(status__in=Job.UNDER_WAY):
        cancel_job(actor, job)
    item = lock(actor, item)
    if item.binned:
        return
    if isinstance(item, Run) and not item.external and item.status in (Status.QUEUED, Status.STARTING, Status.RUNNING):
        pause_run(actor, item, "It was put in the bin.")
    _change(actor, "binned", item, binned=timezone.now(), binned_by=actor)


@transaction.atomic
def restore(actor: User, item: Item) -> None:
    """Takes an item out of the bin. A run brings back the datasets that it reads."""
    item = lock(actor, item)
    if isinstance(item, Job) and (whole := _binned_with(item)):
        raise Conflict(f"Job {item.pk} belongs to {whole}, which is in the bin. Restore that first.")
    if item.binned:
        _change(actor, "restored", item, binned=None, binned_by=None)
    if isinstance(item, Run):
        for dataset in Dataset.objects.filter(uses__run=item).exclude(binned=None):
            restore(actor, dataset)


def lock(actor: User, item: T) -> T:
    """Checks that the actor is an operator, and returns the item as it is now, with its row locked."""
    require(actor, Role.OPERATOR)
    rows: Any = type(item).objects
    return rows.select_for_update().get(pk=item.pk)


def tell_pages(item: Item) -> None:
    """Tells open pages that an item has changed. A run's public links forget the answers that they have cached."""
    if isinstance(item, Run):
        item.shares.update(updated=timezone.now())
        # The other runs of a link change their places in it.
        announce(item.pk, *Run.objects.filter(shares__runs=item).values_list("pk", flat=True))
    elif isinstance(item, Job):
        announce_job(item)


def _change(actor: User, verb: str, item: Item, **fields: Any) -> None:
    type(item).objects.filter(pk=item.pk).update(**fields)
    # A dataset's name alone could be that of a harness or a rule.
    record_change(actor, f"{verb} the dataset" if isinstance(item, Dataset) else verb, item)
    tell_pages(item)


def _check_unused(dataset: Dataset) -> None:
    if dataset.status == Dataset.Status.IMPORTING or dataset.children.filter(status=Dataset.Status.IMPORTING).exists():
        raise Conflict(f"{dataset} is being imported or edited. Wait for that to end.")
    readers = Run.objects.filter(dataset_uses__dataset=dataset, binned=None).distinct().order_by("id")
    if first := readers.first():
        others = f" and {more} more" if (more := readers.count() - 1) else ""
        raise Conflict(
            f"{dataset} is used by {first}{others}. A run needs its tasks to go on, be forked or be evaluated. "
            "Archive the dataset instead, or delete its runs first."
        )


def _binned_with(job: Job) -> Run | Dataset | None:
    """Returns the job's run or dataset, if that is in the bin."""
    whole = job.run or Dataset.objects.filter(pk=job.input.get("dataset", 0)).first()
    return whole if whole and whole.binned else None
