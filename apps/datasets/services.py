"""Stores uploaded files, starts and settles their imports, and reads the tasks of dataset versions."""

import hashlib
import logging
from datetime import timedelta
from itertools import islice
from typing import IO, Any

import fsspec
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.db.models import Max
from django.db.models.functions import Greatest
from django.http import Http404
from django.utils import timezone

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.background import enqueue, take_turn
from apps.common.errors import Conflict
from apps.common.names import clean_name
from apps.datasets.models import Dataset, Upload
from rollhouse.events import storable
from runtime.errors import InputError, suggest
from runtime.media.item import Keep, keep_nothing
from runtime.media.store import MediaStore
from runtime.spec.base import validate
from runtime.spec.sources import DEFAULT_HELD_OUT, Columns, DataSpec, Reading
from runtime.storage import artifacts
from runtime.tasks.mapping import list_columns, read_tasks
from runtime.tasks.readers import check_ending
from runtime.tasks.rows import Note, Undecided
from runtime.tasks.store import open_split, read_split
from runtime.tasks.task import Task

logger = logging.getLogger(__name__)
UNUSED_UPLOAD_LIFE = timedelta(days=1)
PROVENANCE = ("route", "origin", "licence")


def receive_file(actor: User, file: UploadedFile) -> Upload:
    """Stores a file whose first rows can be read, to be previewed and then imported."""
    upload = _store_file(actor, file)
    try:
        upload.columns = columns_of(upload, {})
        upload.save()
    except Undecided:
        pass  # Its preview says what must be chosen.
    except InputError:
        _discard(upload)
        raise
    return upload


def columns_of(upload: Upload, reading: dict[str, Any]) -> list[str]:
    """Returns the names of an upload's columns, when it is read with these options."""
    return list_columns(upload.url, upload.file_name, reading=validate(Reading, reading))


def preview(
    upload: Upload,
    columns: dict[str, Any],
    limit: int = 5,
    reading: dict[str, Any] | None = None,
    note: Note = logger.debug,
    keep: Keep = keep_nothing,
) -> list[Task]:
    """Returns the first tasks that these columns would make of an upload.

    `note` is given the reader's remarks, and `keep` the tasks' images and audio.
    """
    choices = validate(Columns, columns), validate(Reading, reading or {})
    return list(islice(read_tasks(upload.url, upload.file_name, *choices, note, keep=keep), limit))


@transaction.atomic
def create_dataset(
    actor: User,
    name: str,
    origin: Upload | UploadedFile,
    columns: dict[str, Any],
    held_out: float = DEFAULT_HELD_OUT,
    reading: dict[str, Any] | None = None,
) -> Dataset:
    """Starts an import. Under a name that exists, it becomes the next version."""
    require(actor, Role.OPERATOR)
    name = clean_name(name, "dataset")
    columns = validate(Columns, columns).model_dump()
    reading = validate(Reading, reading or {}).model_dump(exclude_none=True)
    if not 0 <= held_out < 1:
        raise InputError(f"The held-out share must be at least 0 and below 1, got {held_out:g}.")
    upload = origin if isinstance(origin, Upload) else _store_file(actor, origin)
    dataset = Dataset.objects.create(
        name=name, owner=actor, upload=upload, columns=columns, reading=reading, held_out=held_out
    )
    record_change(actor, "imported the dataset", dataset)
    enqueue("reconcile")  # The scheduler gives it a job.
    return dataset


@transaction.atomic
def create_from_job(
    owner: User, name: str, job_id: int, note: str, held_out: float, recommended: dict[str, Any]
) -> Dataset:
    """Starts the import of the `tasks.jsonl` and the `files` that a job has left in its folder.

    `recommended` has the settings of a source that trains on them. The caller has checked the owner's role.
    """
    dataset = Dataset.objects.create(
        name=name, owner=owner, job=job_id, note=note, columns={}, held_out=held_out, recommended=recommended
    )
    record_change(owner, "made the dataset", dataset)
    enqueue("reconcile")  # The scheduler gives it a job.
    return dataset


