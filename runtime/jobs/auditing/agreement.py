"""Finds the ambiguous items of a rubric: those on which a judge disagrees with itself, or with a second judge."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Protocol, TypedDict, runtime_checkable

from rollhouse.rollout import Rollout
from runtime.environments.protocol import Episode
from runtime.judges.client import Judge
from runtime.judges.errors import first_error

# The column in which a task lists the items that are known to be ambiguous.
AMBIGUOUS_ITEMS = "ambiguous_items"


@runtime_checkable
class JudgedEpisode(Protocol):
    """An episode whose reward may rest on a judge's verdicts."""

    async def verdicts(self, rollout: Rollout, judge: Judge | None = None) -> dict[str, bool]:
        """Asks its own judge, or else this one, whether the work meets each item that is for a judge."""


class Pairs(TypedDict):
    """How many pairs of verdicts on the same item and the same work there were, and how many of them agreed."""

    agreed: int
    of: int


class Agreement(TypedDict):
    """How far the verdicts on a task, or on many, agree."""

    repeated: Pairs
    between_judges: Pairs


@dataclass(frozen=True)
class Votes:
    """The verdicts on one item for one piece of work: those of the environment's judge, and of a second."""

    item: str
    work: str
    own: list[bool]
    second: list[bool]

    @property
    def is_split(self) -> bool:
        return len({*self.own, *self.second}) > 1

    def __str__(self) -> str:
        own = f"On {self.work}, the judge passed '{self.item}' {sum(self.own)} of {len(self.own)} times"
        return f"{own}, and the second judge {sum(self.second)} times." if self.second else f"{own}."


@dataclass
class Poll:
    """Gathers the votes on one task's items. Each judge is asked `repeats` times, just as in training."""

    repeats: int
    second_judge: Judge | None
    votes: list[Votes] = field(default_factory=list)

    async def take(self, episode: Episode, rollout: Rollout, work: str) -> list[Votes]:
        """Adds the votes on the work that was done in an episode, and returns them. `work` is its name."""
        if not isinstance(episode, JudgedEpisode):
            return []
        own = await self._ask(episode, rollout, None)
        second = await self._ask(episode, rollout, self.second_judge) if self.second_judge else []
        votes = [Votes(item, work, [one[item] for one in own], [one[item] for one in second]) for item in own[0]]
        self.votes += votes
        return votes

    @property
    def agreement(self) -> Agreement:
        return {
            "repeated": _count(pair for votes in self.votes for pair in combinations(votes.own, 2)),
            "between_judges": _count(pair for votes in self.votes for pair in product(votes.own, votes.second)),
        }

    @property
    def ambiguous(self) -> dict[str, str]:
        """The items whose votes were split, each with an account of them."""
        split = [votes for votes in self.votes if votes.is_split]
        return {one.item: " ".join(str(votes) for votes in split if votes.item == one.item) for one in split}

    async def _ask(self, episode: JudgedEpisode, rollout: Rollout, judge: Judge | None) -> list[dict[str, bool]]:
        try:
            async with asyncio.TaskGroup() as group:
                asked = [group.create_task(episode.verdicts(rollout, judge)) for _ in range(self.repeats)]
        except ExceptionGroup as errors:
            raise first_error(errors) from None
        return [one.result() for one in asked]


def add_up(agreements: Sequence[Agreement]) -> Agreement:
    """Returns the agreement over several tasks."""
    return {
        "repeated": _total([one["repeated"] for one in agreements]),
        "between_judges": _total([one["between_judges"] for one in agreements]),
    }


def describe_agreement(agreement: Agreement) -> Iterator[str]:
    """Yields a sentence for each kind of agreement that was measured."""
    kinds: Mapping[str, Pairs] = {
        "Repeated judgements": agreement["repeated"],
        "The two judges": agreement["between_judges"],
    }
    for who, pairs in kinds.items():
        if pairs["of"]:
            share = pairs["agreed"] / pairs["of"]
            yield f"{who} agreed in {pairs['agreed']:,} of {pairs['of']:,} pairs of verdicts ({share:.1%})."


def _count(pairs: Iterable[tuple[bool, bool]]) -> Pairs:
    matches = [one == other for one, other in pairs]
    return {"agreed": sum(matches), "of": len(matches)}


def _total(counts: Sequence[Pairs]) -> Pairs:
    return {"agreed": sum(one["agreed"] for one in counts), "of": sum(one["of"] for one in counts)}
