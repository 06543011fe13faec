"""Balanced micro-batches for every rank, planned in the driver from lengths alone."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil

import numpy as np

from runtime.credit.batch import Credit
from runtime.spec import RunSpec
from runtime.training.porter.encoding import PlannedItem, plan_encoding

# A step lasts as long as its busiest rank needs, which may have this many times the mean load.
MOST_IMBALANCE = 1.2


@dataclass(frozen=True, slots=True)
class PlannedRow:
    """One Context that has loss."""

    # Its Sequence's place in the batch.
    credit: int
    context: int
    # The positions that it takes: all its tokens but the last, which predicts nothing.
    size: int


PlannedBatch = list[PlannedRow]


@dataclass(frozen=True)
class Plan:
    """The credits of one update, and which rank computes which of their rows."""

    credits: list[Credit]
    # The version of the weights that the step began with, from which each token's lag is measured.
    version: int | None
    # Each rank's micro-batches. Ranks work in step, so each has as many. One is empty if there is too little to share.
    ranks: list[list[PlannedBatch]]
    # Which of its step's mini-batches it is.
    mini_batch: int = 0
    # The images and audio of each round, which is one micro-batch of every rank. It is empty if the batch has none.
    encoding: list[list[PlannedItem]] = field(default_factory=list)


def plan_batch(credits: list[Credit], spec: RunSpec, version: int | None, mini_batch: int = 0) -> Plan:
    """Splits a batch into micro-batches for the trainer's ranks. It reads no payload, so the driver can run it."""
    trainer = spec.trainer
    rows = [row for index, credit in enumerate(credits) for row in _rows(index, credit)]
    if trainer.backend.keeps_groups_together:
        by_group: dict[int, PlannedBatch] = {}
        for row in rows:
            by_group.setdefault(credits[row.credit].group, []).append(row)
        by_rank = shard_groups(list(by_group.values()), trainer.micro_batch_tokens, trainer.data_ranks)
    else:
        by_rank = shard([[row] for row in rows], trainer.micro_batch_tokens, trainer.data_ranks)
    has_media = any(credit.sequence.media for credit in credits)
    rounds = zip(*by_rank, strict=True) if has_media else ()
    encoding = [plan_encoding(credits, [[(r.credit, r.context) for r in batch] for batch in one]) for one in rounds]
    return Plan(credits, version, by_rank, mini_batch, encoding)


def shard_groups(groups: list[PlannedBatch], max_tokens: int, ranks: int) -> list[list[PlannedBatch]]:
    """Does what `shard` does, but halves the largest groups for as long as the ranks' loads are too uneven.

    Each piece of a group computes their common prompt again, so groups stay whole where they can.
    """
    units = groups
    highest_load = MOST_IMBALANCE * sum(map(size_of, groups)) / ranks
    while True:
        by_rank = shard(units, max_tokens, ranks)
        divisible = [size_of(unit) for unit in units if len(unit) > 1]
        if not divisible or all(sum(map(size_of, batches)) <= highest_load for batches in by_rank):
            return by_rank
        units = [piece for unit in units for piece in _halved(unit, if_over=max(divisible) / 2)]


def shard(units: list[PlannedBatch], max_tokens: int, ranks: int) -> list[list[PlannedBatch]]:
    """Packs units of rows into micro-batches, and returns those of each rank, with nearly equal loads.

    A unit is never split, and one over `max_tokens` is a micro-batch of its own.
    """
    units = sorted(units, key=size_of, reverse=True)
    rounds = ceil(sum(min(size_of(unit), max_tokens) for unit in units) / (max_tokens * ranks))
    while (batches := _spread(units, rounds * ranks, max_tokens)) is None:
        rounds += 1 + rounds // 20
    batches.sort(key=size_of, reverse=True)
    by_rank: list[list[PlannedBatch]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    # Those of one round are of like size, and its largest goes to the rank with the least so far.
    for start in range(0, len(batches), ranks):
        if batches[start]:
            lightest_first = sorted(range(ranks), key=loads.__getitem__)
            for rank, batch in zip(lightest_first, batches[start : start + ranks], strict=True):
                by_rank[rank].append(batch)
                loads[rank] += size_of(batch)
    return by_rank


def size_of(rows: PlannedBatch) -> int:
    """Returns the token positions that these rows take."""
    return sum(row.size for row in rows)


def _halved(unit: PlannedBatch, if_over: float) -> list[PlannedBatch]:
    middle = len(unit) // 2
    return [unit[:middle], unit[middle:]] if middle and size_of(unit) > if_over else [unit]


def _spread(units: list[PlannedBatch], count: int, max_tokens: int) -> list[PlannedBatch] | None:
    """Puts each unit, largest first, into the emptiest of `count` micro-batches. None if they are too few."""
    batches: list[PlannedBatch] = [[] for _ in range(count)]
    emptiest = [(0, index) for index in range(count)]
    for unit in units:
        (filled, index) = emptiest[0]
        size = size_of(unit)
        if filled and filled + size > max_tokens:
            return None
        batches[index] += unit
        heapq.heapreplace(emptiest, (filled + size, index))
    return batches


def _rows(index: int, credit: Credit) -> Iterator[PlannedRow]:
    """Yields a row for each of a credit's Contexts that has a token left in the loss."""
    sequence = credit.sequence
    contexts = set(sequence.turn_contexts)
    if any(advantage is None for _, advantage in credit.runs):
        run_ends = np.cumsum([0, *(count for count, _ in credit.runs)])
        kept = np.cumsum([0, *(0 if advantage is None else count for count, advantage in credit.runs)])
        kept_by_turn = np.diff(np.interp(np.cumsum([0, *sequence.turn_tokens]), run_ends, kept))
        contexts = {context for context, count in zip(sequence.turn_contexts, kept_by_turn, strict=True) if count}
    for context in sorted(contexts):
        known = sequence.context_tokens
        tokens = known[context] if known else sequence.input_tokens + sequence.output_tokens
        yield PlannedRow(index, context, tokens - 1)
