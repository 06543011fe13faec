"""Unpadded Contexts with everything that the loss needs."""

import asyncio
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runtime.credit.batch import Credit
from runtime.trajectory import Context


@dataclass(frozen=True, slots=True)
class Row:
    """One Context, up to its last sampled token. The last three arrays line up with `loss_positions`."""

    tokens: NDArray[np.int64]
    loss_positions: NDArray[np.int64]
    sampling_logprobs: NDArray[np.float32]
    advantages: NDArray[np.float32]
    weights: NDArray[np.float32]


async def fetch_rows(batch: list[Credit]) -> list[Row]:
    sequences = await asyncio.gather(*(credit.sequence.payload.fetch() for credit in batch))
    return [
        make_row(context, credit.advantage, credit.token_weight)
        for credit, sequence in zip(batch, sequences, strict=True)
        for context in sequence.contexts
        if any(segment.logprobs for segment in context.segments)
    ]


def make_row(context: Context, advantage: float, token_weight: float) -> Row:
    segments = context.segments
    sampled = np.repeat([segment.sampled for segment in segments], [len(segment.tokens) for segment in segments])
    positions = np.flatnonzero(sampled)
    return Row(
        tokens=np.array(context.tokens[: positions[-1] + 1], dtype=np.int64),
        loss_positions=positions,
        sampling_logprobs=np.array([value for segment in segments for value in segment.logprobs], dtype=np.float32),
        advantages=np.full(len(positions), advantage, dtype=np.float32),
        weights=np.full(len(positions), token_weight, dtype=np.float32),
    )
