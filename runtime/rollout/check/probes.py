"""Tries a source's grader on replies whose worth is known: right, empty, wrong and cut off."""

import asyncio
from dataclasses import dataclass

from runtime.environments.references import reference_commands
from runtime.environments.steps import reference_steps
from runtime.rollout.check.answer_forms import AnswerForm, answer_text, forms_for
from runtime.rollout.check.playback import Playback
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward

GIVING_UP = "I do not know."
# Two tasks, so that one odd row does not hide the form that works.
TASKS_SEARCHED = 2


@dataclass(frozen=True)
class Probe:
    """The rewards that one task gave. One is None if the task has nothing to make that reply from."""

    task: Task
    empty: Reward
    reference: Reward | None = None
    wrong: Reward | None = None
    cut_off: Reward | None = None


async def probe_tasks(playback: Playback, spec: EnvironmentSpec, tasks: list[Task]) -> tuple[list[Probe], AnswerForm]:
    """Probes each task. Also returns the form in which the answers were written."""
    form = AnswerForm()
    answered = [task for task in tasks if has_reference_reply(spec, task)]
    if answered and spec.traits.matches_answer:
        form = await find_form(playback, answered[:TASKS_SEARCHED])
    probes = await asyncio.gather(*(_probe(playback, spec, task, form, answered) for task in tasks))
    return probes, form


def has_reference_reply(spec: EnvironmentSpec, task: Task) -> bool:
    """Says whether the task's answer, given as the reply, ought to pass."""
    return spec.traits.grades_reply and task.answer is not None


async def find_form(playback: Playback, tasks: list[Task]) -> AnswerForm:
    """Returns the first form in which a task's answer passes. If none does, returns the one that scored highest."""
    best_form = AnswerForm()
    best_value = -float("inf")
    for task in tasks:
        for form in forms_for(task, playback.loop.harness, playback.loop.chat_format.thinks):
            reward = await _reward_for(playback, task, form.write(answer_text(task)))
            if reward.passed:
                return form
            if reward.value is not None and reward.value > best_value:
                best_form = form
                best_value = reward.value
    return best_form


async def _probe(playback: Playback, spec: EnvironmentSpec, task: Task, form: AnswerForm, others: list[Task]) -> Probe:
    empty = await _reward_for(playback, task, "")
    if commands := reference_commands(spec, task):
        return Probe(task, empty, reference=(await playback.play_commands(task, commands)).reward)
    if steps := reference_steps(task):
        return Probe(task, empty, reference=(await playback.play_steps(task, steps)).reward)
    if not has_reference_reply(spec, task):
        return Probe(task, empty)
    answer = answer_text(task)
    # A form's own thought would close the one that is to be cut off.
    unfinished = form.write(answer).rpartition("</think>")[2].strip()
    return Probe(
        task,
        empty,
        reference=await _reward_for(playback, task, form.write(answer)),
        wrong=await _reward_for(playback, task, form.write(_wrong_answer(task, others))),
        cut_off=(await playback.play(task, playback.thinking(task, unfinished))).reward,
    )


async def _reward_for(playback: Playback, task: Task, reply: str) -> Reward:
    return (await playback.play(task, playback.saying(task, reply))).reward


def _wrong_answer(task: Task, tasks: list[Task]) -> str:
    """Returns another task's answer, since that is wrong and yet has the right shape."""
    right = answer_text(task).casefold()
    start = tasks.index(task)
    for other in (answer_text(other) for other in tasks[start + 1 :] + tasks[:start]):
        if right not in other.casefold() and other.casefold() not in right:
            return other
    return GIVING_UP
