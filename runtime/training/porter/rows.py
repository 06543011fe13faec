"""Unpadded Contexts with everything that the loss needs."""

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.credit.batch import Credit
from runtime.media.spans import MediaSpan, with_media_ids
from runtime.trajectory import Context, Segment, Sequence

WHOLE_VOCABULARY = np.zeros(0, dtype=np.int32)


class Place(NamedTuple):
    """Where in a step a row comes from. It is the same each time that the row is fetched."""

    mini_batch: int
    credit: int
    context: int
    # The first of the Context's positions that the row has.
    start: int = 0


NOWHERE = Place(-1, -1, -1)


@dataclass(frozen=True, slots=True)
class Row:
    """One Context, up to its last loss token. All but `tokens` and `routes` line up with `loss_positions`."""

    tokens: NDArray[np.int64]
    loss_positions: NDArray[np.int64]
    sampling_logprobs: NDArray[np.float32]
    advantages: NDArray[np.float32]
    weights: NDArray[np.float32]
    # These three are None if they were not recorded.
    versions: NDArray[np.int64] | None = None
    candidates: list[NDArray[Any]] | None = None
    # [position, layer, slot], for every token but the last.
    routes: NDArray[Any] | None = None
    teacher_logprobs: NDArray[np.float32] | None = None
    is_demonstration: bool = False
    place: Place = NOWHERE
    # These two are those of its `Credit`.
    sequence_log_ratio: float = 0.0
    sequence_mismatch: float = 0.0
    # Its images and audio, whose placeholders are media ids in `tokens`.
    media: tuple[MediaSpan, ...] = ()
    is_document: bool = False

    def window(self, start: int, end: int) -> "Row":
        """Returns the inputs from `start` to `end`, with the tokens that they predict.

        It copies, so the rest can be freed.
        """
        kept = (start < self.loss_positions) & (self.loss_positions <= end)
        return replace(
            self,
            tokens=self.tokens[start : end + 1].copy(),
            loss_positions=self.loss_positions[kept] - start,
            sampling_logprobs=self.sampling_logprobs[kept],
            advantages=self.advantages[kept],
            weights=self.weights[kept],
            versions=None if self.versions is None else self.versions[kept],
            candidates=None if self.candidates is None else list(compress(self.candidates, kept)),
            routes=None if self.routes is None else self.routes[start:end].copy(),
            teacher_logprobs=None if self.teacher_logprobs is None else self.teacher_logprobs[kept],
            place=self.place._replace(start=self.place.start + start),
        )


# One input and no loss, for a rank that has nothing to compute but must keep in step with the others.
BLANK = Row(np.zeros(2, np.int64), np.zeros(0, np.int64), *np.zeros((3, 0), np.float32))


def rows_of(credit: Credit, sequence: Sequence, contexts: Container[int]) -> dict[int, Row]:
    """Returns the rows of a Sequence's `contexts`, by their index. One with no token left in the loss is dropped."""
    counts, values = zip(*credit.runs, strict=True)
    sizes = [sum(len(segment.logprobs) for segment in context.segments) for context in sequence.contexts]
    shares = np.split(np.repeat(np.array(values, dtype=np.float32), counts), np.cumsum(sizes)[:-1])
    return {
        index: replace(
            make_row(context, advantages, credit.token_weight),
            is_demonstration=sequence.is_demonstration,
            is_document=sequence.is_document,
            sequence_log_ratio=credit.log_ratio,
            sequence_mismatch=credit.mismatch,
        )
        for index, (context, advantages) in enumerate(zip(sequence.contexts, shares, strict=True))
        if index in contexts and not np.isnan(advantages).all()
    }


def make_row(context: Context, advantages: NDArray[np.float32], token_weight: float) -> Row:
    """Builds the row of one Context.

    `advantages` has a value for each sampled token, which is NaN if the token is masked.

    The row shares no memory with the Context, which would pin its payload in the object store.
    """
    segments = context.segments
    kept = ~np.isnan(advantages)
    turns = [segment for segment in segments if segment.sampled]
    sampled = np.repeat([segment.sampled for segment in segments], [len(segment.tokens) for segment in segments])
    logprobs = np.array([value for turn in turns for value in turn.logprobs], dtype=np.float32)
    taught = np.array([value for turn in turns for value in turn.teacher_logprobs], dtype=np.float32)
    spans = [span for turn in turns for span in turn.versions]
    versions = np.repeat([span.version for span in spans], [span.length for span in spans]) if spans else None
    positions = np.flatnonzero(sampled)[kept]
    media = tuple(span for span in context.media if span.start < positions[-1])
    return Row(
        tokens=with_media_ids(context.tokens[: positions[-1] + 1], media),
        media=media,
        loss_positions=positions,
        sampling_logprobs=logprobs[kept],
        advantages=advantages[kept],
        weights=np.full(len(positions), token_weight, dtype=np.float32),
        versions=versions[kept] if versions is not None and len(versions) == len(kept) else None,
        candidates=_candidates(turns, kept),
        routes=_routes(context, int(positions[-1])),
        teacher_logprobs=taught[kept] if len(taught) else None,
    )


def _candidates(turns: list[Segment], kept: NDArray[np.bool_]) -> list[NDArray[Any]] | None:
    if not any(turn.candidates for turn in turns):
        return None
    sets = [ids for turn in turns for ids in turn.candidates or [WHOLE_VOCABULARY] * len(turn.tokens)]
    if len(sets) != len(kept):
        raise ValueError(f"The engine gave {len(sets)} candidate sets for {len(kept)} sampled tokens.")
    return [np.array(ids, dtype=np.int32) for ids in compress(sets, kept)]


def _routes(context: Context, positions: int) -> NDArray[Any] | None:
    if not context.routes:
        return None
    routes = np.concatenate(context.routes)
    if len(routes) < positions:
        raise ValueError(f"The engine gave routes for {len(routes)} of a Context's first {positions} positions.")
    return routes[:positions]
