"""The images and audio of the engine's streams. An item is encoded only when a pass has to compute its tokens."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from cachetools import LRUCache

from runtime.media.spans import Ints, MediaSpan, rope_shifts
from runtime.models.media.encoder import Encoder


class FeatureCache:
    """Encodes each item once, whichever streams or dialogues show it, and keeps the most recently used."""

    def __init__(self, encoder: Encoder, most_features: int) -> None:
        self._encoder = encoder
        self._features = LRUCache[str, torch.Tensor](most_features, getsizeof=len)

    def of(self, span: MediaSpan, content: bytes) -> torch.Tensor:
        """Returns all the features of an item."""
        if span.name not in self._features:
            self._features[span.name] = self._encoder.encode(content, span.features)
        return self._features[span.name]

    def clear(self) -> None:
        """Forgets every item."""
        self._features.clear()


class PromptMedia:
    """The items in one stream's prompt."""

    def __init__(self, spans: Sequence[MediaSpan], files: Mapping[str, bytes], cache: FeatureCache) -> None:
        self._spans = spans
        self._files = files
        self._cache = cache
        # The last column holds for every position after the last item.
        self._shifts = rope_shifts(spans, spans[-1].end + 1) if spans[-1].grid else None

    def features(self, ids: list[int], positions: range) -> list[torch.Tensor]:
        """Returns the rows for the media ids at some positions of the stream, whose tokens are `ids`."""
        rows = []
        for span in self._spans:
            if span.start < positions.stop and positions.start < span.end:
                # A long item may be read over several passes.
                before = _count_media(ids[span.start : positions.start])
                until = _count_media(ids[span.start : min(span.end, positions.stop)])
                rows.append(self._cache.of(span, self._files[span.name])[before:until])
        return rows

    def rope_shifts(self, positions: range) -> Ints | None:
        """Returns `spans.rope_shifts` at some positions, or None if the model's rope has one dimension."""
        if self._shifts is None:
            return None
        return self._shifts.take(np.arange(positions.start, positions.stop), axis=1, mode="clip")


def _count_media(ids: list[int]) -> int:
    return sum(token < 0 for token in ids)
