"""`rollhouse grade`: scores given replies, or the tasks' own references, through the path that training uses."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Coroutine, Iterable
from itertools import chain, islice
from typing import Any

from runtime.environments.references import reference_commands
from runtime.environments.steps import reference_steps
from runtime.errors import InputError, suggest
from runtime.launch.checking.replies import GivenReply
from runtime.launch.checking.standalone import OpenSpec
from runtime.rollout.check.answer_forms import AnswerForm, answer_text
from runtime.rollout.check.playback import Playback, ScriptedTurn
from runtime.rollout.check.probes import find_form
from runtime.rules.guard import Guard
from runtime.rules.hacks import HackAudit
from runtime.spec.penalties import Binding, Grader
from runtime.spec.sources import SourceSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward, Sequence

# One line of output.
Grade = dict[str, Any]
# Rollouts at once. One that opens a sandbox holds processes and memory, and its tests have a time limit.
REPLIES_AT_ONCE = 16
SANDBOXES_AT_ONCE = 2
DETECTORS = (Guard(kind="guard"), HackAudit(kind="hack_audit"))
EXPERIMENTS = Binding.model_validate({"name": "experiments", "rule": "hack_audit", "strategy": "monitor"})


def grade_replies(opened: OpenSpec, replies: list[tuple[str, GivenReply]]) -> AsyncIterator[Grade]:
    """Grades each reply, in order. Every row's task is found first, so that a mistake stops it before any output."""
    matches = _index_tasks(opened, {reply.task for _, reply in replies})
    located = [(*_locate(opened, matches, place, reply), reply) for place, reply in replies]
    has_commands = any(reply.commands for _, reply in replies)
    return _in_order((_grade_reply(opened, *entry) for entry in located), _at_once(opened, has_commands))


def grade_references(opened: OpenSpec) -> AsyncIterator[Grade]:
    """Grades each task's own answer, solution or patch."""
    gradings = (
        _grade_reference(opened, source, task)
        for source in opened.spec.all_sources
        for task in _tasks_of(opened, source)
    )
    return _in_order(gradings, _at_once(opened, has_commands=False))


async def _grade_reply(opened: OpenSpec, source: SourceSpec, task: Task, given: GivenReply) -> Grade:
    playback = _playback(opened, source, EXPERIMENTS)
    texts = given.turns if given.reply is None else [*given.turns, given.reply]
    last = ScriptedTurn(texts[-1], given.cut_off) if texts else None
    if last and not given.commands:
        return _grade_of(source, task, await playback.play(task, *map(ScriptedTurn, texts[:-1]), last))
    return _grade_of(source, task, await playback.play_commands(task, given.commands or [], last))


async def _grade_reference(opened: OpenSpec, source: SourceSpec, task: Task) -> Grade:
    playback, environment = _playback(opened, source), source.environment
    if commands := reference_commands(environment, task):
        return _grade_of(source, task, await playback.play_commands(task, commands))
    if steps := reference_steps(task):
        return _grade_of(source, task, await playback.play_steps(task, steps))
    if task.answer is None:
        return _line(source, task, Reward.invalid("the task has no answer, solution or patch"), [])

    async def play(form: AnswerForm) -> Sequence:
        return await playback.play(task, playback.saying(task, form.write(answer_text(task))))

    sequence = await play(AnswerForm())
    # A built-in grader may look for the answer in a box, or by a pattern. The user's own reward gets it as it stands.
    if not sequence.reward.passed and environment.traits.matches_answer and not environment.reward:
        sequence = await play(await find_form(playback, [task]))
    return _grade_of(source, task, sequence)


def _playback(opened: OpenSpec, source: SourceSpec, *more: Binding) -> Playback:
    """Returns a playback under the run's own rules that need no judge, since one may block a call."""
    loop = opened.host.loops[source.name]
    own = [
        binding
        for binding in opened.spec.penalties
        if binding.mode != "off" and binding.covers(source.name, loop.harness.name) and _needs_no_judge(binding)
    ]
    return Playback(loop, source.name, (*own, *more))


