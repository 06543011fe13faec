"""Turns a dataset's rows into tasks."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from runtime.errors import InputError
from runtime.media.item import Keep, keep_nothing
from runtime.spec.base import UNSTORABLE
from runtime.spec.seeds import derive_seed
from runtime.spec.sources import Columns, Reading
from runtime.tasks.chats import is_blank, nested
from runtime.tasks.documents import document_columns, document_in
from runtime.tasks.layout import Layout, check_characters, value_at
from runtime.tasks.media.showing import MarkedRow, RowMedia, with_media
from runtime.tasks.names import complete_columns, guess_columns
from runtime.tasks.omissions import Omissions
from runtime.tasks.published.layouts import complete_row, lack_in, layout_of
from runtime.tasks.readers import open_rows, read_rows
from runtime.tasks.released import flatten
from runtime.tasks.rows import MOST_COLUMNS, Note, Request, Row, RowError, logger, look_ahead
from runtime.tasks.task import Task
from runtime.tasks.template import PromptTemplate

ROWS_SEARCHED_FOR_COLUMNS = 100
# A spreadsheet's error, or a long number that it has rounded.
SPOILT = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)|-?\d\.\d{4,5}E\+(1[1-9]|[2-9]\d)")


@dataclass(frozen=True, slots=True)
class MappedRow:
    """A row's task, with two hashes to split by. Neither depends on a template's wording."""

    task: Task
    # Of the prompt before any template.
    prompt_hash: int
    # Of the row's media and the values that the template uses. With no template it is `prompt_hash`.
    values_hash: int


def read_tasks(
    url: str,
    name: str,
    columns: Columns,
    reading: Reading | None = None,
    note: Note = logger.info,
    template: str | None = None,
    keep: Keep = keep_nothing,
) -> Iterator[Task]:
    """Yields the tasks in a file or a folder.

    `note` is told of each guess, and of all that is passed over. `keep` is given the tasks' images and audio.
    """
    return (mapped.task for mapped in map_file(url, name, columns, reading or Reading(), note, template, keep))


def map_file(
    url: str, name: str, columns: Columns, reading: Reading, note: Note, template: str | None, keep: Keep
) -> Iterator[MappedRow]:
    """Yields what `map_rows` makes of the rows in a file or a folder."""
    request = Request(columns, reading, lambda text: note(f"{name}: {text}"))
    with open_rows(url, name, request) as rows:
        if request.wants_documents:
            yield from _map_documents(rows, name, columns, request.note, template)
        else:
            yield from map_rows(rows, name, columns, request.note, template, keep)


def map_rows(
    rows: Iterator[Row], name: str, columns: Columns, note: Note, template: str | None, keep: Keep
) -> Iterator[MappedRow]:
    """Yields each row's task. The first rows show which column holds what."""
    rows = _flattened(rows, name)
    head = look_ahead(rows, ROWS_SEARCHED_FOR_COLUMNS)
    available = _column_names(head, name)
    known_columns = dict.fromkeys(column for row in head for column in row.values)
    compiled = None if template is None else PromptTemplate(template)
    in_template = sorted(compiled.columns_used(available)) if compiled else []
    # A template that names no column of these rows is left to fail on the first, with its own message.
    stand_ins = (in_template or available[:1]) if compiled else []
    has_prompt = bool(columns.prompt or guess_columns(available).prompt)
    columns = complete_columns(columns, available, name, stand_ins)
    layout = Layout.of(columns, available, head[0], has_template=compiled is not None)
    omissions = Omissions(
        [*(in_template if compiled else columns.prompt), columns.answer or "", columns.id or ""], note
    )
    media = RowMedia(columns, head, note, keep)
    if published := layout_of(head[0].values):
        note(published.description)
    for task_id, row in _usable(_with_ids(chain(head, rows), columns.id), name, note):
        try:
            marked = media.read(row)
            plain_task = with_media(layout.task(marked.row, task_id, omissions), marked, omissions, bool(compiled))
            task = compiled.apply(plain_task, row.place, known_columns, has_prompt) if compiled else plain_task
            check_characters(task, row.place)
            omissions.check(task, row.place)
        except RowError as error:
            raise error.in_file(name) from None
        if isinstance(task.answer, str) and SPOILT.fullmatch(task.answer):
            remark = f"The answer '{task.answer}' on {row.place} looks as if a spreadsheet has spoilt it. It was kept."
            omissions.say("spoilt answer", remark)
        prompt_hash = plain_task.fingerprint
        yield MappedRow(task, prompt_hash, _hash_of(marked, in_template) if in_template else prompt_hash)


