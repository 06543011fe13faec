"""Cleans one task: probe it, turn what was found into steps, and probe again until nothing is found."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypedDict

from runtime.environments.cleanup import COLUMN, STEPS, CleanupStep
from runtime.environments.protocol import Environment
from runtime.environments.references import DoesNotApply, reference_of
from runtime.jobs.auditing.findings import KINDS, Lead, Part, TaskRecord, Unchecked
from runtime.jobs.auditing.probing import output_if_shown, probe
from runtime.jobs.auditing.screening import screen
from runtime.jobs.auditing.stability import check_stability
from runtime.jobs.auditing.testing import run_once, sandbox_of
from runtime.jobs.study import StudyOptions
from runtime.judges.client import Judge
from runtime.rules.evidence.leaks import TRIPWIRES
from runtime.rules.scene import Scene
from runtime.synthesis.cleaning.options import CleaningOptions
from runtime.synthesis.cleaning.planning import steps_for
from runtime.synthesis.funnel import Dropped
from runtime.tasks.task import Task

MOST_FINDINGS_KEPT = 10


class Round(TypedDict):
    """What one probe found, and the steps that were added for it, in words."""

    found: list[str]
    steps: list[str]


class Cleaned(TypedDict):
    """A task in which the last probe found no leak."""

    task: str
    # All of its `cleanup_steps`, with those that it came with.
    steps: list[dict[str, Any]]
    # Empty if the first probe found nothing.
    rounds: list[Round]
    # Files that are only named like an answer, and that the task may need.
    spared: list[str]
    # Why not, for the parts of the audit that could not be done.
    unchecked: dict[Part, str]


class Cleaner:
    """Takes one task through its rounds."""

    def __init__(self, environment: Environment, task: Task, options: CleaningOptions, judge: Judge | None) -> None:
        self._environment = environment
        self._task = task
        self._options = options
        self._judge = judge
        self._steps = STEPS.validate_python(task.columns.get(COLUMN) or [])
        self._rounds: list[Round] = []
        self._spared: list[str] = []
        # What the judge has shown in any round. It might overlook the same leak in the next.
        self._shown: list[Lead] = []
        self._record = TaskRecord(task.id)

    async def clean(self) -> Cleaned:
        """Returns the steps after which the probe finds nothing and the tests still work, or raises Dropped."""
        while found := await self._probe():
            if len(self._rounds) == self._options.rounds:
                raise self._dropped("It still leaks after the last round", *(lead.summary for lead in found))
            await self._add_steps(found)
        await self._check_tests()
        return {
            "task": self._task.id,
            "steps": STEPS.dump_python(self._steps),
            "rounds": self._rounds,
            "spared": self._spared,
            "unchecked": self._record.unchecked,
        }

    async def _probe(self) -> list[Lead]:
        """Returns the leaks of the task as it is now. The judge is asked only once the scripts find none."""
        task = self._with(self._steps)
        record = self._record = TaskRecord(task.id)
        with self._part("screening"):
            await screen(self._environment, task, record)
        leaks = [lead for lead in record.leads if not lead.is_by_name]
        leaks += [lead for lead in self._shown if await output_if_shown(self._environment, task, lead)]
        if found := leaks or await self._needless([lead for lead in record.leads if lead.is_by_name]):
            return found
        if self._judge:
            with self._part("probing"):
                asking = StudyOptions(kind="audit", tool_turns=self._options.tool_turns)
                await probe(self._environment, task, record, self._judge, asking)
        shown = [lead for lead in record.leads if lead.command]
        self._shown += shown
        return shown

    async def _needless(self, suspects: list[Lead]) -> list[Lead]:
        """Returns the files with telling names if the task can do without them, and spares them if it cannot."""
        prompt = Scene("\n".join(message["content"] for message in self._task.messages))
        places = [place for lead in suspects for place in lead.places if place not in self._spared]
        unnamed = [place for place in places if not prompt.names(place)]
        steps = await self._new_steps(unnamed) if unnamed else []
        needless = unnamed if steps and await self._is_solved_with([*self._steps, *steps]) else []
        self._spared += [place for place in places if place not in needless]
        return [Lead(f"{place} is named like an answer or a leftover.", (place,)) for place in needless]

    async def _add_steps(self, found: list[Lead]) -> None:
        summaries = list(dict.fromkeys(lead.summary for lead in found))
        steps = await self._new_steps([place for lead in found for place in lead.places])
        if not steps:
            raise self._dropped("No step can remove its leak", *summaries)
        if reference_of(self._task) is None:
            raise self._dropped("It leaks, and has no reference solution to try a clean-up with", *summaries)
        self._steps += steps
        self._rounds.append({"found": summaries[:MOST_FINDINGS_KEPT], "steps": list(map(str, steps))})

    async def _new_steps(self, places: list[str]) -> list[CleanupStep]:
        async with self._environment.episode(self._with(self._steps)) as episode:
            return [step for step in await steps_for(sandbox_of(episode), places) if step not in self._steps]

    async def _is_solved_with(self, steps: list[CleanupStep]) -> bool:
        if (reference := reference_of(self._task)) is None:
            return False
        try:
            return bool((await run_once(self._environment, self._with(steps), reference)).passed)
        except DoesNotApply:
            return False

    async def _check_tests(self) -> None:
        """Raises Dropped if the tests are flaky, pass with no work, or fail with the reference solution."""
        tests = TaskRecord(self._task.id)
        with self._part("stability"):
            await check_stability(self._environment, self._with(self._steps), tests, self._options.reruns)
        for finding in tests.findings:
            reason = f"{'After its clean-up' if self._rounds else 'The audit'}: {KINDS[finding['kind']].title.lower()}"
            is_final = finding["kind"] != "ungraded"
            raise self._dropped(reason, finding["summary"], finding["evidence"], is_final=is_final)

    def _with(self, steps: Sequence[CleanupStep]) -> Task:
        # The audit lists every tripwire, even one whose file is gone. One that holds the fix is found by its content.
        return replace(self._task, extra=self._task.columns | {COLUMN: STEPS.dump_python(list(steps)), TRIPWIRES: []})

    def _dropped(self, reason: str, *evidence: str, is_final: bool = True) -> Dropped:
        tried = [f"Round {number}: {'; '.join(one['steps'])}" for number, one in enumerate(self._rounds, 1)]
        return Dropped(reason, "\n".join([*tried, *evidence]), is_final=is_final)

    @contextmanager
    def _part(self, part: Part) -> Iterator[None]:
        try:
            yield
        except Unchecked as cause:
            self._record.unchecked[part] = str(cause)
