"""Writes one version of a dataset: from an uploaded file, from what a job has made, or from an earlier version."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel

from runtime.errors import InputError
from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions
from runtime.media.marks import names_in
from runtime.media.store import MediaStore
from runtime.rules.rubrics import COLUMN
from runtime.spec.sources import Columns, Reading
from runtime.storage import artifacts
from runtime.tasks.mapping import columns_to_import, list_columns, read_tasks
from runtime.tasks.store import SPLITS, read_split, write_dataset
from runtime.tasks.stored_files import StoredFiles
from runtime.tasks.task import Task

MOST_REMARKS = 50


class UploadedFile(BaseModel):
    """A file, and how to make tasks of it."""

    url: str
    name: str
    columns: Columns
    reading: Reading
    held_out: float
    # A folder with the files that its tasks name. There need be none at that URL.
    files_url: str | None = None


class Edit(BaseModel):
    """An earlier version, and what to change in it. Every task stays in its split."""

    parent_url: str
    excluded: list[str] = []
    # If it is given, all other tasks are left out too.
    only: list[str] | None = None
    # By task. None removes a task's rubrics.
    rubrics: dict[str, Any] = {}
    # By task, the new values of other columns.
    columns: dict[str, dict[str, Any]] = {}

    def applied_to(self, task: Task) -> Task:
        """Returns a task with its columns changed."""
        rubrics = {COLUMN: self.rubrics[task.id]} if task.id in self.rubrics else {}
        return replace(task, extra=task.columns | rubrics | self.columns.get(task.id, {}))


class ImportOptions(JobOptions):
    """What a new dataset version is made from, and where it is written."""

    kind: Literal["import"] = "import"
    origin: UploadedFile | Edit
    # The folder of the new version.
    url: str


class ImportResult(TypedDict):
    """The counts of the new version. An import of a file also says what it learnt of the file."""

    train_tasks: int
    held_out_tasks: int
    # Of the files that its tasks name, or None if it carries none.
    files_size: NotRequired[int | None]
    available_columns: NotRequired[list[str]]
    columns: NotRequired[dict[str, Any]]
    remarks: NotRequired[list[str]]


async def run(job: JobContext, options: ImportOptions) -> ImportResult:
    """Writes the version's two splits, its images and audio, and its files."""
    job.report("Writing the tasks", 0, 0)
    origin, url = options.origin, options.url
    result = _write_edited(origin, url) if isinstance(origin, Edit) else _import_file(origin, url)
    result["files_size"] = StoredFiles(url).size()
    return result


def _import_file(file: UploadedFile, url: str) -> ImportResult:
    available = list_columns(file.url, file.name, file.columns, file.reading)
    columns = columns_to_import(file.columns, available, file.name, None, file.reading)
    remarks: list[str] = []
    keep = MediaStore.under(url).put
    read = partial(read_tasks, file.url, file.name, file.columns, file.reading, remarks.append, keep=keep)
    train_tasks, held_out_tasks = write_dataset(url, read, file.held_out)
    if file.files_url and artifacts.exists(file.files_url):
        with artifacts.reading_folder(file.files_url) as folder:
            StoredFiles(url).pack(folder)
    return {
        "train_tasks": train_tasks,
        "held_out_tasks": held_out_tasks,
        "available_columns": available,
        "columns": columns.model_dump(),
        "remarks": remarks[:MOST_REMARKS],
    }


def _write_edited(edit: Edit, url: str) -> ImportResult:
    excluded = set(edit.excluded)
    only = None if edit.only is None else set(edit.only)
    counts = dict.fromkeys(SPLITS, 0)
    media: set[str] = set()
    with artifacts.writing_folder(url) as folder:
        for split in SPLITS:
            with (folder / f"{split}.jsonl").open("w") as file:
                for task in read_split(edit.parent_url, split):
                    if task.id in excluded or (only is not None and task.id not in only):
                        continue
                    line = edit.applied_to(task).to_json()
                    print(line, file=file)
                    # Not only those in its messages, since a template may show others of its row.
                    media.update(names_in(line))
                    counts[split] += 1
    if not counts["train"]:
        raise InputError("That would leave no task to train on.")
    MediaStore.under(url).clone_from(MediaStore.under(edit.parent_url), media)
    StoredFiles(url).clone_from(StoredFiles(edit.parent_url))
    return {"train_tasks": counts["train"], "held_out_tasks": counts["held_out"]}


KIND = JobKind(title="Import of {name}", options=ImportOptions, run=run, pool="import", is_short_lived=True)
