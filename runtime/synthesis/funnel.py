"""Tries candidates until enough are kept, and records why each of the others was dropped."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, TypedDict

from runtime.errors import InputError
from runtime.jobs.context import JobContext
from runtime.judges.errors import JudgeError, JudgeUnreachable, first_error
from runtime.judges.fitting import cut
from runtime.judges.usage import Usage, charging
from runtime.sandbox.protocol import SandboxError
from runtime.synthesis.budget import Budget, Limit
from runtime.synthesis.journal import Journal
from runtime.synthesis.options import SynthesisOptions

Json = dict[str, Any]
# The file in the job's folder that holds its `Progress`.
PROGRESS = "progress"
MOST_DETAIL = 2000


@dataclass(frozen=True)
class Candidate:
    """Something that may become a task."""

    # Fit for a file's name. It stands for all that `make` depends on, beside the job's fixed settings.
    id: str
    # The way in which it was made.
    route: str
    # Builds and checks it. It returns what is to be kept, as JSON values, or raises Dropped.
    make: Callable[[], Awaitable[Json]]
    # It is something that tasks are made from, such as a workspace. It has a row in the funnel, but is no task.
    is_material: bool = False


class Dropped(Exception):
    """A candidate will not do. Candidates are counted by `reason`, so all that is particular goes in `detail`."""

    def __init__(self, reason: str, detail: str = "", *, is_final: bool = True) -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail
        # If not, the machine may be to blame, and the job's next attempt tries it again.
        self.is_final = is_final


@dataclass(frozen=True)
class Outcome:
    """What became of a candidate: it was either kept, or dropped for a reason."""

    id: str
    route: str
    kept: Json | None = None
    reason: str = ""
    detail: str = ""


class Tally(TypedDict):
    """The funnel of one route."""

    tried: int
    kept: int
    # How many for each reason, the commonest first.
    dropped: dict[str, int]


class Progress(TypedDict):
    """How far a job is. It is written anew after each candidate."""

    # How many are kept. The funnel also counts material, such as workspaces.
    tasks: int
    funnel: dict[str, Tally]
    seconds: float
    judge_usage: Usage


class Funnel:
    """Decides candidates. Which are tried depends neither on `at_once` nor on where earlier attempts stopped."""

    def __init__(self, job: JobContext, options: SynthesisOptions, journal: Journal, budget: Budget) -> None:
        self._job = job
        self._options = options
        self._budget = budget
        self.journal = journal
        # In the order in which the candidates were given.
        self.outcomes: dict[str, Outcome] = {}
        self.stopped_by: Limit | None = None
        self._latest: dict[str, Outcome] = {}
        self._materials: set[str] = set()

    @property
    def kept(self) -> list[Json]:
        """The tasks that all calls of `fill` have kept."""
        return self._tasks_among(self.outcomes.values())

    async def fill(self, candidates: Iterable[Candidate], wanted: int, most_tries: int | None = None) -> list[Outcome]:
        """Tries candidates until `wanted` are kept, and returns the outcomes in order. It skips those tried before."""
        waiting = islice((each for each in candidates if each.id not in self.outcomes), most_tries)
        places = iter(range(wanted))
        tried: dict[str, Outcome | None] = {}

        async def fill_one_place() -> None:
            for candidate in waiting:
                if candidate.id in tried:
                    continue
                tried[candidate.id] = None
                outcome = tried[candidate.id] = await self._decide(candidate)
                if outcome is None or outcome.kept is not None:
                    return

        async def work() -> None:
            # A candidate is begun only for a place that is still empty, so no more are tried than one worker would try.
            for _ in places:
                await fill_one_place()

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._options.at_once):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise first_error(errors) from None
        decided = [outcome for outcome in tried.values() if outcome]
        self.outcomes |= {outcome.id: outcome for outcome in decided}
        return decided

    def progress(self) -> Progress:
        """Returns the funnel so far, and what it has cost."""
        return {
            "tasks": len(self._tasks_among(self._latest.values())),
            "funnel": tally(self._latest.values()),
            "seconds": round(self._budget.seconds, 1),
            "judge_usage": self._budget.usage,
        }

    async def _decide(self, candidate: Candidate) -> Outcome | None:
        """Returns a candidate's outcome, or None if that is not known and the budget is spent."""
        if candidate.is_material:
            self._materials.add(candidate.id)
        if written := self.journal.read(candidate.id):
            self._latest[candidate.id] = Outcome(**written)
            return self._latest[candidate.id]
        if limit := self._budget.limit_reached():
            self.stopped_by = limit
            return None
        self._report()
        try:
            outcome, is_final = Outcome(candidate.id, candidate.route, await _make(candidate)), True
        except Dropped as dropped:
            outcome = Outcome(candidate.id, candidate.route, None, dropped.reason, cut(dropped.detail, MOST_DETAIL))
            is_final = dropped.is_final
        if is_final:
            self.journal.write(candidate.id, asdict(outcome))
        self._latest[candidate.id] = outcome
        self._job.folder.write(PROGRESS, self.progress())
        return outcome

    def _tasks_among(self, outcomes: Iterable[Outcome]) -> list[Json]:
        return [one.kept for one in outcomes if one.kept is not None and one.id not in self._materials]

    def _report(self) -> None:
        kept = len(self._tasks_among(self._latest.values()))
        self._job.report("Trying candidates", min(kept, self._options.count), self._options.count)


@contextmanager
def open_funnel(
    job: JobContext, options: SynthesisOptions, inputs: Mapping[str, Any] | None = None
) -> Iterator[Funnel]:
    """Gives the job's funnel. Calls of models inside the block count against its budget.

    `inputs` are hashes of what the job reads, by name. If one has changed since an earlier attempt, the job is refused.
    """
    journal = Journal(job.folder, {**options.fixed_values(), **(inputs or {})})
    earlier = job.folder.read(PROGRESS) or {"seconds": 0, "judge_usage": {}}
    budget = Budget(options, earlier["seconds"], earlier["judge_usage"])
    try:
        with charging(budget.usage):
            yield Funnel(job, options, journal, budget)
    except JudgeUnreachable as error:
        raise InputError(
            f"The model cannot be reached: {str(error).rstrip('.')}. The work so far is kept. Resume when it is back."
        ) from None


def tally(outcomes: Iterable[Outcome]) -> dict[str, Tally]:
    """Counts outcomes by route and by reason."""
    by_route: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_route.setdefault(outcome.route, []).append(outcome)
    tallies: dict[str, Tally] = {}
    for route, own in by_route.items():
        reasons = Counter(sorted(outcome.reason for outcome in own if outcome.kept is None))
        tallies[route] = {"tried": len(own), "kept": len(own) - reasons.total(), "dropped": dict(reasons.most_common())}
    return tallies


async def _make(candidate: Candidate) -> Json:
    """Makes a candidate. A failure that costs only this one is raised as Dropped."""
    try:
        return await candidate.make()
    except JudgeUnreachable:
        raise
    except JudgeError as error:
        raise Dropped("The model gave no usable answer", str(error)) from None
    except SandboxError as error:
        raise Dropped("Its sandbox failed", str(error), is_final=False) from None
