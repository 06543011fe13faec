"""Makes a dataset version from another, with tasks left out or with other rubrics. Every task stays in its split."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from django.db import transaction
from pydantic import TypeAdapter, ValidationError

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.background import enqueue
from apps.common.errors import Conflict
from apps.datasets.models import Dataset
from runtime.errors import InputError
from runtime.rules.rubrics import COLUMN, Rubrics
from runtime.spec.base import describe
from runtime.tasks.store import SPLITS, read_split
from runtime.tasks.task import Task

RUBRICS_BY_TASK = TypeAdapter(dict[str, Rubrics | None])


def all_tasks(dataset: Dataset) -> Iterator[Task]:
    """Returns an iterator over the tasks of every split. Raises Conflict if the dataset is not ready."""
    if dataset.status != Dataset.Status.READY:
        raise Conflict(f"{dataset} is not ready.")
    return (task for split in SPLITS for task in read_split(dataset.url, split))


def with_rubrics(dataset: Dataset) -> Iterator[Task]:
    """Returns an iterator over the dataset's tasks that have rubrics."""
    return (task for task in all_tasks(dataset) if task.columns.get(COLUMN))


def edit_rubrics(actor: User, dataset: Dataset, rubrics: Mapping[str, Any]) -> Dataset:
    """Queues a version with new rubrics, which are given by task id. None removes a task's rubrics."""
    require(actor, Role.OPERATOR)
    try:
        checked = RUBRICS_BY_TASK.dump_python(RUBRICS_BY_TASK.validate_python(rubrics))
    except ValidationError as error:
        raise InputError(describe(error)) from None
    if not checked:
        raise InputError("No rubric was changed.")
    _check_has(dataset, checked)
    return derive(actor, dataset, f"Edited the rubrics of {count_tasks(len(checked))}", rubrics=checked)


def exclude_tasks(actor: User, dataset: Dataset, tasks: Collection[str], reason: str) -> Dataset:
    """Queues a version without the tasks that have these ids. `reason` ends that version's note."""
    require(actor, Role.OPERATOR)
    if not tasks:
        raise InputError("Choose the tasks to leave out.")
    _check_has(dataset, tasks)
    return derive(actor, dataset, f"Left out {count_tasks(len(tasks))} {reason}", excluded=sorted(tasks))


@transaction.atomic
def derive(
    owner: User,
    parent: Dataset,
    note: str,
    job: int | None = None,
    recommended: dict[str, Any] | None = None,
    **edits: Any,
) -> Dataset:
    """Queues the import of a version that is `parent` with these edits. The caller has checked the owner's role.

    `job` is the one that cleaned its tasks. With no `recommended` settings, it gets those of its parent.
    """
    same = {key: getattr(parent, key) for key in ("name", "upload", "columns", "reading", "held_out")}
    dataset = Dataset.objects.create(
        **same, owner=owner, parent=parent, note=note, edits=json.dumps(edits), job=job, recommended=recommended or {}
    )
    record_change(owner, "edited the dataset", dataset)
    enqueue("reconcile")  # The scheduler gives it a job.
    return dataset


def newest_edit_of(dataset: Dataset, passing_over_cleaned: bool = False) -> Dataset:
    """Returns the last ready version in the chain of edits made from this one, or this one if there is none.

    Versions in the bin are passed over, so an edit that was made after one went there comes first. A clean-up passes
    over the versions of earlier ones too, or it could not bring back a task that they had left out.
    """
    newest = dataset
    ready = Dataset.objects.filter(status=Dataset.Status.READY).order_by("id")
    ready = ready.filter(job=None) if passing_over_cleaned else ready
    while child := ready.filter(parent=dataset).last():
        dataset = child
        newest = newest if child.binned else child
    return newest


def base_for_edit(dataset: Dataset) -> Dataset:
    """Returns the version that keeps all the edits made from this one. Raises Conflict while one is being imported."""
    newest = newest_edit_of(dataset)
    if pending := newest.children.filter(status=Dataset.Status.IMPORTING).first():
        raise Conflict(f"An edit by {pending.owner} is still being imported. Save again in a moment.")
    return newest


def count_tasks(count: int) -> str:
    """Returns a number of tasks as text, such as "1 task" or "1,200 tasks"."""
    return f"{count:,} task{'s' * (count != 1)}"


def _check_has(dataset: Dataset, tasks: Collection[str]) -> None:
    if unknown := set(tasks).difference(task.id for task in all_tasks(dataset)):
        raise InputError(f"{dataset} has no task {min(unknown)!r:.80}.")
