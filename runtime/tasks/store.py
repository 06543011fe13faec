"""A dataset version at rest: a folder with `train.jsonl` and `held_out.jsonl`, one task a line."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import fsspec

from runtime import artifacts
from runtime.errors import InputError
from runtime.spec.sources import Columns, DataSpec
from runtime.tasks.builtin import GENERATORS
from runtime.tasks.mapping import make_tasks, read_tasks
from runtime.tasks.readers import Row
from runtime.tasks.task import Task, TaskSet, mark_held_out


def write_dataset(url: str, read: Callable[[], Iterable[Task]], held_out_share: float) -> tuple[int, int]:
    """Returns how many tasks are for training and how many are held out."""
    counts = [0, 0]
    with (
        artifacts.writing_folder(url) as folder,
        (folder / "train.jsonl").open("w") as train,
        (folder / "held_out.jsonl").open("w") as held_out,
    ):
        for task, is_held_out in mark_held_out(read, held_out_share):
            print(task.to_json(), file=held_out if is_held_out else train)
            counts[is_held_out] += 1
    return counts[0], counts[1]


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
        return TaskSet(list(read_split(dataset_url, "train")), list(read_split(dataset_url, "held_out")))
    read: Callable[[], Iterable[Task]]
    if data.path is not None:
        read = partial(read_tasks, data.path, PurePosixPath(data.path).name, data.columns)
    elif data.function is not None:
        read = partial(_tasks_made, made, data.function, data.columns)
    else:
        read = GENERATORS[str(data.builtin)]
    tasks = TaskSet([], [])
    for task, is_held_out in mark_held_out(read, data.held_out):
        (tasks.held_out if is_held_out else tasks.train).append(task)
    return tasks


def _tasks_made(made: Sequence[Any], function: str, columns: Columns) -> Iterator[Task]:
    if odd := [row for row in made if not isinstance(row, dict)]:
        raise InputError(f"{function} must give a dict for each task, and gave {odd[0]!r:.80}.")
    return make_tasks((Row(place=f"row {number}", values=row) for number, row in enumerate(made, 1)), function, columns)
