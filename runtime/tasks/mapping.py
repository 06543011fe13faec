"""From rows to tasks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from math import isinf
from typing import Any

from runtime.errors import InputError
from runtime.spec.base import UNSTORABLE
from runtime.spec.sources import Columns, Reading
from runtime.tasks.chats import as_dialogue, is_blank, nested
from runtime.tasks.names import REPLY_NAMES, complete_columns, first_of, guess_columns, plain
from runtime.tasks.readers import read_rows
from runtime.tasks.released import flatten, is_released
from runtime.tasks.rows import MOST_COLUMNS, Note, Request, Row, RowError, logger, look_ahead
from runtime.tasks.task import Task

__all__ = ["complete_columns", "guess_columns", "list_columns", "make_tasks", "read_tasks"]

ROWS_SEARCHED_FOR_COLUMNS = 100
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
# A spreadsheet's error, or a long number that it has rounded.
SPOILT = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)|-?\d\.\d{4,5}E\+(1[1-9]|[2-9]\d)")


def read_tasks(
    url: str, name: str, columns: Columns, reading: Reading | None = None, note: Note = logger.info
) -> Iterator[Task]:
    """`note` is told of each guess, and of all that is passed over."""
    request = Request(columns, reading or Reading(), lambda text: note(f"{name}: {text}"))
    return make_tasks(read_rows(url, name, request), name, columns, request.note)


def make_tasks(rows: Iterator[Row], name: str, columns: Columns, note: Note = logger.info) -> Iterator[Task]:
    rows = _flattened(rows, name)
    head = look_ahead(rows, ROWS_SEARCHED_FOR_COLUMNS)
    available = _column_names(head, name)
    layout = _Layout.of(complete_columns(columns, available, name), available, head[0])
    seen, is_noted = set[str](), False
    for number, row in enumerate(chain(head, rows), start=1):
        task_id = str(number)
        if layout.columns.id:
            task_id = task_id if is_blank(given := _get(row.values, layout.columns.id)) else str(given)
            while task_id in seen:
                task_id = f"{task_id}#{number}"
            seen.add(task_id)
        try:
            task = layout.task(row, task_id)
        except RowError as error:
            raise error.in_file(name) from None
        if not is_noted and isinstance(task.answer, str) and SPOILT.fullmatch(task.answer):
            is_noted = True
            note(f"The answer '{task.answer}' on {row.place} looks as if a spreadsheet has spoilt it. It was kept.")
        yield task


def list_columns(url: str, name: str, columns: Columns | None = None, reading: Reading | None = None) -> list[str]:
    """Any `columns` that are known help to find the header."""
    rows = _flattened(read_rows(url, name, Request(columns or Columns(), reading or Reading(), lambda _: None)), name)
    return _column_names(look_ahead(rows, ROWS_SEARCHED_FOR_COLUMNS), name)


@dataclass(frozen=True)
class _Layout:
    columns: Columns
    system: str | None
    tools: str

    @classmethod
    def of(cls, columns: Columns, available: list[str], first: Row) -> "_Layout":
        """Beside a plain question, `system` may as well be a topic. In ShareGPT and Alpaca it is a prompt."""
        prompt = columns.prompt[0]
        is_chat = plain(prompt) == "instruction" or isinstance(nested(_get(first.values, prompt)), list)
        unused = [name for name in available if name not in (*columns.prompt, columns.answer)]
        system = first_of(["system_prompt", "system"] if is_chat else ["system_prompt"], unused)
        return cls(columns, system, first_of(["tools"], unused) or "tools")

    def task(self, row: Row, task_id: str) -> Task:
        messages, answer, values = self._prompt(row), self._answer(row), row.values
        if completion := None if answer is None else as_dialogue(answer, row.place):
            # A preference dataset's `chosen` often repeats the prompt.
            asked = [message for message in messages if message["role"] != "system"]
            repeats = [message for message in completion if message["role"] != "system"][: len(asked)] == asked
            messages, answer = completion if repeats else messages + completion, None
        system = values.get(self.system) if self.system else None
        if isinstance(system, str) and system.strip() and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system}, *messages]
        if messages[-1]["role"] == "assistant":
            # A finished dialogue: its last turn is what the model is to write.
            if messages[-1].get("tool_calls"):
                values = values | {"messages": messages}
            answer = messages[-1]["content"] if completion or not self.columns.answer else answer
            messages = messages[:-1]
        if not messages or messages[-1]["role"] not in ("user", "tool"):
            raise RowError(row.place, "the dialogue has no user message for the model to answer.")
        for text in (task_id, *(message["content"] for message in messages)):
            if not text.isascii() and (half := HALF_A_CHARACTER.search(text)):
                raise RowError(row.place, f"{half[0]!a} is half of a character, which no tokenizer takes. Remove it.")
        tools = [] if is_blank(tools := values.get(self.tools)) else nested(tools) or []
        if not isinstance(tools, list):
            raise RowError(row.place, f"'{self.tools}' must be a list, got {tools!r:.60}.")
        return Task(task_id, messages, answer, tools, values)

    def _prompt(self, row: Row) -> list[dict[str, Any]]:
        names = self.columns.prompt
        parts = [part for name in names if not is_blank(part := _get(row.values, name))]
        if not parts:
            raise RowError(row.place, f"the prompt ({', '.join(names)}) is empty. Fill it in, or remove the row.")
        if len(parts) == 1 and (dialogue := as_dialogue(parts[0], row.place)):
            return dialogue
        if any(isinstance(part, list | dict | bytes) for part in parts):
            problem = "a prompt is text, or one column of messages that each have 'role' and 'content'."
            raise RowError(row.place, problem)
        return [{"role": "user", "content": "\n".join(map(str, parts))}]

    def _answer(self, row: Row) -> Any:
        if (name := self.columns.answer) is None:
            return None
        if isinstance(answer := _get(row.values, name), float) and isinf(answer):
            raise RowError(row.place, f"'{name}' is an infinite number, which JSON lacks. Write it as text.")
        if is_blank(answer) and not is_released(row.values) and plain(name) not in REPLY_NAMES:
            raise RowError(row.place, f"'{name}' is empty. Fill it in, or remove the row.")
        return None if is_blank(answer) else answer


def _flattened(rows: Iterator[Row], file_name: str) -> Iterator[Row]:
    try:
        for row in rows:
            # Reward functions that were written for verl expect these to be objects, in a CSV file too.
            texts = [name for name in ("reward_model", "extra_info") if isinstance(row.values.get(name), str)]
            objects = {name: nested(row.values[name], "{") for name in texts}
            yield flatten(Row(row.place, row.values | objects) if objects else row)
    except RowError as error:
        raise error.in_file(file_name) from None


def _column_names(rows: list[Row], file_name: str) -> list[str]:
    if not rows:
        raise InputError(f"{file_name} has no rows.")
    names = dict.fromkeys(name for row in rows for name in row.values)
    if odd := next((name for name in names if UNSTORABLE.search(name)), None):
        raise InputError(f"{file_name} has a column named {odd!a:.60}. Is it text, and in the encoding that was set?")
    paths = (path for row in rows for path in islice(_paths(row.values, in_text=True), MOST_COLUMNS))
    return list(dict.fromkeys(path for path in paths if not UNSTORABLE.search(path)))[:MOST_COLUMNS]


def _paths(values: dict[str, Any], in_text: bool = False) -> Iterator[str]:
    for key, value in values.items():
        yield str(key)
        if isinstance(inner := nested(value, "{") if in_text else value, dict):
            yield from (f"{key}.{path}" for path in _paths(inner))


def _get(values: Any, column: str) -> Any:
    if not isinstance(values, dict):
        return None
    if column in values or "." not in column:
        return values.get(column)
    outer, inner = column.split(".", 1)
    return _get(nested(values.get(outer), "{"), inner)
