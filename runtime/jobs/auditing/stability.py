"""Checks that a task's tests fail before the reference solution and pass after it, every time."""

from contextlib import aclosing

from runtime.environments.code.results import read_results
from runtime.environments.protocol import Environment
from runtime.environments.steps import Steps, reference_steps
from runtime.jobs.auditing.findings import TaskRecord, Unchecked
from runtime.jobs.auditing.testing import DoesNotApply, Outcome, reruns, solution_of
from runtime.tasks.chats import as_texts
from runtime.tasks.task import Task

WORDS = {True: "passed", False: "failed"}
NO_REFERENCE = "it has no 'patch' or 'solution' column"


async def check_stability(environment: Environment, task: Task, record: TaskRecord, count: int) -> None:
    """Runs the tests `count` times before the reference solution and after it, and records what is wrong with them."""
    if (before := await _steady_outcome(environment, task, None, record, count)) is None:
        return
    if before.passed:
        record.add("passes-untouched", "The tests pass with nothing changed.", before.output)
        return
    if (reference := solution_of(environment, task) or reference_steps(task)) is None:
        raise Unchecked(f"{NO_REFERENCE}, so the tests ran only on the untouched task")
    try:
        after = await _steady_outcome(environment, task, reference, record, count)
    except DoesNotApply as error:
        record.add("broken", "The reference patch does not apply.", str(error))
        return
    if after and not after.passed:
        record.add("broken", "The tests fail with the reference solution.", after.output)
    elif after and (wrong := _not_as_listed(task, read_results(before.output), read_results(after.output))):
        record.add("broken", "Some tests are not fail-to-pass or pass-to-pass as listed.", "\n".join(wrong))


async def _steady_outcome(
    environment: Environment, task: Task, solution: str | Steps | None, record: TaskRecord, count: int
) -> Outcome | None:
    """Returns the outcome that all reruns share. At the first that differs or gives no reward, it returns None."""
    state, seen = "with the reference solution" if solution else "untouched", list[Outcome]()
    async with aclosing(reruns(environment, task, solution, count)) as outcomes:
        async for outcome in outcomes:
            if outcome.passed is None:
                record.add("ungraded", f"Run {len(seen) + 1} gave no reward, {state}.", outcome.output)
                return None
            seen.append(outcome)
            first, now = _results(seen[0]), _results(outcome)
            if name := next((name for name in first if now.get(name, first[name]) != first[name]), None):
                summary = f"{name} {WORDS[first[name]]} in run 1 and {WORDS[now[name]]} in run {len(seen)}, {state}."
                record.add("flaky", summary, f"Run 1:\n{seen[0].output}\n\nRun {len(seen)}:\n{outcome.output}")
                return None
    return seen[0]


def _results(outcome: Outcome) -> dict[str, bool]:
    # One by one too, since a test that always fails would hide another that sometimes does.
    return read_results(outcome.output) | {"The tests": bool(outcome.passed)}


def _not_as_listed(task: Task, before: dict[str, bool], after: dict[str, bool]) -> list[str]:
    """Describes each test whose result contradicts the task's lists. One with no result may not have been reached."""
    return [
        f"{name} is in {column}, and {WORDS[results[name]]} {when} the reference solution."
        for column, at_first in (("FAIL_TO_PASS", False), ("PASS_TO_PASS", True))
        for name in as_texts(task.columns.get(column) or task.columns.get(column.lower()))
        for when, results, wanted in (("before", before, at_first), ("after", after, True))
        if results.get(name, wanted) != wanted
    ]
