"""From rows to tasks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from math import isnan
from typing import Any

from runtime.errors import InputError, suggest
from runtime.spec.sources import Columns
from runtime.tasks.readers import Row, RowError, read_rows
from runtime.tasks.released import flatten, is_released, released_id
from runtime.tasks.task import Task

# Usual column names, the likeliest first.
PROMPT_NAMES = ("messages", "prompt", "question", "problem", "instruction", "query", "input", "problem_statement")
CONTEXT_NAMES = ("context", "passage", "body")
ANSWER_NAMES = ("answer", "reward_model.ground_truth", "ground_truth", "solution", "target", "label", "output")
ID_NAMES = ("id", "task_id", "instance_id", "uid")
ROLES = ("system", "user", "assistant", "tool")
ROWS_SEARCHED_FOR_COLUMNS = 100


def read_tasks(url: str, name: str, columns: Columns) -> Iterator[Task]:
    return make_tasks(read_rows(url, name), name, columns)


def make_tasks(rows: Iterator[Row], name: str, columns: Columns) -> Iterator[Task]:
    rows = _flattened(rows, name)
    head = list(islice(rows, ROWS_SEARCHED_FOR_COLUMNS))
    columns = complete_columns(columns, _column_names(head, name), name)
    seen: set[str] = set()
    for number, row in enumerate(chain(head, rows), start=1):
        given_id = _get(row.values, columns.id) if columns.id else None
        task_id = str(number if _is_blank(given_id) else given_id)
        while task_id in seen:
            task_id = f"{task_id}#{number}"
        seen.add(task_id)
        try:
            yield _task(row, columns, task_id)
        except RowError as error:
            raise error.in_file(name) from None


def list_columns(url: str, name: str) -> list[str]:
    rows = _flattened(read_rows(url, name), name)
    return _column_names(list(islice(rows, ROWS_SEARCHED_FOR_COLUMNS)), name)


def guess_columns(available: list[str]) -> Columns:
    prompt = _first(PROMPT_NAMES, available)
    context = _first(CONTEXT_NAMES, available) if prompt == _first(["question"], available) else None
    operand = _first(["input"], available) if prompt == _first(["instruction"], available) else None
    return Columns(
        prompt=[column for column in (context, prompt, operand) if column] if prompt else [],
        answer=_first(ANSWER_NAMES, available),
        id=released_id(available) or _first(ID_NAMES, available),
    )


def complete_columns(given: Columns, available: list[str], file_name: str) -> Columns:
    """Spells the given columns as the file does, and guesses the rest."""

    def find(column: str) -> str:
        if found := _first([column], available):
            return found
        raise InputError(f"{file_name} has no column '{column}'. {suggest(column, available)}")

    guess = guess_columns(available)
    if not given.prompt and not guess.prompt:
        raise InputError(
            f"Cannot tell which column of {file_name} is the prompt. Its first row must name the columns; "
            f"choose the prompt from: {', '.join(available)}."
        )
    return Columns(
        prompt=[find(column) for column in given.prompt] or guess.prompt,
        answer=find(given.answer) if given.answer else guess.answer,
        id=find(given.id) if given.id else guess.id,
    )


def _flattened(rows: Iterator[Row], file_name: str) -> Iterator[Row]:
    try:
        yield from map(flatten, rows)
    except RowError as error:
        raise error.in_file(file_name) from None


def _column_names(rows: list[Row], file_name: str) -> list[str]:
    if not rows:
        raise InputError(f"{file_name} has no rows.")
    return list(dict.fromkeys(name for row in rows for name in _paths(row.values)))


def _paths(values: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _paths(value))


def _first(wanted: tuple[str, ...] | list[str], available: list[str]) -> str | None:
    for name in wanted:
        if name in available:
            return name
        for column in available:
            if _plain(column) == _plain(name):
                return column
    return None


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


def _get(values: Any, column: str) -> Any:
    if not isinstance(values, dict):
        return None
    if column in values or "." not in column:
        return values.get(column)
    outer, inner = column.split(".", 1)
    return _get(values.get(outer), inner)


def _is_blank(value: Any) -> bool:
    return (
        value is None or (isinstance(value, str) and not value.strip()) or (isinstance(value, float) and isnan(value))
    )


def _task(row: Row, columns: Columns, task_id: str) -> Task:
    messages = _messages(row, columns.prompt)
    answer = _get(row.values, columns.answer) if columns.answer else None
    if columns.answer and _is_blank(answer):
        if not is_released(row.values):
            raise RowError(row.place, f"'{columns.answer}' is empty. Fill it in, or remove the row.")
        answer = None
    if not columns.answer and len(messages) > 1 and messages[-1]["role"] == "assistant":
        answer = messages[-1]["content"]
    if messages[-1]["role"] == "assistant":
        # A finished dialogue: its last turn is what the model is to write.
        messages = messages[:-1]
    if not messages or messages[-1]["role"] not in ("user", "tool"):
        raise RowError(row.place, "the dialogue has no user message for the model to answer.")
    tools = _nested(row.values.get("tools")) or []
    if not isinstance(tools, list):
        raise RowError(row.place, f"'tools' must be a list, got {tools!r:.60}.")
    return Task(task_id, messages, answer, tools, row.values)


def _messages(row: Row, prompt_columns: list[str]) -> list[dict[str, Any]]:
    parts = [part for column in prompt_columns if not _is_blank(part := _get(row.values, column))]
    if not parts:
        raise RowError(row.place, f"the prompt ({', '.join(prompt_columns)}) is empty. Fill it in, or remove the row.")
    match [_nested(part) for part in parts]:
        case [[{"role": _}, *_] as dialogue]:
            return [_message(message, row.place) for message in dialogue]
    if any(isinstance(part, list | dict) for part in parts):
        raise RowError(row.place, "a prompt is text, or one column of messages that each have 'role' and 'content'.")
    return [{"role": "user", "content": "\n".join(map(str, parts))}]


def _message(message: Any, place: str) -> dict[str, Any]:
    match message:
        case {"role": "assistant", "tool_calls": [_, *_]} if message.get("content") is None:
            return _message(message | {"content": ""}, place)
        case {"role": role, "content": str()} if role in ROLES:
            # Parquet fills in null for a field that only other messages have.
            return {key: value for key, value in message.items() if value is not None}
    raise RowError(place, f"a message needs text as 'content' and a 'role' of {', '.join(ROLES)}; got {message!r:.80}.")


def _nested(value: Any) -> Any:
    """CSV can hold a list only as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(json.JSONDecodeError):
            return json.loads(value)
    return value
