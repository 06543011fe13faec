"""Checks a task's rubric by having the same work judged again and again."""

from runtime.environments.general.environment import GeneralEnvironment
from runtime.environments.judge import JudgeEnvironment
from runtime.environments.protocol import Environment
from runtime.environments.steps import Steps, make_calls, reference_steps
from runtime.jobs.auditing.agreement import AMBIGUOUS_ITEMS, Poll
from runtime.jobs.auditing.findings import TaskRecord, Unchecked
from runtime.jobs.auditing.testing import wrong_solutions
from runtime.rules.group import FinishedGroup
from runtime.rules.workspace import put_changes
from runtime.tasks.chats import as_texts
from runtime.tasks.task import Task


def is_judged(environment: Environment, task: Task) -> bool:
    """Says whether a task has a rubric with items for a judge."""
    if isinstance(environment, GeneralEnvironment):
        return environment.asks_a_judge(task)
    return isinstance(environment, JudgeEnvironment)


async def check_agreement(
    environment: Environment, task: Task, group: FinishedGroup | None, record: TaskRecord, poll: Poll
) -> None:
    """Polls the judges on a task's own solutions and on any rollouts, and records the items on which they differ.

    An item that the task already marks as ambiguous counts in the figures, but is no finding.
    """
    for name, steps in _own_solutions(task).items():
        async with environment.episode(task) as episode:
            await make_calls(episode, steps)
            await poll.take(episode, steps.as_rollout(task), name)
    if group:
        await _poll_on_rollouts(group, poll)
    if not poll.votes:
        raise Unchecked("it has no solution, answer or rollout to judge")
    record.agreement = poll.agreement
    known = as_texts(task.columns.get(AMBIGUOUS_ITEMS))
    for item, account in poll.ambiguous.items():
        if item not in known:
            record.add("ambiguous", f"The verdicts on '{item}' differ for the same work.", account)


async def _poll_on_rollouts(group: FinishedGroup, poll: Poll) -> None:
    task = group.sample.task
    for n in group.valid:
        sequence = group.sequences[n]
        async with group.environment.episode(task) as episode:
            # A judge reads only files and the reply, so the rollout's calls need not be made again.
            if episode.sandbox and sequence.changes:
                await put_changes(episode.sandbox, sequence.changes)
            rollout = await sequence.as_rollout_with_media(task, group.sample.source)
            await poll.take(episode, rollout, f"rollout {n + 1}")


def _own_solutions(task: Task) -> dict[str, Steps]:
    reference = reference_steps(task) or (Steps(reply=str(task.answer)) if task.answer not in (None, "") else None)
    wrong = {f"the solution '{name}'": steps for name, steps in wrong_solutions(task).items()}
    return {"the reference": reference, **wrong} if reference else wrong