def _needs_no_judge(binding: Binding) -> bool:
    rule = binding.rule
    return rule is not None and not isinstance(rule, Grader) and not rule.model_dump().get("judge")


def _grade_of(source: SourceSpec, task: Task, sequence: Sequence) -> Grade:
    if not source.environment.gives_reward:
        return _line(source, task, Reward.invalid("the environment 'none' gives no reward"), [])
    flags = [flag for finding in sequence.findings.values() for flag in finding.flags]
    flags += [flag for detector in DETECTORS for flag in detector.audit(sequence)]
    distinct = dict.fromkeys((flag.category, flag.verdict) for flag in flags)
    line = _line(source, task, sequence.reward, [{"category": name, "verdict": verdict} for name, verdict in distinct])
    return line | ({"unchecked": sequence.unchecked} if sequence.unchecked else {})


def _line(source: SourceSpec, task: Task, reward: Reward, flags: list[dict[str, str]]) -> Grade:
    line = {
        "task": task.id,
        "reward": reward.value,
        "passed": bool(reward.passed),
        "cause": reward.cause,
        "flags": flags,
    }
    more = {"source": source.name, "parts": reward.parts, "details": reward.details, "traceback": reward.traceback}
    return line | {name: value for name, value in more.items() if value}


def _tasks_of(opened: OpenSpec, source: SourceSpec) -> Iterable[Task]:
    tasks = opened.tasks[source.name]
    return chain(tasks.train, tasks.held_out)


def _index_tasks(opened: OpenSpec, wanted: set[str]) -> dict[str, list[tuple[SourceSpec, Task]]]:
    matches = defaultdict(list)
    for source in opened.spec.all_sources:
        for task in _tasks_of(opened, source):
            if task.id in wanted:
                matches[task.id].append((source, task))
    return matches


def _locate(
    opened: OpenSpec, matches: dict[str, list[tuple[SourceSpec, Task]]], place: str, reply: GivenReply
) -> tuple[SourceSpec, Task]:
    names = [source.name for source in opened.spec.all_sources]
    if reply.source is not None and reply.source not in names:
        raise InputError(f"{place}: there is no source named '{reply.source}'. {suggest(reply.source, names)}")
    found = [(source, task) for source, task in matches[reply.task] if reply.source in (None, source.name)]
    if not found:
        some = ", ".join(f"'{task.id}'" for task in islice(_tasks_of(opened, opened.spec.sources[0]), 3))
        cure = f"`rollhouse datasets preview` and `rollhouse datasets rows` print the ids, such as {some}."
        raise InputError(f"{place}: there is no task '{reply.task:.80}'. {cure}")
    if len(found) > 1:
        owners = ", ".join(source.name for source, _ in found)
        raise InputError(f"{place}: several sources have a task '{reply.task}'. Add a 'source' to the row: {owners}.")
    return found[0]


def _at_once(opened: OpenSpec, has_commands: bool) -> int:
    sources = opened.spec.all_sources
    grades_replies = all(source.environment.traits.grades_reply for source in sources)
    has_sandbox = has_commands or any(opened.host.loops[source.name].needs_sandbox for source in sources)
    return REPLIES_AT_ONCE if grades_replies and not has_sandbox else SANDBOXES_AT_ONCE


async def _in_order(gradings: Iterable[Coroutine[Any, Any, Grade]], at_once: int) -> AsyncIterator[Grade]:
    """Runs a few gradings at a time, and gives their results in the order in which they were asked for."""
    running: deque[asyncio.Task[Grade]] = deque()
    try:
        for grading in gradings:
            running.append(asyncio.create_task(grading))
            if len(running) >= at_once:
                yield await running.popleft()
        while running:
            yield await running.popleft()
    finally:
        for task in running:
            task.cancel()
