"""A task as a finished dialogue: to imitate, or to cut into prefixes."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from runtime.harness.protocol import Message, ToolCall, ToolSchema
from runtime.tasks.task import Task


def dialogue_of(task: Task) -> list[Message]:
    """The reader took the last model turn off a dialogue, and made it the answer."""
    match task.columns.get("messages"):
        case [*_, {"role": "assistant", "tool_calls": [_, *_]} as last]:
            return [*task.messages, last]
    return task.messages + ([] if task.answer is None else [{"role": "assistant", "content": str(task.answer)}])


def prefixes_of(task: Task) -> Iterator[Task]:
    """One for each model turn, which ends just before it."""
    dialogue = dialogue_of(task)
    ends = [n for n, turn in enumerate(dialogue) if n and turn["role"] == "assistant"] or [len(dialogue)]
    return (replace(task, id=f"{task.id}@{k}", messages=dialogue[:end], answer=None) for k, end in enumerate(ends, 1))


def calls_in(message: Message) -> list[ToolCall]:
    functions = [call.get("function", call) for call in message.get("tool_calls") or []]
    return [ToolCall(function["name"], _as_object(function.get("arguments") or {})) for function in functions]


def tools_of(task: Task) -> list[ToolSchema]:
    functions = [tool.get("function", tool) for tool in map(_as_object, task.tools)]
    return [
        ToolSchema.of(one["name"], one.get("description") or "", _as_object(one.get("parameters") or {}))
        for one in functions
    ]


def check_dialogue(task: Task, needs_a_turn: bool) -> str | None:
    dialogue = dialogue_of(task)
    if needs_a_turn and not any(turn["role"] == "assistant" for turn in dialogue[1:]):
        return "it has no model turn to imitate. Give whole dialogues, or a column of answers"
    try:
        tools_of(task), [calls_in(turn) for turn in dialogue]
    except (AttributeError, KeyError, TypeError, ValueError):
        return "its tools or tool calls are not in OpenAI's form"
    return None


def _as_object(value: Any) -> dict[str, Any]:
    return dict(json.loads(value) if isinstance(value, str) else value)
