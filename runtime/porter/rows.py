"""Unpadded Contexts with everything that the loss needs."""

import asyncio
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runtime.credit.batch import Credit
from runtime.trajectory import Context


@dataclass(frozen=True, slots=True)
class Row:
    """One Context, up to its last loss token. The last three arrays line up with `loss_positions`."""

    tokens: NDArray[np.int64]
    loss_positions: NDArray[np.int64]
    sampling_logprobs: NDArray[np.float32]
    advantages: NDArray[np.float32]
    weights: NDArray[np.float32]


async def fetch_rows(batch: list[Credit]) -> list[Row]:
    """A Context with no token left in the loss is dropped."""
    sequences = await asyncio.gather(*(credit.sequence.payload.fetch() for credit in batch))
    rows = []
    for credit, sequence in zip(batch, sequences, strict=True):
        counts, values = zip(*credit.runs, strict=True)
        sizes = [sum(len(segment.logprobs) for segment in context.segments) for context in sequence.contexts]
        shares = np.split(np.repeat(np.array(values, dtype=np.float32), counts), np.cumsum(sizes)[:-1])
        for context, advantages in zip(sequence.contexts, shares, strict=True):
            if not np.isnan(advantages).all():
                rows.append(make_row(context, advantages, credit.token_weight))
    return rows


def make_row(context: Context, advantages: NDArray[np.float32], token_weight: float) -> Row:
    """`advantages` has a value for each sampled token, which is NaN if the token is masked."""
    segments, kept = context.segments, ~np.isnan(advantages)
    sampled = np.repeat([segment.sampled for segment in segments], [len(segment.tokens) for segment in segments])
    logprobs = np.array([value for segment in segments for value in segment.logprobs], dtype=np.float32)
    positions = np.flatnonzero(sampled)[kept]
    return Row(
        tokens=np.array(context.tokens[: positions[-1] + 1], dtype=np.int64),
        loss_positions=positions,
        sampling_logprobs=logprobs[kept],
        advantages=advantages[kept],
        weights=np.full(len(positions), token_weight, dtype=np.float32),
    )
