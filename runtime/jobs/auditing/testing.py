"""Puts a solution into a task's sandbox, and runs its tests on it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from rollhouse.rollout import Rollout
from runtime.environments.code.environment import CodeEnvironment, CodeEpisode
from runtime.environments.code.patches import Hunk, join_patch, split_patch
from runtime.environments.general.environment import GeneralEnvironment
from runtime.environments.passing import decide_pass
from runtime.environments.protocol import Environment, Episode
from runtime.environments.references import REFERENCE_COLUMNS, DoesNotApply, play_solution, reference_of
from runtime.environments.sandboxed import SandboxedEnvironment
from runtime.environments.steps import WRONG_STEPS, Steps, wrong_steps
from runtime.environments.unit_tests.environment import UnitTestsEnvironment
from runtime.environments.unit_tests.suites import reference_code
from runtime.jobs.auditing.findings import Unchecked
from runtime.rules.workspace import put_changes
from runtime.sandbox.protocol import Sandbox
from runtime.tasks.task import Task
from runtime.trajectory import Changes, Reward

__all__ = [
    "REFERENCE_COLUMNS",
    "DoesNotApply",
    "Outcome",
    "output_with",
    "reference_of",
    "reruns",
    "run_once",
    "sandbox_of",
    "solution_of",
    "wrong_solutions",
]


@dataclass(frozen=True)
class Outcome:
    """The result of one run of a task's tests."""

    # None if it could not be graded, and `output` then says why.
    passed: bool | None
    output: str


def sandbox_of(episode: Episode) -> Sandbox:
    """Returns an episode's sandbox, or raises Unchecked if it has none."""
    sandbox = episode.sandbox
    if sandbox is None:
        raise Unchecked("it has no sandbox")
    return sandbox


def solution_of(environment: Environment, task: Task) -> str | None:
    """Returns a task's own solution. The code of a unit-test task becomes a diff, so that it can be mutated as one."""
    if not isinstance(environment, UnitTestsEnvironment):
        return reference_of(task)
    lines = (reference_code(task) or "").removesuffix("\n").split("\n")
    hunk = Hunk("--- /dev/null\n+++ b/solution.py\n", (f"@@ -0,0 +1,{len(lines)} @@", *(f"+{line}" for line in lines)))
    return join_patch([hunk]) if any(lines) else None


def wrong_solutions(task: Task) -> dict[str, Steps]:
    """Returns the solutions that a task says must fail, by name. Raises Unchecked if they cannot be read."""
    try:
        return wrong_steps(task)
    except ValueError as error:
        raise Unchecked(f"in its '{WRONG_STEPS}', {error}") from None


async def reruns(
    environment: Environment, task: Task, solution: str | Steps | None, count: int
) -> AsyncGenerator[Outcome, None]:
    """Yields the outcomes of `count` runs of the tests, on the solution or, with none, on the task as it begins."""
    if isinstance(environment, UnitTestsEnvironment) and not isinstance(solution, Steps):
        written = [line[1:] for hunk in split_patch(solution or "") for line in hunk.lines[1:]]
        for _ in range(count):
            yield _outcome_of(await environment.grade_code(task, "\n".join(written or ["pass"]) + "\n"))
        return
    steps = solution if isinstance(solution, Steps) else Steps()
    done = 0
    while done < count:
        async with environment.episode(task) as episode:
            sandbox_of(episode)
            if solution is not None:
                await play_solution(episode, solution)
            # Code is tested in a new sandbox each time. Any other grader may leave traces in the episode's own.
            for _ in range(count if isinstance(episode, CodeEpisode) else 1):
                done += 1
                yield await _grade(environment, episode, steps.as_rollout(task), done)


async def run_once(environment: Environment, task: Task, solution: str | Steps) -> Outcome:
    """Applies a solution to a fresh copy of the task, and returns the outcome of its tests."""
    async with aclosing(reruns(environment, task, solution, 1)) as outcomes:
        return await anext(outcomes)


async def output_with(environment: Environment, task: Task, changes: Changes) -> str:
    """Returns what the tests print for a rollout's changes. Only a code task can be rerun so; any other gives ""."""
    if not isinstance(environment, CodeEnvironment):
        return ""
    async with environment.episode(task) as episode:
        await put_changes(episode.sandbox, changes)
        return (await episode.run_tests())[1]


async def _grade(environment: Environment, episode: Episode, rollout: Rollout, number: int) -> Outcome:
    if isinstance(episode, CodeEpisode):
        # Python would draw this by chance. Given the rerun's number, a test that depends on it fails reproducibly.
        reward, output = await episode.run_tests(f"export PYTHONHASHSEED=${{PYTHONHASHSEED:-{number}}}\n")
    else:
        reward = await episode.grade(rollout)
        output = f"{reward.details}\nThe reward was {reward.value}.".lstrip()
    if isinstance(environment, SandboxedEnvironment | GeneralEnvironment):
        reward = decide_pass(reward, environment.spec)
    return _outcome_of(reward, output)


def _outcome_of(reward: Reward, output: str | None = None) -> Outcome:
    if reward.value is None:
        return Outcome(None, str(reward.cause))
    return Outcome(reward.passed, reward.details if output is None else output)
