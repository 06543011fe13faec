"""Describes a task and the attempts at it for a judge."""

from typing import Any

from runtime.environments.steps import REFERENCE_STEPS
from runtime.environments.terminal.environment import TerminalTask
from runtime.environments.unit_tests.suites import CODE_COLUMNS
from runtime.jobs.auditing.testing import reference_of
from runtime.judges.evidence import cut, turns_of
from runtime.rules.group import FinishedGroup
from runtime.rules.workspace import diffs, read_originals
from runtime.sandbox.protocol import Sandbox
from runtime.tasks.chats import as_texts
from runtime.tasks.task import Task

MOST_OF_A_COLUMN = 20_000


def brief(task: Task) -> dict[str, str]:
    """Returns a task's text for a judge, with the tests and the reference solution that the agent never sees."""
    columns = task.columns
    scripts = TerminalTask.model_validate(columns).tests_files if columns.get("tests_files") else {}
    asserts = "\n".join(text for name in CODE_COLUMNS for text in as_texts(columns.get(name)))
    parts = {
        "task": "\n\n".join(message["content"] for message in task.messages),
        "hidden_tests": columns.get("test_patch") or b"\n\n".join(scripts.values()).decode(errors="replace") or asserts,
        "test_command": columns.get("test_command"),
        "reference_solution": reference_of(task) or columns.get(REFERENCE_STEPS) or task.answer,
    }
    return {name: cut(str(text), MOST_OF_A_COLUMN) for name, text in parts.items() if text not in (None, "")}


async def attempts(group: FinishedGroup, untouched: Sandbox | None) -> list[dict[str, Any]]:
    """Returns the patch and the turns of each attempt that was graded, as evidence for a `Question`."""
    changes = {n: group.changes(n) for n in group.valid}
    originals = await read_originals(untouched, changes.values())
    return [
        {"attempt": n + 1, "patch": "".join(diffs(own, originals).values()), "turns": turns_of(group.sequences[n])}
        for n, own in changes.items()
    ]
