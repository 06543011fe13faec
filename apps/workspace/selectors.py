"""Reads what is in the bin, and what takes the disk, on behalf of a user."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.datasets.models import Dataset
from apps.jobs.selectors import of_nothing_binned
from apps.runs.models import Job, Run
from apps.workspace.disk import Size, Survey, size_of, survey
from apps.workspace.items import KINDS, Item, folders_of
from apps.workspace.models import Leftover
from apps.workspace.needs import Needs
from apps.workspace.purging import objection_to
from runtime.storage import artifacts

LARGEST_LISTED = 50
# A kind of item, and an id.
Key = tuple[str, int]


@dataclass(frozen=True)
class Measured:
    """An item, with the size of its files and of its jobs' files."""

    item: Item
    size: Size


@dataclass(frozen=True)
class BinEntry(Measured):
    """An item in the bin, with whatever keeps the user from deleting it for good."""

    objection: str | None


@dataclass(frozen=True)
class Storage:
    """What takes the disk. Sizes are in bytes."""

    measured: datetime
    # The largest first.
    parts: dict[str, int]
    largest: list[Measured]
    # What emptying the bin would free.
    in_bin: int
    # On the store's disk. A bucket has no limit.
    free: int | None
    # The files that could not be removed after their owners were deleted for good.
    stuck: list[Leftover]


def items_in_bin(user: User) -> list[Item]:
    """Returns what is in the bin, the last deleted first. A job whose run or dataset is there too goes with that."""
    require(user, Role.OPERATOR)
    kinds: list[QuerySet[Item]] = [
        Run.objects.defer("spec"),
        of_nothing_binned(Job.objects.defer("result")),
        Dataset.objects.all(),
    ]
    items = [item for rows in kinds for item in rows.exclude(binned=None).select_related("owner", "binned_by")]
    return sorted(items, key=lambda item: item.binned or item.created, reverse=True)


def bin_entries(user: User, items: Iterable[Item]) -> list[BinEntry]:
    """Measures these items of the bin, and finds out whether the user can delete each for good."""
    needs = Needs()
    with artifacts.explaining("read", settings.ARTIFACTS_URL):
        return [BinEntry(item, _size_of(item), objection_to(user, item, needs)) for item in items]


def storage(user: User) -> Storage:
    """Returns what takes the disk. The size of a run or a dataset includes those of its jobs."""
    require(user, Role.OPERATOR)
    found = survey()
    sizes = _sizes_by_item(found)
    binned = {(kind, pk) for kind, model in KINDS.items() for pk in _ids(model.objects.exclude(binned=None))}
    # The jobs of a run or a dataset that is in the bin are hidden with it, and counted in its size.
    hidden = {("job", pk) for pk in _ids(Job.objects.exclude(pk__in=of_nothing_binned(Job.objects.all())))}
    shown = sizes.keys() - binned - hidden
    keys = sorted(shown, key=lambda key: (sizes[key].total, key), reverse=True)[:LARGEST_LISTED]
    items = {
        (kind, item.pk): item
        for kind, model in KINDS.items()
        for item in model.objects.filter(pk__in=[pk for of, pk in keys if of == kind]).select_related("owner")
    }
    return Storage(
        measured=found.measured,
        parts=dict(found.parts.most_common()),
        largest=[Measured(items[key], sizes[key]) for key in keys if key in items and sizes[key].total],
        in_bin=sum(sizes[key].freed for key in binned - hidden),
        free=artifacts.free_bytes(settings.ARTIFACTS_URL),
        stuck=list(Leftover.objects.exclude(problem="").order_by("id")),
    )


def _size_of(item: Item) -> Size:
    return sum((size_of(folder.url) for folder in folders_of(item)), Size())


def _ids(items: QuerySet[Item]) -> list[int]:
    return list(items.values_list("pk", flat=True))


def _sizes_by_item(found: Survey) -> dict[Key, Size]:
    sizes: dict[Key, Size] = defaultdict(Size)
    for run_id in _ids(Run.objects.all()):
        sizes["run", run_id] += found.folders[f"runs/{run_id}"]
    versions_by_upload = defaultdict(list)
    for dataset_id, upload_id in Dataset.objects.values_list("pk", "upload"):
        sizes["dataset", dataset_id] += found.folders[f"datasets/{dataset_id}"]
        sizes["dataset", dataset_id] += found.folders[Dataset(pk=dataset_id).files.path_in_home]
        if upload_id:
            versions_by_upload[upload_id].append(dataset_id)
    for upload_id, versions in versions_by_upload.items():
        upload = found.folders[f"uploads/{upload_id}"]
        for dataset_id in versions:
            sizes["dataset", dataset_id] += upload if len(versions) == 1 else Size(upload.total, freed=0)
    for job_id, run_id, dataset_id in Job.objects.values_list("pk", "run", "input__dataset"):
        size = sizes["job", job_id] = found.folders[f"jobs/{job_id}"]
        if run_id or dataset_id:
            sizes[("run", run_id) if run_id else ("dataset", dataset_id)] += size
    return sizes