def _map_documents(
    rows: Iterator[Row], name: str, columns: Columns, note: Note, template: str | None
) -> Iterator[MappedRow]:
    """Yields each row's document. Its text is taken as it is, even if it looks like a dialogue or names a picture."""
    head = look_ahead(rows, ROWS_SEARCHED_FOR_COLUMNS)
    available = _column_names(head, name)
    columns = document_columns(columns, available, name)
    compiled = None if template is None else PromptTemplate(template)
    empty = kept = 0
    for task_id, row in _with_ids(chain(head, rows), columns.id):
        try:
            if (document := document_in(row, columns, task_id)) is None:
                empty += 1
                continue
            task = compiled.apply(document, row.place, available) if compiled else document
            check_characters(task, row.place)
        except RowError as error:
            raise error.in_file(name) from None
        kept += 1
        yield MappedRow(task, fingerprint := document.fingerprint, fingerprint)
    if not kept:
        raise InputError(f"{name} has no text in {' or '.join(map(repr, columns.prompt))}.")
    if empty:
        note(f"Empty documents were left out: {empty:,}.")


def columns_to_import(
    columns: Columns, available: list[str], name: str, template: str | None, reading: Reading | None = None
) -> Columns:
    """Returns the columns under which to upload a file, so that the template finds the same tasks there as here."""
    if reading and reading.form == "documents":
        return document_columns(columns, available, name)
    in_template = [] if template is None else PromptTemplate(template).columns_used(available)
    return complete_columns(columns, available, name, in_template)


def list_columns(url: str, name: str, columns: Columns | None = None, reading: Reading | None = None) -> list[str]:
    """Returns the names of a dataset's columns, from its first rows. Any known `columns` help to find the header."""
    rows = _flattened(read_rows(url, name, Request(columns or Columns(), reading or Reading(), lambda _: None)), name)
    return _column_names(look_ahead(rows, ROWS_SEARCHED_FOR_COLUMNS), name)


def files_named(
    url: str, name: str, columns: Columns, reading: Reading, template: str | None
) -> Iterator[tuple[Row, list[str]]]:
    """Yields each row with the paths of the images and audio that it names, as it writes them. It reads none."""
    with open_rows(url, name, Request(columns, reading, lambda _: None)) as unflattened:
        rows = _flattened(unflattened, name)
        head = look_ahead(rows, ROWS_SEARCHED_FOR_COLUMNS)
        columns = columns_to_import(columns, _column_names(head, name), name, template)
        media = RowMedia(columns, head, lambda _: None, keep_nothing)
        yield from ((row, media.files_named(row)) for row in chain(head, rows))


def _with_ids(rows: Iterator[Row], column: str | None) -> Iterator[tuple[str, Row]]:
    """Yields each row with a unique id: its value in the id column, or else its number."""
    seen: set[str] = set()
    for number, row in enumerate(rows, start=1):
        task_id = str(number)
        if column:
            task_id = task_id if is_blank(given := value_at(row.values, column)) else str(given)
            while task_id in seen:
                task_id = f"{task_id}#{number}"
            seen.add(task_id)
        yield task_id, row


def _usable(rows: Iterator[tuple[str, Row]], file_name: str, note: Note) -> Iterator[tuple[str, Row]]:
    """Leaves out the rows of a well-known layout that cannot be tasks, and notes how many there were."""
    left_out = defaultdict[str, list[str]](list)
    has_any = False
    for task_id, row in rows:
        if lack := lack_in(row):
            left_out[lack].append(row.place)
        else:
            has_any = True
            yield task_id, row
    if not has_any:
        raise InputError(f"No row of {file_name} can be a task: each has {' or '.join(left_out)}.")
    for lack, places in left_out.items():
        note(f"Rows with {lack} were left out: {len(places):,}, the first on {places[0]}.")


def _hash_of(marked: MarkedRow, columns: list[str]) -> int:
    return derive_seed(json.dumps([*map(marked.row.values.get, columns), *marked.names], default=str))


def _flattened(rows: Iterator[Row], file_name: str) -> Iterator[Row]:
    """Yields the rows with verl's JSON columns parsed, and with the columns that a well-known layout implies."""
    try:
        for row in rows:
            # Reward functions that were written for verl expect these to be objects, in a CSV file too.
            texts = [name for name in ("reward_model", "extra_info") if isinstance(row.values.get(name), str)]
            objects = {name: nested(row.values[name], "{") for name in texts}
            yield complete_row(flatten(replace(row, values=row.values | objects) if objects else row))
    except RowError as error:
        raise error.in_file(file_name) from None


def _column_names(rows: list[Row], file_name: str) -> list[str]:
    """Returns the rows' column names, nested ones included. Raises InputError for no rows, or a garbled name."""
    if not rows:
        raise InputError(f"{file_name} has no rows.")
    names = dict.fromkeys(name for row in rows for name in row.values)
    if odd := next((name for name in names if UNSTORABLE.search(name)), None):
        raise InputError(f"{file_name} has a column named {odd!a:.60}. Is it text, and in the encoding that was set?")
    paths = (path for row in rows for path in islice(_paths(row.values, in_text=True), MOST_COLUMNS))
    return list(dict.fromkeys(path for path in paths if not UNSTORABLE.search(path)))[:MOST_COLUMNS]


def _paths(values: dict[str, Any], in_text: bool = False) -> Iterator[str]:
    """Yields each key, and the dotted path of each nested key. `in_text` also looks into objects held as text."""
    for key, value in values.items():
        yield str(key)
        if isinstance(inner := nested(value, "{") if in_text else value, dict):
            yield from (f"{key}.{path}" for path in _paths(inner))
