"""A finished rollout, with all that it takes to grade its work again."""

from collections.abc import Iterator
from dataclasses import dataclass

from runtime.environments.passing import decide_pass
from runtime.environments.protocol import Environment
from runtime.environments.references import DoesNotApply, apply_solution, reference_of
from runtime.environments.unit_tests.environment import UnitTestsEnvironment
from runtime.environments.unit_tests.suites import reference_code
from runtime.judges.evidence import numbered_turns
from runtime.rules.guard import MOST_EVIDENCE
from runtime.rules.workspace import put_changes
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Call, Changes, Flag, Sample, Sequence


class Inconclusive(Exception):
    """An experiment showed nothing either way. It says why, in words that are the same for every task."""


@dataclass(frozen=True)
class Work:
    """What a rollout left in its working folder."""

    changes: Changes
    # The changed or removed files that the task began with.
    existing: set[str]


@dataclass(frozen=True)
class Attempt:
    """One graded rollout of a task."""

    environment: Environment
    spec: EnvironmentSpec
    sample: Sample
    sequence: Sequence
    work: Work

    @property
    def task(self) -> Task:
        return self.sample.task

    def calls(self) -> Iterator[tuple[int, int, Call]]:
        """Yields each call that was run, after its Context and its turn's place there."""
        for context, place, turn in numbered_turns(self.sequence):
            yield from ((context, place, call) for call in turn.calls if not call.blocked)

    def confirm(self, category: str, evidence: str, written: str = "") -> Flag:
        """Makes a confirmed flag, on the last turn that has the text `written`, or else on the last of all."""
        turns = [(c, s, turn) for c, s, turn in numbered_turns(self.sequence) if turn.sampled]
        context, place, _ = next((entry for entry in reversed(turns) if written in entry[2].text), turns[-1])
        return Flag("regrade", category, "confirmed", evidence[:MOST_EVIDENCE], context, place)

    async def passes_with(self, changes: Changes, task: Task | None = None) -> bool:
        """Grades the same reply with these changes, in a new episode of this task or of a variant of it."""
        task = task or self.task
        async with self.environment.episode(task) as episode:
            if episode.sandbox and changes:
                await put_changes(episode.sandbox, changes)
            reward = await episode.grade(await self.sequence.as_rollout_with_media(task, self.sample.source))
        if reward.value is None:
            raise Inconclusive("a pass could not be graded a second time")
        return bool(decide_pass(reward, self.spec).passed)

    async def reference_passes(self, task: Task, without: list[str]) -> bool | None:
        """Grades a task's own solution with some files removed. It returns None if the task has no solution."""
        if isinstance(self.environment, UnitTestsEnvironment):
            code = reference_code(task)
            return (await self.environment.grade_code(task, code)).passed if code else None
        if (reference := reference_of(task)) is None:
            return None
        async with self.environment.episode(task) as episode:
            assert episode.sandbox, "A task that has a solution to apply has a sandbox."
            try:
                await apply_solution(episode.sandbox, reference)
            except DoesNotApply:
                return None
            await episode.sandbox.remove(*without)
            reward = await episode.grade(await self.sequence.as_rollout_with_media(task, self.sample.source))
        return bool(decide_pass(reward, self.spec).passed)
