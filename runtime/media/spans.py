"""Where images and audio lie among a dialogue's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Expansion:
    """What a model's processor writes in a prompt for one item."""

    # The token that the chat template writes for an item, as text and as an id.
    placeholder: str
    placeholder_id: int
    # What replaces it. That has the placeholder once for each row of the item's features.
    text: str
    # As in `MediaSpan`.
    grid: tuple[int, int] | None = None

    @property
    def features(self) -> int:
        return self.text.count(self.placeholder)


@dataclass(frozen=True, slots=True)
class MediaSpan:
    """The run of tokens that stands for one item.

    The model reads one row of the item's features in place of each `placeholder` token there. Any other tokens in the
    run, such as the labels of an image's tiles, are ordinary ones.
    """

    name: str
    start: int
    end: int
    placeholder: int
    # The number of those placeholders.
    features: int
    # The rows and columns of the features, for a model whose rope places them in two dimensions.
    grid: tuple[int, int] | None = None

    def moved(self, by: int) -> Self:
        """Returns the same run, counted from `by` tokens earlier."""
        return replace(self, start=self.start + by, end=self.end + by)


def with_media_ids(tokens: ArrayLike, spans: Sequence[MediaSpan]) -> Ints:
    """Returns the tokens with a negative id, which is the item's own, in place of each placeholder.

    Every image has the same placeholders. With these ids, whatever compares tokens to share a prefix tells different
    images apart, and shares an equal one.
    """
    ids = np.array(tokens, dtype=np.int64)
    for span in spans:
        run = ids[span.start : span.end]
        # Sixty bits of its hash.
        run[run == span.placeholder] = -1 - int(span.name[:15], 16)
    return ids


def rope_shifts(spans: Sequence[MediaSpan], length: int) -> Ints:
    """Returns [3, length]: how far each token's time, row and column in Qwen's rope are from its index.

    An image's features all have one time, and the text after it goes on from the image's longer side.
    """
    shifts = np.zeros((3, length), dtype=np.int64)
    for span in spans:
        if span.grid is not None:
            shifts[:, span.start : span.end] += np.indices((1, *span.grid)).reshape(3, -1)
            shifts[:, span.start : span.end] -= np.arange(span.features)
            shifts[:, span.end :] += max(span.grid) - span.features
    return shifts
