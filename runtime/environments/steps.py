"""Solutions that are written as tool calls and a final reply, for tasks that no shell script could solve."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rollhouse.rollout import Rollout
from runtime.environments.protocol import Episode
from runtime.errors import ToolError
from runtime.harness.protocol import ToolCall
from runtime.harness.tools.shell import Bash
from runtime.sandbox.protocol import SandboxError
from runtime.tasks.chats import is_blank, parsed
from runtime.tasks.task import Task
from runtime.usercode.pool import CodeError

REFERENCE_STEPS = "reference_steps"
# By name, solutions that must fail.
WRONG_STEPS = "wrong_steps"
FORM = "a list of {tool, arguments}, which may end with {reply}"


@dataclass(frozen=True)
class Steps:
    """What an agent might do, and then say. With neither, it does nothing."""

    calls: list[ToolCall] = field(default_factory=list)
    reply: str = ""

    @classmethod
    def read(cls, cell: Any) -> "Steps":
        """Reads a row's form of them. Raises ValueError if the cell has another."""
        entries = parsed(cell)
        if not isinstance(entries, list):
            raise ValueError(f"expected {FORM}")
        calls, reply = [], ""
        for place, entry in enumerate(entries, 1):
            match entry:
                case {"tool": str(name)} if isinstance(arguments := parsed(entry.get("arguments") or {}), dict):
                    # Parquet gives each call the arguments of all the others too, as nulls.
                    calls.append(ToolCall(name, {key: value for key, value in arguments.items() if value is not None}))
                case {"reply": str(text)} if place == len(entries):
                    reply = text
                case _:
                    raise ValueError(f"expected {FORM}, but step {place} is {entry!r:.80}")
        return cls(calls, reply)

    def as_cell(self) -> list[dict[str, Any]]:
        """Returns them as a row holds them."""
        return [*({"tool": call.name, "arguments": call.arguments} for call in self.calls), {"reply": self.reply}]

    @property
    def script(self) -> str:
        """Its shell commands, each on a new line."""
        return "\n".join(str(call.arguments.get("command")) for call in self.calls if call.name == Bash.schema.name)

    def as_rollout(self, task: Task) -> Rollout:
        """Returns what a grader is given once the calls have been made."""
        return Rollout(task.messages, [], self.reply, task.answer, task.columns)


@dataclass(frozen=True)
class CallResult:
    """What one call gave."""

    tool: str
    output: str
    has_failed: bool = False


def reference_steps(task: Task) -> Steps | None:
    """Returns the task's own solution, if it has one of this form."""
    with suppress(ValueError):
        return Steps.read(task.columns.get(REFERENCE_STEPS))
    return None


def wrong_steps(task: Task) -> dict[str, Steps]:
    """Returns the task's wrong solutions, by name. Raises ValueError if its column has another form."""
    cell = task.columns.get(WRONG_STEPS)
    named = {} if is_blank(cell) else parsed(cell)
    if not isinstance(named, dict):
        raise ValueError(f"expected names, each with {FORM}")
    return {name: Steps.read(steps) for name, steps in named.items() if steps is not None}


def problem_in_steps(task: Task) -> str | None:
    """Says what is wrong with the form of a task's solutions, if anything is."""
    try:
        if not is_blank(cell := task.columns.get(REFERENCE_STEPS)):
            Steps.read(cell)
    except ValueError as error:
        return f"in its '{REFERENCE_STEPS}', {error}"
    try:
        wrong_steps(task)
    except ValueError as error:
        return f"in its '{WRONG_STEPS}', {error}"
    return None


async def make_calls(episode: Episode, steps: Steps) -> list[CallResult]:
    """Makes each call in turn, and goes on after one that fails. Raises SandboxError if a tool's server dies."""
    try:
        return [await _call(episode, call) for call in steps.calls]
    except CodeError as error:
        raise SandboxError(str(error)) from None


async def _call(episode: Episode, call: ToolCall) -> CallResult:
    if call.name == Bash.schema.name and episode.sandbox and isinstance(command := call.arguments.get("command"), str):
        done = await episode.sandbox.run(command)
        return CallResult(call.name, done.stdout + done.stderr, has_failed=done.exit_code != 0)
    tool = next((tool for tool in episode.tools if tool.schema.name == call.name), None)
    if tool is None:
        return CallResult(call.name, "There is no such tool, or it takes other arguments.", has_failed=True)
    try:
        return CallResult(call.name, str(await tool.call(call.arguments)))
    except ToolError as error:
        return CallResult(call.name, str(error), has_failed=True)
