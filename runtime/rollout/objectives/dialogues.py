"""Reads a task as a finished dialogue, to imitate or to cut into prefixes."""

from collections.abc import Iterator
from dataclasses import replace

from runtime.errors import InputError
from runtime.harness.protocol import Message, ToolSchema
from runtime.rollout.chat.messages import as_object, calls_in, reasoning_in
from runtime.spec.sources import SourceSpec
from runtime.tasks.chats import WEIGHT
from runtime.tasks.task import Task

__all__ = ["calls_in", "check_dialogue", "dialogue_of", "prefixes_of", "tools_of", "usable_tools_of"]

# The column in which a demonstration may name the one of its source's harnesses that it was made on.
HARNESS = "harness"


def dialogue_of(task: Task) -> list[Message]:
    """Returns a task's whole dialogue. The reader took the last model turn off it, and made that the answer."""
    answer = "" if task.answer is None else str(task.answer)
    match task.columns.get("messages"):
        case [*_, {"role": "assistant"} as last] if last.get("tool_calls") or reasoning_in(last) or not has_loss(last):
            content = last.get("content") or ""
            return [*task.messages, last | {"content": content if isinstance(content, str) else answer}]
    return task.messages + ([] if task.answer is None else [{"role": "assistant", "content": answer}])


def has_loss(turn: Message) -> bool:
    """Says whether SFT learns from a model turn. As in OpenAI's files, one with a `weight` of 0 is only read."""
    return turn.get(WEIGHT) != 0


def harness_named_by(task: Task, source: SourceSpec) -> str | None:
    """Returns the harness that a demonstration names, if its source trains on one of that name."""
    named = task.extra.get(HARNESS) if source.objective.kind == "sft" else None
    return next((harness.name for harness in source.harnesses if harness.name == named), None)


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
    model_turns = [turn for turn in dialogue[1:] if turn["role"] == "assistant"]
    if needs_a_turn and not model_turns:
        return "it has no model turn to imitate. Give whole dialogues, or a column of answers"
    if needs_a_turn and not any(map(has_loss, model_turns)):
        return f"each of its model turns has a '{WEIGHT}' of 0. Remove the row"
    try:
        tools_of(task)
        for turn in dialogue:
            calls_in(turn)
    except InputError:
        return "its tools or tool calls are not in OpenAI's form"
    return None
