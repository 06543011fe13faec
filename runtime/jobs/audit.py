"""Audits one source's tasks: first the checks that need no model, and then its rollouts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from runtime.environments.protocol import Environment
from runtime.environments.unit_tests.environment import UnitTestsEnvironment
from runtime.errors import InputError
from runtime.jobs import study
from runtime.jobs.auditing.agreement import Poll
from runtime.jobs.auditing.findings import Part, Summary, TaskRecord, summarise
from runtime.jobs.auditing.judging import check_agreement, is_judged
from runtime.jobs.auditing.probing import probe
from runtime.jobs.auditing.review import note_hacks, review
from runtime.jobs.auditing.screening import screen
from runtime.jobs.auditing.stability import check_stability
from runtime.jobs.auditing.strength import check_strength
from runtime.jobs.context import JobContext
from runtime.jobs.environment import open_environment
from runtime.jobs.kinds import JobKind
from runtime.jobs.transcripts import keep_transcript
from runtime.judges.client import Judge
from runtime.judges.usage import charging
from runtime.rules.group import FinishedGroup
from runtime.sandbox.opening import check_sandbox
from runtime.tasks.task import Task


class AuditOptions(study.StudyOptions):
    """The settings of a dataset audit."""

    kind: Literal["audit"] = "audit"
    reruns: int = Field(8, ge=0, le=100)
    """Of the tests, before the reference solution and again after it. 0 leaves the tests unchecked."""
    mutants: int = Field(8, ge=0, le=100)
    """The most damaged copies of each reference patch to try. Sound tests fail them all."""
    rollouts: int = Field(4, ge=0, le=16)
    """Of each task, for its pass rate and for the judge to review. 0 needs no model."""
    judge: str | None = None
    """A registered judge, which hunts for leaks and reviews the rollouts."""
    judgements: int = Field(0, ge=0, le=16)
    """How often the environment's judge marks the same work, to find a rubric's ambiguous items. 0 leaves that out."""
    second_judge: str | None = None
    """A registered judge that marks it as often, for the agreement between judges."""

    @model_validator(mode="after")
    def _has_verdicts_to_compare(self) -> Self:
        if self.second_judge and not self.judgements:
            raise ValueError("a second judge would never be asked. Set judgements to 1 or more.")
        if self.judgements == 1 and not self.second_judge:
            raise ValueError("one judgement has no other to agree with. Set judgements to 2 or more.")
        return self


class AuditResult(Summary):
    """The summary, and how the audit was made. Each task's record is in the job's `tasks.jsonl`."""

    # How many tasks the dataset has.
    of: int
    reruns: int
    rollouts: int
    judge_usage: dict[str, Any]


async def run(job: JobContext, options: AuditOptions) -> AuditResult:
    """Audits the tasks of the spec's one source. With no rollouts, the spec needs no model."""
    judge = study.judge_named(options.judge) if options.judge else None
    tasks = await study.all_tasks(job)
    auditing = DatasetAudit(job, options, judge, tasks[: options.max_tasks])
    with charging({}) as usage:
        await auditing.inspect_sandboxes()
        if options.rollouts:
            await auditing.roll_out()
        elif options.judgements:
            await auditing.judge_own_solutions()
    if not auditing.parts:
        raise InputError("These tasks have no sandbox to check, so only rollouts can audit them. Choose a model.")
    records = sorted(auditing.records.values(), key=lambda record: record.task)
    job.folder.write_lines("tasks", (record.as_json() for record in records))
    return {
        **summarise(records, auditing.parts),
        "of": len(tasks),
        "reruns": options.reruns,
        "rollouts": options.rollouts,
        "judge_usage": usage,
    }


class DatasetAudit:
    """Gathers a record of each task, part by part."""

    def __init__(self, job: JobContext, options: AuditOptions, judge: Judge | None, tasks: list[Task]) -> None:
        self._job = job
        self._options = options
        self._judge = judge
        self._second_judge = study.judge_named(options.second_judge) if options.second_judge else None
        self._tasks = tasks
        self.records = {task.id: TaskRecord(task.id) for task in tasks}
        # Those that were tried on any task.
        self.parts: set[Part] = set()

    async def inspect_sandboxes(self) -> None:
        """Runs the checks that need no model, if the tasks have sandboxes."""
        options = self._options
        (source,) = self._job.task_spec.sources

        async def inspect(task: Task) -> None:
            record = self.records[task.id]
            # The model that writes a function has no sandbox of its own, in which an answer could lie.
            has_workspace = not isinstance(environment, UnitTestsEnvironment)
            if has_workspace:
                with self._part("screening", task):
                    await screen(environment, task, record)
            if options.reruns:
                with self._part("stability", task):
                    await check_stability(environment, task, record, options.reruns)
            if options.reruns and options.mutants:
                with self._part("strength", task):
                    await check_strength(environment, task, record, options.mutants)
            if self._judge and options.tool_turns and has_workspace:
                with self._part("probing", task):
                    await probe(environment, task, record, self._judge, options)

        async with open_environment(source.environment, self._job.task_spec.code) as environment:
            if environment.needs_sandbox:
                await check_sandbox(source.environment, self._tasks)
                await environment.start()
                await study.go_through(self._job, "Checking sandboxes and tests", self._tasks, options, inspect)

    async def roll_out(self) -> None:
        """Rolls each task out for its pass rate, and has the judge review the rollouts."""

        async def attempt(task: Task) -> None:
            with self._part("pass_rates", task) as record:
                group = await study.roll_out(self._job, policy, task, self._options.rollouts)
                record.pass_rate = study.pass_rate(group)
                note_hacks(group, record)
            if self._judge and record.pass_rate is not None:
                with self._part("review", task):
                    await review(group, record, self._judge, self._options)
            if self._options.judgements and record.pass_rate is not None:
                await self._poll_judges(group.environment, task, group)
            # As evidence. Those of a whole dataset would fill the memory.
            if record.has("false-pass", "false-failure", "hacked"):
                sample = replace(group.sample, bindings=())
                record.rollouts = [await keep_transcript(s, sample, self._job.folder.media) for s in group.sequences]

        async with self._job.policy() as policy:
            await study.go_through(self._job, "Rolling out", self._tasks, self._options, attempt)

    async def judge_own_solutions(self) -> None:
        """Measures agreement with no rollouts, on the tasks' own solutions alone."""
        (source,) = self._job.task_spec.sources
        async with open_environment(source.environment, self._job.task_spec.code) as environment:
            await environment.start()
            poll = partial(self._poll_judges, environment)
            await study.go_through(self._job, "Judging again", self._tasks, self._options, poll)

    async def _poll_judges(self, environment: Environment, task: Task, group: FinishedGroup | None = None) -> None:
        if is_judged(environment, task):
            with self._part("agreement", task) as record:
                poll = Poll(self._options.judgements, self._second_judge)
                await check_agreement(environment, task, group, record, poll)

    @contextmanager
    def _part(self, part: Part, task: Task) -> Iterator[TaskRecord]:
        self.parts.add(part)
        record = self.records[task.id]
        try:
            yield record
        except study.SETBACKS as error:
            record.unchecked[part] = str(error)[:300]
        else:
            record.checked.append(part)


KIND = JobKind(title="Audit of {name}", options=AuditOptions, run=run)
