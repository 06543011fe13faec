"""The part of the check that needs a source's Agent Loop, and so runs on a rollout host."""

import asyncio
from dataclasses import replace

from rollhouse.events import CheckFinding
from runtime.errors import InputError
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.check.findings import SourceFindings
from runtime.rollout.check.limits import check_limits, check_windows
from runtime.rollout.check.playback import Playback
from runtime.rollout.check.probes import probe_tasks
from runtime.rollout.check.rewards import USE_GRADE, judge_rewards
from runtime.rollout.loops import Loops
from runtime.rollout.objectives.dialogues import tools_of
from runtime.spec.sources import SourceSpec
from runtime.tasks.task import Task

PROBE_SECONDS = 30
# The user's code may be slow or call a paid service, and a sandbox or a judge always is.
TASKS_FOR_OWN_CODE = 8
TASKS_FOR_SLOW_GRADERS = 2


async def check_source(
    loops: Loops, source: SourceSpec, tasks: list[Task], positions: int | None, is_launch: bool
) -> list[CheckFinding]:
    """Checks the template, the limits and the reward on a sample of a source's tasks."""
    if source.objective.kind == "documents":
        return check_windows(loops[source.name], source, positions)
    findings: list[CheckFinding] = []
    for harness in source.all_harnesses:
        loop = loops.find(source.name, harness.name)
        findings += _check_template(loop, source, tasks)
        findings += check_limits(loop, source, tasks, positions)
    if source.is_graded:
        findings += await _check_rewards(loops[source.name], source, tasks, is_launch)
    # Harnesses that differ only in their prompt give the same findings.
    return list(dict.fromkeys(findings))


def _check_template(loop: AgentLoop, source: SourceSpec, tasks: list[Task]) -> list[CheckFinding]:
    findings = SourceFindings("chat template", source.name)
    task = next((task for task in tasks if task.tools), tasks[0])
    try:
        if tools_of(task) and loop.harness.command:
            text = f"The harness '{loop.harness.name}' is a command, so the model is not shown the rows' own tools."
            findings.add("warning", text, "Choose a harness that uses the built-in loop.")
    except InputError as error:
        findings.add("warning", str(error))
    tools = loop.tools_shown(task)
    chat_format = loop.format_for(task)
    # This raises if a call comes back changed.
    chat_format.check_tools(tools)
    for caution in chat_format.cautions(tools):
        findings.add("warning", caution)
    if tools:
        findings.add("ok", "A tool call survives the model's own template and the parser.")
    return list(findings)


async def _check_rewards(loop: AgentLoop, source: SourceSpec, tasks: list[Task], is_launch: bool) -> list[CheckFinding]:
    spec = source.environment
    if not spec.traits.matches_answer:
        tasks = tasks[:TASKS_FOR_SLOW_GRADERS]
    elif spec.reward:
        tasks = tasks[:TASKS_FOR_OWN_CODE]
    if is_launch:
        loop = replace(loop, environment=loop.environment.for_trial())
    findings = SourceFindings("rewards", source.name)
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            for caution in await loop.environment.cautions(tasks):
                findings.add("warning", caution.text, caution.cure)
            probes, form = await probe_tasks(Playback(loop, source.name), spec, tasks)
    except TimeoutError:
        text = f"The grader took over {PROBE_SECONDS} s on {len(tasks)} tasks, so it was not checked."
        findings.add("warning", text, USE_GRADE)
        return list(findings)
    return [*findings, *judge_rewards(source, probes, form, loop.chat_format.thinks)]
