"""Finds the text of plain documents among a dataset's columns. A document is a task with that text as its prompt."""

from runtime.errors import InputError
from runtime.spec.sources import Columns
from runtime.tasks.chats import is_blank
from runtime.tasks.formats.prose import TEXT
from runtime.tasks.layout import value_at
from runtime.tasks.names import complete_columns, first_of
from runtime.tasks.rows import Row, RowError
from runtime.tasks.task import Task

# Usual column names, the likeliest first.
TEXT_NAMES = (TEXT, "content", "document", "raw_content", "code", "body", "article")


def text_columns(available: list[str]) -> list[str]:
    """Returns the column whose name says that it holds the text, if there is one."""
    return [found] if (found := first_of(TEXT_NAMES, available)) else []


def document_columns(given: Columns, available: list[str], file_name: str) -> Columns:
    """Returns the columns that hold a document's text, as `prompt`, and its id."""
    prompt = given.prompt or text_columns(available)
    if not prompt:
        raise InputError(
            f"Cannot tell which column of {file_name} has the documents' text. Choose it as the prompt, from: "
            f"{', '.join(available):.1000}."
        )
    found = complete_columns(Columns(prompt=prompt, id=given.id), available, file_name)
    return Columns(prompt=found.prompt, id=found.id, media=[])


def document_in(row: Row, columns: Columns, task_id: str) -> Task | None:
    """Returns a row's document, or None if it is empty. Several columns are joined, one to a line."""
    parts = {name: part for name in columns.prompt if not is_blank(part := value_at(row.values, name))}
    for name, part in parts.items():
        if isinstance(part, list | dict | bytes):
            raise RowError(row.place, f"'{name}' is not text. For dialogues, set objective.kind to 'sft'.")
    text = "\n".join(map(str, parts.values()))
    return Task(task_id, [{"role": "user", "content": text}], extra=row.values) if text else None


def check_document(task: Task) -> str | None:
    """Returns what keeps a task from being used as a document, if anything does."""
    if len(task.messages) > 1 or task.answer is not None or task.prefill or task.media:
        return (
            "it is not plain text, since it has an answer, several messages or media. Set objective.kind to 'sft', "
            "or import its file again with the form 'documents'"
        )
    return None
