"""Reads a task as a finished dialogue, to imitate or to cut into prefixes."""

from collections.abc import Iterator
from dataclasses import replace

from runtime.errors import InputError
from runtime.harness.protocol import Message, ToolSchema
from runtime.rollout.chat.messages import as_object, calls_in, reasoning_in
from runtime.tasks.task import Task

__all__ = ["calls_in", "check_dialogue", "dialogue_of", "prefixes_of", "tools_of", "usable_tools_of"]


def dialogue_of(task: Task) -> list[Message]:
    """Returns a task's whole dialogue. The reader took the last model turn off it, and made that the answer."""
    answer = "" if task.answer is None else str(task.answer)
    match task.columns.get("messages"):
        case [*_, {"role": "assistant"} as last] if last.get("tool_calls") or reasoning_in(last):
            content = last.get("content") or ""
            return [*task.messages, last | {"content": content if isinstance(content, str) else answer}]
    return task.messages + ([] if task.answer is None else [{"role": "assistant", "content": answer}])


def prefixes_of(task: Task) -> Iterator[Task]:
    """Yields a task for each model turn, which ends just before that turn."""
    dialogue = dialogue_of(task)
    ends = [n for n, turn in enumerate(dialogue) if n and turn["role"] == "assistant"]
    if not ends or (task.prefill and len(task.messages) not in ends):
        ends.append(len(dialogue))
    for number, end in enumerate(ends, 1):
        prefill = task.prefill if end == len(task.messages) else ""
        messages = dialogue[:end]
        media = [name for name in task.media if any(name in turn["content"] for turn in messages)]
        yield replace(task, id=f"{task.id}@{number}", messages=messages, answer=None, prefill=prefill, media=media)


def tools_of(task: Task) -> list[ToolSchema]:
    """Returns the tools that a task's row describes, in OpenAI's form or Anthropic's."""
    schemas = []
    try:
        for tool in map(as_object, task.tools):
            function = as_object(tool.get("function") or tool)
            parameters = as_object(function.get("parameters") or function.get("input_schema") or {})
            schemas.append(ToolSchema.of(function["name"], function.get("description") or "", parameters))
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"The 'tools' of task '{task.id}' cannot be shown to the model: {task.tools!r:.80}. Give each a 'name', a "
            "'description' and 'parameters' as in OpenAI's form, or rename the column if it means something else."
        ) from None
    return schemas


def usable_tools_of(task: Task) -> list[ToolSchema]:
    """Returns a row's tools for an episode. A `tools` column that means something else gives none.

    The check at launch warns of such a column.
    """
    try:
        return tools_of(task)
    except InputError:
        return []


def check_dialogue(task: Task, needs_a_turn: bool) -> str | None:
    """Returns what keeps a task from being used as a dialogue, if anything does."""
    dialogue = dialogue_of(task)
    if needs_a_turn and not any(turn["role"] == "assistant" for turn in dialogue[1:]):
        return "it has no model turn to imitate. Give whole dialogues, or a column of answers"
    try:
        tools_of(task)
        for turn in dialogue:
            calls_in(turn)
    except InputError:
        return "its tools or tool calls are not in OpenAI's form"
    return None
