"""Writes a task's row with its images and audio inside it, so that it can be read as a dataset again."""

from typing import Any

from runtime.media.marks import MARK, kind_of
from runtime.media.store import MediaStore
from runtime.tasks.task import Task


def row_of(task: Task, store: MediaStore) -> dict[str, Any]:
    """Returns a task's row as a file could hold it. `store` has its images and audio."""
    row = task.columns
    if task.media and not task.extra:  # A generated task has its marks in the text of its prompt.
        marks = [mark[0] for mark in MARK.finditer(row["prompt"])]
        row |= {"prompt": MARK.sub(lambda mark: f"<{kind_of(mark[1])}>", row["prompt"]), "images": marks}
    return _with_data_urls(row, store)


def _with_data_urls(value: Any, store: MediaStore) -> Any:
    """Returns a row, or a value in one, with a data URL wherever it has just the mark of a stored item."""
    if isinstance(value, dict):
        return {key: _with_data_urls(inner, store) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_data_urls(inner, store) for inner in value]
    mark = MARK.fullmatch(value) if isinstance(value, str) else None
    return store.read(mark[1]).data_url if mark and store.has(mark[1]) else value
