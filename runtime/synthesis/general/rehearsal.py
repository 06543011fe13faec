"""Plays solutions on a draft in the real environment, and sees what each item of its rubric makes of them."""

from dataclasses import dataclass, field

from runtime.environments.general.environment import GeneralEnvironment, GeneralEpisode
from runtime.environments.general.rubric import GATE_MARK
from runtime.environments.general.sidecar import Ungradable
from runtime.environments.steps import Steps, make_calls
from runtime.jobs.auditing.agreement import Poll
from runtime.synthesis.funnel import Dropped
from runtime.synthesis.general.drafts import Draft
from runtime.tasks.task import Task

REFERENCE = "the reference"
NOTHING = "doing nothing"


@dataclass
class Rehearsal:
    """Tries one draft, whose folder has been written. Each method raises Dropped."""

    environment: GeneralEnvironment
    task: Task
    draft: Draft
    poll: Poll
    # By the name of each solution that was played, the items that it failed, each with an account.
    _failed: dict[str, dict[str, str]] = field(default_factory=dict)

    async def try_reference(self) -> None:
        """Checks that the reference meets every item."""
        if failed := await self._play(REFERENCE, self.draft.reference.as_steps()):
            raise Dropped("The reference fails", "\n".join(failed.values()))

    async def try_nothing(self) -> None:
        """Checks that doing nothing meets the negative items and no others."""
        failed = await self._play(NOTHING, Steps())
        for item in self.draft.items:
            if item.id in self.poll.ambiguous:
                continue
            if item.is_negative and item.id in failed:
                raise Dropped("A negative item fails when nothing is done", failed[item.id])
            if not item.is_negative and item.id not in failed:
                raise Dropped("Doing nothing meets an item", f"{item.id} must need work, or be marked as negative.")

    async def try_wrong(self, solutions: dict[str, Steps]) -> None:
        """Checks that each wrong solution fails an item, of those that are not ambiguous once all have been judged."""
        for name, steps in solutions.items():
            await self._play(name, steps)
        ambiguous = self.poll.ambiguous
        if all(item.is_negative or item.id in ambiguous for item in self.draft.items):
            raise Dropped("All items that earn a reward are ambiguous", "\n".join(ambiguous.values()))
        for name, steps in solutions.items():
            if not self._failed[name].keys() - ambiguous.keys():
                detail = "\n".join([f"This one passes, '{name}': {steps.as_cell()}", *ambiguous.values()])
                raise Dropped("A solution that only looks right passes", detail)

    async def _play(self, name: str, steps: Steps) -> dict[str, str]:
        """Returns the items that a solution fails. One that a judge checks has failed if every verdict says so."""
        rollout = steps.as_rollout(self.task)
        async with self.environment.episode(self.task) as episode:
            assert isinstance(episode, GeneralEpisode)
            results = await make_calls(episode, steps)
            if name == REFERENCE and (refused := [result for result in results if result.has_failed]):
                raise Dropped("The reference fails", f"Its call of {refused[0].tool} gave: {refused[0].output}")
            try:
                outcomes = await episode.outcomes(rollout)
            except Ungradable as error:
                raise Dropped("The rubric's code does not run", f"On {name}, {error}") from None
            # Any two verdicts agree on no work at all, which would only flatter the figures.
            poll = Poll(1, None) if name == NOTHING else self.poll
            votes = await poll.take(episode, rollout, name)
        self._failed[name] = {item: one.describe(item) for item, one in outcomes.items() if one.score < GATE_MARK}
        self._failed[name] |= {one.item: str(one) for one in votes if not any([*one.own, *one.second])}
        return self._failed[name]
