"""A dataset version at rest: a folder with `train.jsonl` and `held_out.jsonl`, one task a line."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import fsspec

from runtime import artifacts
from runtime.errors import InputError
from runtime.spec.sources import Columns, DataSpec
from runtime.tasks.builtin import GENERATORS
from runtime.tasks.mapping import make_tasks, read_tasks
from runtime.tasks.readers import Row, label_of
from runtime.tasks.spool import TaskSpool
from runtime.tasks.task import Task, TaskSet, held_out_mask, mark_held_out

SPLITS = ("train", "held_out")
# As objects, tasks take about five times the room of their JSON.
MOST_BYTES_IN_MEMORY = 16 * 2**20


def write_dataset(url: str, read: Callable[[], Iterable[Task]], held_out_share: float) -> tuple[int, int]:
    """Returns how many tasks are for training and how many are held out."""
    splits = _split(read(), held_out_share)
    with artifacts.writing_folder(url) as folder:
        for name, tasks in zip(SPLITS, splits, strict=True):
            with (folder / f"{name}.jsonl").open("wb") as file:
                file.writelines(tasks.lines())
    return len(splits[0]), len(splits[1])


def read_split(url: str, split: str) -> Iterator[Task]:
    with fsspec.open(f"{url}/{split}.jsonl", "rt") as lines:
        yield from (Task(**json.loads(line)) for line in lines)


def load_tasks(data: DataSpec, dataset_url: str | None = None, made: Sequence[Any] = ()) -> TaskSet:
    """`dataset_url` is where the server keeps `data.dataset`, and `made` is what `data.function` returned."""
    if data.dataset is not None:
        if dataset_url is None:
            raise InputError(
                f"The dataset '{data.dataset}' lives on a server. Start this spec with `rollhouse runs start`, "
                "or give the source a 'path' in place of 'dataset'."
            )
        return TaskSet(*(_held(_copy_of(dataset_url, split)) for split in SPLITS))
    if data.path is not None:
        tasks = read_tasks(data.path, label_of(data.path), data.columns, data.reading)
        return TaskSet(*map(_held, _split(tasks, data.held_out)))
    read = partial(_tasks_made, made, data.function, data.columns) if data.function else GENERATORS[str(data.builtin)]
    marked = list(mark_held_out(read, data.held_out))
    return TaskSet([task for task, is_out in marked if not is_out], [task for task, is_out in marked if is_out])


def _held(tasks: TaskSpool) -> Sequence[Task]:
    """In memory, if they are few."""
    return list(tasks) if tasks.file_bytes <= MOST_BYTES_IN_MEMORY else tasks


def _split(tasks: Iterable[Task], held_out_share: float) -> tuple[TaskSpool, TaskSpool]:
    fingerprints = array("q")

    def fingerprinted() -> Iterator[Task]:
        for task in tasks:
            fingerprints.append(task.fingerprint)
            yield task

    spool = TaskSpool.of(fingerprinted())
    is_held_out = held_out_mask(fingerprints, held_out_share)
    return spool.where(~is_held_out), spool.where(is_held_out)


def _copy_of(url: str, split: str) -> TaskSpool:
    with fsspec.open(f"{url}/{split}.jsonl", "rb") as lines:
        return TaskSpool(lines)


def _tasks_made(made: Sequence[Any], function: str, columns: Columns) -> Iterator[Task]:
    if odd := [row for row in made if not isinstance(row, dict)]:
        raise InputError(f"{function} must give a dict for each task, and gave {odd[0]!r:.80}.")
    return make_tasks((Row(place=f"row {number}", values=row) for number, row in enumerate(made, 1)), function, columns)