@transaction.atomic
def publish(dataset: Dataset) -> None:
    """Makes a dataset whose files are written the next version of its name."""
    take_turn(f"versions of {dataset.name}")
    highest = Max(Greatest("version", "last_deleted_version"))
    newest = Dataset.objects.filter(name=dataset.name).aggregate(newest=highest)["newest"]
    dataset.version = newest + 1
    dataset.status = Dataset.Status.READY
    dataset.save()


def fail_import(dataset: Dataset, error: str) -> None:
    """Records why a dataset could not be written, and removes what there is of it."""
    artifacts.remove(dataset.url)
    dataset.status = Dataset.Status.FAILED
    dataset.error = storable(error)
    dataset.save()


def first_tasks(dataset: Dataset, split: str, limit: int) -> list[Task]:
    """Returns the first `limit` tasks of a split, or none if the dataset is not ready."""
    return list(islice(read_split(dataset.url, split), limit)) if dataset.status == Dataset.Status.READY else []


def provenance_of(task: Task) -> dict[str, Any]:
    """Returns the columns in which a task that a job has made records how, or nothing for any other task."""
    # All three, since a column of an upload may have one of these names and hold anything, even the answer.
    return {name: task.extra[name] for name in PROVENANCE} if all(name in task.extra for name in PROVENANCE) else {}


def open_tasks(actor: User, dataset: Dataset, split: str) -> IO[bytes]:
    """Opens every task of a split, with all its columns, as JSON lines."""
    _check_may_download(actor, dataset)
    return open_split(dataset.url, split)


def all_media(actor: User, dataset: Dataset) -> MediaStore:
    """Returns the images and audio of every task, to be downloaded."""
    _check_may_download(actor, dataset)
    return dataset.media


def open_files(actor: User, dataset: Dataset) -> IO[bytes]:
    """Opens the tar file of the files that the tasks name. Raises Http404 if the dataset carries none."""
    _check_may_download(actor, dataset)
    if dataset.files_size is None:
        raise Http404(f"{dataset} carries no files.")
    return fsspec.open(dataset.files.url, "rb").open()


def _check_may_download(actor: User, dataset: Dataset) -> None:
    require(actor, Role.OPERATOR)
    if dataset.status != Dataset.Status.READY:
        raise Conflict(f"This dataset is not ready: its status is '{dataset.status}'.")


def find_version(name: str, version: int | None) -> Dataset:
    """Returns a ready version of the named dataset, or with no `version` the newest. Raises InputError if none fits."""
    ready = Dataset.objects.filter(status=Dataset.Status.READY, binned=None)
    versions = {
        dataset.version: dataset for dataset in ready.filter(name=clean_name(name, "dataset")).order_by("version")
    }
    if not versions:
        names = ready.order_by("name").values_list("name", flat=True).distinct()
        raise InputError(f"No dataset named '{name}' is ready. {suggest(name, names)}")
    if version is not None and version not in versions:
        raise InputError(f"'{name}' has no version {version}. Choose from: {', '.join(map(str, versions))}.")
    return versions[version] if version else list(versions.values())[-1]


def recommended_for(data: DataSpec) -> dict[str, Any]:
    """Returns the settings that the dataset of a source recommends. Raises InputError if there is no such dataset."""
    return find_version(data.dataset, data.version).recommended if data.dataset else {}


def discard_unused_uploads() -> None:
    """Deletes the uploads that nothing has come to use within a day."""
    for upload in Upload.objects.filter(datasets=None, created__lt=timezone.now() - UNUSED_UPLOAD_LIFE):
        _discard(upload)


@transaction.atomic
def _store_file(actor: User, file: UploadedFile) -> Upload:
    require(actor, Role.OPERATOR)
    file_name = str(file.name)
    check_ending(file_name)
    upload = Upload.objects.create(owner=actor, file_name=file_name, size=file.size or 0)
    digest = hashlib.sha256()
    with artifacts.writing_folder(upload.folder_url) as folder, (folder / "original").open("wb") as stored:
        for chunk in file.chunks():
            stored.write(chunk)
            digest.update(chunk)
    upload.sha256 = digest.hexdigest()
    upload.save()
    return upload


def _discard(upload: Upload) -> None:
    url = upload.folder_url
    upload.delete()
    artifacts.remove(url)
