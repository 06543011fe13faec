"""A sandboxed task's own solution, which the audit, `rollhouse grade` and the code grader's control run all use.

`reference_of` finds the solution, and `has_reference` says whether there is one. There are two ways to play it:
`apply_solution` runs it in a sandbox, and `reference_commands` gives shell commands for the bash tool.
"""

import base64

from runtime.environments.code.patches import is_patch, reverse_patch
from runtime.environments.protocol import Episode
from runtime.environments.steps import Steps, make_calls
from runtime.sandbox.protocol import Sandbox
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.published.layouts import SWE_SMITH, layout_of
from runtime.tasks.task import Task

REFERENCE_COLUMNS = ("patch", "solution", "solve_script")
SCRATCH_FILE = "/tmp/.rollhouse-reference"
# Its base64 form fits in one command of the bash tool.
BYTES_PER_COMMAND = 75_000


class DoesNotApply(Exception):
    """A patch does not fit the task's files."""


def reference_of(task: Task) -> str | None:
    """Returns the task's own solution, which is a diff or else a shell script."""
    given = (task.columns.get(name) for name in REFERENCE_COLUMNS)
    solution = next((text for text in given if isinstance(text, str) and text.strip()), None)
    # SWE-smith's patch makes the bug.
    return reverse_patch(solution) if solution and layout_of(task.columns) is SWE_SMITH else solution


def has_reference(task: Task) -> bool:
    """Says whether the task has a patch or a script that solves it."""
    return reference_of(task) is not None


async def apply_solution(sandbox: Sandbox, solution: str) -> None:
    """Applies a diff, or runs a script, in the sandbox. Raises DoesNotApply for a diff that does not fit."""
    done = await sandbox.run(_player_of(solution), stdin=_as_input(solution))
    # A script's last command may fail harmlessly, so the tests are left to say.
    if done.exit_code != 0 and is_patch(solution):
        raise DoesNotApply(done.stderr)


async def play_solution(episode: Episode, solution: str | Steps) -> None:
    """Does in an episode what a solution does, whether it is a diff, a script or tool calls."""
    if isinstance(solution, Steps):
        await make_calls(episode, solution)
    else:
        assert episode.sandbox, "A task that has a solution to apply has a sandbox."
        await apply_solution(episode.sandbox, solution)


def reference_commands(spec: EnvironmentSpec, task: Task) -> list[str] | None:
    """Returns shell commands that apply the task's own solution, or None if it has none that a shell can apply.

    The solution travels as base64, so neither the shell's quoting nor a tool-call format can alter it.
    """
    solution = reference_of(task)
    if solution is None or not spec.traits.has_shell_solutions:
        return None
    content = _as_input(solution)
    player = _player_of(solution)
    pieces = [content[start : start + BYTES_PER_COMMAND] for start in range(0, len(content), BYTES_PER_COMMAND)]
    printers = [f"echo {base64.b64encode(piece).decode()} | base64 -d" for piece in pieces]
    if len(printers) == 1:
        return [f"{printers[0]} | {player}"]
    writers = [f"{printer} >>{SCRATCH_FILE}" for printer in printers]
    return [*writers, f"{{ rm {SCRATCH_FILE}; {player}; }} <{SCRATCH_FILE}"]


def _player_of(solution: str) -> str:
    """Returns the command that takes the solution on its standard input."""
    if is_patch(solution):
        return "git apply --whitespace=nowarn"
    # The script is read whole first, or a command in it that reads its input would swallow the rest.
    return "bash -c 'eval \"$(cat)\"'"


def _as_input(solution: str) -> bytes:
    return solution.removesuffix("\n").encode(errors="replace") + b"\n"
