"""Loads a source's tasks, and stores a dataset version: a folder with `train.jsonl`, `held_out.jsonl` and `media/`.

`stored_files` keeps any other files that the tasks name.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import IO, Any

import fsspec

from runtime.errors import InputError
from runtime.media.item import Keep, keep_nothing
from runtime.spec.seeds import derive_seed
from runtime.spec.sources import DataSpec
from runtime.storage import artifacts
from runtime.tasks.builtin import builtin_tasks
from runtime.tasks.layout import check_characters
from runtime.tasks.mapping import MappedRow, map_file, map_rows
from runtime.tasks.omissions import Omissions
from runtime.tasks.readers import label_of
from runtime.tasks.rows import Note, Row, RowError, logger
from runtime.tasks.splitting import Splitter
from runtime.tasks.spool import TaskSpool
from runtime.tasks.task import Task, TaskSet
from runtime.tasks.template import PromptTemplate

SPLITS = ("train", "held_out")
# As objects, tasks take about five times the room of their JSON.
MOST_BYTES_IN_MEMORY = 16 * 2**20
TASKS_SEARCHED = 100


def write_dataset(url: str, read: Callable[[], Iterable[Task]], held_out_share: float) -> tuple[int, int]:
    """Splits tasks and stores them at `url`. Returns how many are for training and how many are held out."""
    rows = (MappedRow(task, fingerprint := task.fingerprint, fingerprint) for task in read())
    splits = _split(rows, held_out_share)
    with artifacts.writing_folder(url) as folder:
        for name, tasks in zip(SPLITS, splits, strict=True):
            with (folder / f"{name}.jsonl").open("wb") as file:
                file.writelines(tasks.lines())
    return len(splits[0]), len(splits[1])


def read_split(url: str, split: str) -> Iterator[Task]:
    """Yields the tasks of one split of a stored dataset."""
    with fsspec.open(f"{url}/{split}.jsonl", "rt") as lines:
        yield from (Task(**json.loads(line)) for line in lines)


def open_split(url: str, split: str) -> IO[bytes]:
    """Opens the file of one split, as it is stored."""
    return fsspec.open(f"{url}/{split}.jsonl", "rb").open()


def load_tasks(
    data: DataSpec,
    dataset_url: str | None = None,
    made: Sequence[Any] = (),
    note: Note = logger.warning,
    keep: Keep = keep_nothing,
) -> TaskSet:
    """Returns a source's tasks, with its template applied.

    `dataset_url` is where the server keeps `data.dataset`, and `made` is what `data.function` or the environment
    made. `note` is told of each guess, and of all that is passed over. `keep` is given the tasks' images and
    audio, but for those of an uploaded dataset, which are stored with it.
    """
    if data.dataset is not None:
        if dataset_url is None:
            raise InputError(
                f"The dataset '{data.dataset}' lives on a server. Start this spec with `rollhouse runs start`, "
                "or give the source a 'path' in place of 'dataset'."
            )
        return _load_uploaded(data.dataset, dataset_url, data.template, note)
    if data.path is not None:
        rows = map_file(data.path, label_of(data.path), data.columns, data.reading, note, data.template, keep)
        train, held_out = _split(rows, data.held_out)
        return TaskSet(_held(train), _held(held_out))
    if data.function is not None:
        rows = map_rows(_rows_made(made, data.function), data.function, data.columns, note, data.template, keep)
        # Bytes that are not shown become text, as those of a file do in a spool.
        rows = (replace(row, task=Task(**json.loads(row.task.to_json()))) for row in rows)
    elif data.from_environment:
        # Their prompts may all be the same, so their ids tell them apart.
        rows = (replace(row, values_hash=derive_seed(row.task.id)) for row in _mapped(made, "tasks", data.template))
    else:
        rows = _mapped(builtin_tasks(str(data.builtin), keep), str(data.builtin), data.template)
    splitter = Splitter()
    tasks = list(splitter.watch(rows))
    is_held_out = splitter.held_out(data.held_out)
    return TaskSet(list(compress(tasks, ~is_held_out)), list(compress(tasks, is_held_out)))


def load_all_held_out(
    data: DataSpec,
    dataset_url: str | None = None,
    made: Sequence[Any] = (),
    note: Note = logger.warning,
    keep: Keep = keep_nothing,
) -> TaskSet:
    """Returns an evaluation set's tasks: every row, of both splits of an uploaded dataset, and none to train on."""
    tasks = load_tasks(data.model_copy(update={"held_out": 0}), dataset_url, made, note, keep)
    return TaskSet(train=[], held_out=[*tasks.train, *tasks.held_out])


