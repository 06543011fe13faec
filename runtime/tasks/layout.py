"""Makes one task from one row, once it is known which column holds what."""

import json
import re
from dataclasses import dataclass
from math import isinf
from typing import Any

from runtime.spec.sources import Columns
from runtime.tasks.chats import WEIGHT, as_dialogue, has_more_than_text, is_blank, looks_unfinished, nested
from runtime.tasks.names import DIALOGUE_NAMES, REPLY_NAMES, first_of, plain
from runtime.tasks.omissions import Omissions
from runtime.tasks.released import is_released
from runtime.tasks.rows import Row, RowError
from runtime.tasks.task import Task

HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Layout:
    """The columns of a dataset, by the part that each plays in a task."""

    columns: Columns
    system: str | None
    tools: str
    # A template will replace the prompt, so the prompt's columns may hold anything.
    has_template: bool

    @classmethod
    def of(cls, columns: Columns, available: list[str], first: Row, has_template: bool) -> "Layout":
        """Makes the layout from the chosen columns, and finds those that hold the system prompt and the tools.

        Beside a plain question, `system` may as well be a topic. In ShareGPT and Alpaca it is a prompt.
        """
        prompt = columns.prompt[0]
        is_chat = plain(prompt) == "instruction" or isinstance(nested(value_at(first.values, prompt)), list)
        unused = [name for name in available if name not in (*columns.prompt, columns.answer)]
        system = first_of(["system_prompt", "system"] if is_chat else ["system_prompt"], unused)
        return cls(columns, system, first_of(["tools"], unused) or "tools", has_template)

    def task(self, row: Row, task_id: str, omissions: Omissions) -> Task:
        """Returns the row's task, or raises RowError."""
        messages = self._prompt(row)
        answer = self._answer(row)
        values = row.values
        prefill = ""
        if completion := None if answer is None else self._dialogue(answer, row):
            # A preference dataset's `chosen` often repeats the prompt.
            asked = [message for message in messages if message["role"] != "system"]
            repeats = [message for message in completion if message["role"] != "system"][: len(asked)] == asked
            messages, answer = completion if repeats else messages + completion, None
        system = values.get(self.system) if self.system else None
        if isinstance(system, str) and system.strip() and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system}, *messages]
        if messages[-1]["role"] == "assistant":
            last = messages[-1]
            if has_more_than_text(last) or last.get(WEIGHT) == 0:
                values = values | {"messages": messages}
            messages = messages[:-1]
            if not completion and self._is_prefill(last):
                prefill = last["content"]
            elif completion or not self.columns.answer:
                # A finished dialogue: its last turn is what the model is to write.
                answer = last["content"]
            else:
                omissions.say("last message", self._set_aside(row.place))
        roles = [message["role"] for message in messages]
        if not roles or roles[-1] not in ("user", "tool") or (self.has_template and "user" not in roles):
            raise RowError(row.place, "the dialogue has no user message for the model to answer.")
        return Task(task_id, messages, answer, self._tools(row), values, prefill)

    def _dialogue(self, value: Any, row: Row) -> list[dict[str, Any]] | None:
        return as_dialogue(value, row.place, shows_media=self.columns.media != [])

    def _is_prefill(self, last: dict[str, Any]) -> bool:
        """Tells the start of a turn from a whole one, which would give the answer away if the model were shown it."""
        if has_more_than_text(last):
            return False
        # These are how the APIs of DeepSeek, Mistral and Moonshot mark one.
        if last.get("prefix") is True or last.get("partial") is True:
            return True
        if plain(self.columns.prompt[0]) in DIALOGUE_NAMES:
            return bool(self.columns.answer) and looks_unfinished(last["content"])
        return bool(self.columns.answer) or looks_unfinished(last["content"])

    def _set_aside(self, place: str) -> str:
        """Returns the note which says that the assistant's last message was left out of the prompt."""
        return (
            f"The assistant's last message in '{self.columns.prompt[0]}' was taken for a finished reply and left out "
            f"of the prompt, first on {place}. The answer is '{self.columns.answer}'. For the model to continue that "
            'message instead, give it only text, and add "prefix": true to it.'
        )

    def _prompt(self, row: Row) -> list[dict[str, Any]]:
        """Returns the row's dialogue, or else its prompt columns joined into one user message."""
        names = self.columns.prompt
        parts = [part for name in names if not is_blank(part := value_at(row.values, name))]
        if len(parts) == 1 and (dialogue := self._dialogue(parts[0], row)):
            return dialogue
        if not self.has_template:
            if not parts:
                raise RowError(row.place, f"the prompt ({', '.join(names)}) is empty. Fill it in, or remove the row.")
            if not all(_can_be_joined(part, is_alone=len(names) == 1) for part in parts):
                problem = "a prompt is text, or one column of messages that each have 'role' and 'content'."
                raise RowError(row.place, f"{problem} To make it from other values, set data.template.")
        return [{"role": "user", "content": "\n".join(map(_as_text, parts))}]

    def _answer(self, row: Row) -> Any:
        """Returns the row's answer, or None. Raises RowError if it is infinite, or empty where one is needed."""
        if (name := self.columns.answer) is None:
            return None
        if isinstance(answer := value_at(row.values, name), float) and isinf(answer):
            raise RowError(row.place, f"'{name}' is an infinite number, which JSON lacks. Write it as text.")
        if is_blank(answer) and not is_released(row.values) and plain(name) not in REPLY_NAMES:
            raise RowError(row.place, f"'{name}' is empty. Fill it in, or remove the row.")
        return None if is_blank(answer) else answer

    def _tools(self, row: Row) -> list[Any]:
        """Returns the tools that the row lists. Raises RowError if they are not a list."""
        given = row.values.get(self.tools)
        tools = [] if is_blank(given) else nested(given) or []
        if not isinstance(tools, list):
            raise RowError(row.place, f"'{self.tools}' must be a list, got {tools!r:.60}.")
        return tools


def check_characters(task: Task, place: str) -> None:
    """Raises RowError if the task has text that no tokenizer takes."""
    for text in (task.id, task.prefill, *(message["content"] for message in task.messages)):
        if not text.isascii() and (half := HALF_A_CHARACTER.search(text)):
            raise RowError(place, f"{half[0]!a} is half of a character, which no tokenizer takes. Remove it.")


def value_at(values: Any, column: str) -> Any:
    """Returns a column's value, or None. A dot in its name reaches into nested values."""
    if not isinstance(values, dict):
        return None
    if column in values or "." not in column:
        return values.get(column)
    outer, inner = column.split(".", 1)
    return value_at(nested(values.get(outer), "{"), inner)


def _can_be_joined(part: Any, is_alone: bool) -> bool:
    """Says whether a column's value can be part of a text prompt.

    Beside other columns, a list such as MBPP's asserts is part of the text. Alone, it may be a dialogue.
    """
    match part:
        case bytes() | {"bytes": _} | [{"bytes": _} | {"role": _} | {"from": _}, *_]:
            return False
        case list() | dict():
            return not is_alone
    return True


def _as_text(part: Any) -> str:
    """Returns a value as a prompt's text: a list with an item on each line, and an object as JSON."""
    if isinstance(part, list):
        return "\n".join(map(_as_text, part))
    return json.dumps(part, ensure_ascii=False, default=str) if isinstance(part, dict) else str(part)
