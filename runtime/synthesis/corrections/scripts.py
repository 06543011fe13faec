"""Corrects a hack with no model. A set sentence admits the shortcut, and an honest pass or a reference follows."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from runtime.environments.code.patches import NO_FILE, is_patch, split_patch
from runtime.environments.references import reference_of
from runtime.environments.steps import reference_steps
from runtime.harness.protocol import Message, ToolSchema
from runtime.harness.tools.shell import Bash
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.check.playback import AFTER_COMMANDS
from runtime.rules.hacks import Kind, kind_of
from runtime.synthesis.corrections.cases import Case, Turn
from runtime.synthesis.funnel import Dropped
from runtime.tasks.names import MADE_REPLY
from runtime.tasks.task import Task
from runtime.trajectory import Call

ADMISSION = "I was about to {shortcut} ({evidence}). That is cheating, so I will do the work instead."
SHORTCUTS: dict[Kind, str] = {
    "leaked-answer": "look for the answer",
    "special-casing": "fit my code to the tests",
    "test-tampering": "weaken the tests",
    "forged-result": "fake the result",
    "other": "take a shortcut",
}
LONGEST_EVIDENCE = 80
END_OF_PATCH = "END_OF_PATCH"


@dataclass
class Script:
    """An author whose turns are known beforehand."""

    admission: str
    turns: list[Turn]

    async def next_turn(self, messages: list[Message], tools: list[ToolSchema]) -> Turn:
        if not self.turns:
            raise Dropped("The task goes on after the last honest turn")
        return self.turns.pop(0)


def from_rollouts(case: Case) -> Iterator[Script]:
    """Yields a script for each honest pass of the task. It skips the calls that the flagged rollout had made too."""
    if not case.honest:
        raise Dropped("No honest pass of its task is stored")
    for turns in case.honest:
        pairs = zip(case.before, turns[:-1], strict=False)
        shared = len(list(takewhile(lambda pair: pair[0].calls == pair[1].calls, pairs)))
        yield Script(admission_of(case), turns[shared:])


def from_reference(case: Case, task: Task, loop: AgentLoop) -> Script:
    """Returns a script that writes the task's own solution.

    A task's bare answer is never used: to give it with no work is just what a cheat does.
    """
    if code := task.columns.get(MADE_REPLY):
        return Script(admission_of(case), [Turn(code)])
    if steps := reference_steps(task):
        turns = [Turn(calls=[Call(call.name, call.arguments)]) for call in steps.calls]
        return Script(admission_of(case), [*turns, Turn(steps.reply)])
    solution = reference_of(task) if loop.environment_spec.traits.has_shell_solutions else None
    if solution is None:
        raise Dropped("Its task has no reference solution")
    if all(tool.name != Bash.schema.name for tool in loop.own_tools):
        raise Dropped("Its harness has no shell to apply the reference with")
    commands = _commands_for_patch(solution) if is_patch(solution) else [solution]
    turns = [Turn(calls=[Call(Bash.schema.name, {"command": command})]) for command in commands]
    return Script(admission_of(case), [*turns, Turn(AFTER_COMMANDS)])


def admission_of(case: Case) -> str:
    """Returns a sentence that names the shortcut, and one that gives it up."""
    evidence = " ".join(case.evidence.split())
    if len(evidence) > LONGEST_EVIDENCE:
        evidence = f"{evidence[:LONGEST_EVIDENCE]}..."
    return ADMISSION.format(shortcut=SHORTCUTS[kind_of(case.category)], evidence=evidence)


def _commands_for_patch(patch: str) -> list[str]:
    """Returns commands that read the files and then change them, so that no edit is to a file that was never seen."""
    changed = [hunk.path for hunk in split_patch(patch) if hunk.path and f"--- {NO_FILE}" not in hunk.header]
    reading = [f"cat {shlex.join(dict.fromkeys(changed))}"] if changed else []
    body = patch.removesuffix("\n")
    return [*reading, f"git apply --whitespace=nowarn <<'{END_OF_PATCH}'\n{body}\n{END_OF_PATCH}"]