def _load_uploaded(name: str, url: str, template: str | None, note: Note) -> TaskSet:
    """Loads a stored dataset in the splits that it was imported with, and applies the template."""
    train, held_out = (_copy_of(url, split) for split in SPLITS)
    head = [*train[:TASKS_SEARCHED], *held_out[:TASKS_SEARCHED]]
    known_columns = list(dict.fromkeys(column for task in head for column in task.columns))
    in_template: list[str] = []
    if template is not None:
        compiled = PromptTemplate(template)
        in_template = compiled.columns_used(known_columns)
        train, held_out = (
            TaskSpool.of(_templated(task, compiled, name, known_columns) for task in tasks)
            for tasks in (train, held_out)
        )
    # The import has said this once, but whoever reads the run's log may never have seen that.
    omissions = Omissions(in_template, lambda text: note(f"{name}: {text}"))
    try:
        for task in train[:TASKS_SEARCHED]:
            omissions.check(task, _place_of(task))
    except RowError as error:
        raise error.in_file(name) from None
    return TaskSet(_held(train), _held(held_out))


def _mapped(tasks: Iterable[Task], name: str, template: str | None) -> Iterator[MappedRow]:
    """Yields tasks that came from no rows, with the template applied."""
    compiled = None if template is None else PromptTemplate(template)
    for task in tasks:
        yield MappedRow(_templated(task, compiled, name) if compiled else task, task.fingerprint, task.fingerprint)


def _templated(task: Task, template: PromptTemplate, name: str, known_columns: Sequence[str] = ()) -> Task:
    """Applies a template to one task. Raises an InputError that names the task if that fails."""
    try:
        templated = template.apply(task, _place_of(task), known_columns)
        check_characters(templated, _place_of(task))
    except RowError as error:
        raise error.in_file(name) from None
    return templated


def _place_of(task: Task) -> str:
    return f"task '{task.id:.80}'"


def _held(tasks: TaskSpool) -> Sequence[Task]:
    """Returns the tasks as a list in memory if they are small enough, and otherwise the spool itself."""
    return list(tasks) if tasks.file_bytes <= MOST_BYTES_IN_MEMORY else tasks


def _split(rows: Iterable[MappedRow], held_out_share: float) -> tuple[TaskSpool, TaskSpool]:
    """Spools the rows' tasks, and returns those for training and those that are held out."""
    splitter = Splitter()
    spool = TaskSpool.of(splitter.watch(rows))
    is_held_out = splitter.held_out(held_out_share)
    return spool.where(~is_held_out), spool.where(is_held_out)


def _copy_of(url: str, split: str) -> TaskSpool:
    """Copies one split of a stored dataset into a local spool."""
    with open_split(url, split) as lines:
        return TaskSpool(lines)


def _rows_made(made: Sequence[Any], function: str) -> Iterator[Row]:
    """Returns what a data function gave as rows. Raises InputError if one is not a dict."""
    if odd := [row for row in made if not isinstance(row, dict)]:
        raise InputError(f"{function} must give a dict for each task, and gave {odd[0]!r:.80}.")
    return (Row(place=f"row {number}", values=row) for number, row in enumerate(made, 1))
