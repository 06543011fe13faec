"""Which rank encodes which images and audio. The driver plans that from their sizes, and only encoders fetch files."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from runtime.credit.batch import Credit
from runtime.training.parts import share_out


@dataclass(frozen=True, slots=True)
class PlannedItem:
    """An image or a recording that some micro-batches of one round have."""

    name: str
    features: int
    # The place in the batch of a Sequence that has its file.
    credit: int
    # The rank that encodes it, which need not be among those that read it.
    encoder: int
    readers: frozenset[int]


@dataclass(frozen=True)
class RoundMedia:
    """The items of one round, and the files of those that one rank encodes, by name."""

    items: list[PlannedItem]
    files: dict[str, bytes]


def plan_encoding(credits: list[Credit], rows_by_rank: Iterable[Iterable[tuple[int, int]]]) -> list[PlannedItem]:
    """Shares the distinct items of one round among the ranks, wherever their tokens lie, with nearly equal loads.

    A round is one micro-batch of each rank, and a row is given as its credit and its Context.
    """
    ranks = list(rows_by_rank)
    sizes: dict[str, int] = {}
    holders: dict[str, int] = {}
    readers: dict[str, set[int]] = {}
    for rank, rows in enumerate(ranks):
        for credit, context in rows:
            for use in credits[credit].sequence.media:
                if use.context == context:
                    sizes[use.name] = use.features
                    holders[use.name] = credit
                    readers.setdefault(use.name, set()).add(rank)
    encoders = share_out(sizes, list(range(len(ranks))))
    return [PlannedItem(name, sizes[name], holders[name], encoders[name], frozenset(readers[name])) for name in sizes]


async def fetch_round_media(credits: list[Credit], items: list[PlannedItem], rank: int) -> RoundMedia:
    """Fetches the files of the items that a rank encodes."""
    own = [item for item in items if item.encoder == rank]
    holders = {credit: await credits[credit].sequence.payload.fetch() for credit in {item.credit for item in own}}
    files = await asyncio.gather(*(holders[item.credit].media[item.name].fetch() for item in own))
    return RoundMedia(items, {item.name: file for item, file in zip(own, files, strict=True)})
