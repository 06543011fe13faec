"""Batched decoding for a model with linear-attention layers, such as Qwen3.5.

Its state cannot be wound back to an earlier token. So a prefix is reused only where the state was kept: before a
prompt's last token, for the rest of its group, and at the end of a turn, for the next turn.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from runtime.inference.torch.passes import Chunk, ForwardPasses, Ready
from runtime.inference.torch.pools import RoutePool
from runtime.inference.torch.prefix_cache import PrefixCache
from runtime.inference.torch.states import EMPTY_ROW, StatePool
from runtime.inference.torch.stream import Stream
from runtime.inference.torch.uploads import upload
from runtime.models.memory import state_rows
from runtime.spec.inference import InferenceSpec


@dataclass
class Reader:
    """How far a stream has been read."""

    # The label of its slots in the prefix cache. No other stream has it, so none finds them but by a bookmark.
    label: int
    # The row of its state after its last slot.
    row: int


@dataclass(frozen=True, eq=False)
class Bookmark:
    """A prefix from whose end a stream can go on."""

    tokens: list[int]
    slots: list[int]
    label: int
    row: int
    # The experts of this many tokens were dictated, and may be those of an old policy.
    dictated: int


class RecurrentDecoder:
    """The `Decoder` that keeps a state for each stream, beside the keys and values of the attention layers."""

    def __init__(self, model: Any, limits: InferenceSpec, passes: ForwardPasses, routes: RoutePool | None) -> None:
        self._prefill_tokens = limits.prefill_tokens
        self._passes = passes
        self._routes = routes
        self._tree = PrefixCache(limits.cache_tokens)
        self._states = StatePool(model, state_rows(limits.max_batch), limits.max_batch)
        self._labels = count()
        self._readers: dict[Stream, Reader] = {}
        # The least recently used comes first.
        self._bookmarks: list[Bookmark] = []

    def advance(self, streams: list[Stream]) -> Ready:
        for stream in streams:
            if stream not in self._readers and not self._awaits_twin(stream):
                self._start(stream)
        unread = sum(len(stream.tokens) - len(stream.slots) for stream in self._readers)
        self._tree.make_room(min(unread, self._prefill_tokens + len(streams)), [stream.slots for stream in streams])
        for chunks in self._batches(self._plan()):
            logits, routes = self._forward(chunks)
            if rows := [row for row, chunk in enumerate(chunks) if chunk.streams]:
                yield [chunks[row].owner for row in rows], logits[upload(rows, logits.device)]
            # After the caller has sampled, which waited for the GPU, so that this need not.
            if self._routes and routes is not None:
                self._routes.write(chunks, routes)
            for chunk in chunks:
                if len(chunk.path) == len(chunk.owner.request.prompt) - 1:
                    self._mark(chunk.owner)

    def routes(self, stream: Stream) -> NDArray[Any] | None:
        return self._routes.of_stream(stream) if self._routes else None

    def release(self, streams: list[Stream]) -> None:
        self._tree.touch([stream.slots for stream in streams])
        self._passes.release(streams)
        for stream in streams:
            if stream in self._readers and stream.logprobs:
                self._mark(stream)
            self._readers.pop(stream, None)

    def forget(self, free_memory: bool = False) -> None:
        self._tree.clear()
        self._readers = {}
        self._bookmarks = []
        if free_memory:
            self._passes.free_memory()
            self._states.clear()

    def _awaits_twin(self, stream: Stream) -> bool:
        """Says whether another stream is reading the same prompt, and so will leave a bookmark for this one."""
        prompt = stream.prompt
        return any(len(other.slots) < len(prompt) - 1 and other.prompt == prompt for other in self._readers)

    def _start(self, stream: Stream) -> None:
        """Starts a stream at the furthest bookmark that fits it, or else at the beginning."""
        fitting = [bookmark for bookmark in self._bookmarks if self._fits(bookmark, stream)]
        furthest = max(fitting, key=lambda bookmark: len(bookmark.slots), default=None)
        self._readers[stream] = Reader(next(self._labels), furthest.row if furthest else EMPTY_ROW)
        if furthest:
            stream.slots.extend(furthest.slots)
            stream.cached_tokens = len(furthest.slots)
            self._bookmarks.remove(furthest)
            self._bookmarks.append(furthest)

    def _fits(self, bookmark: Bookmark, stream: Stream) -> bool:
        length = len(bookmark.tokens)
        # The last token is always computed, because its logits are not kept.
        if length >= len(stream.tokens) or stream.tokens[:length] != bookmark.tokens:
            return False
        # A slot is evicted no later than those before it, so the last one answers for all.
        if self._tree.child(bookmark.slots[-2:-1], bookmark.label) != bookmark.slots[-1]:
            return False
        if self._routes is None:
            return True
        dictated = stream.routes[:length]
        if bookmark.dictated > len(dictated):
            return False
        return not len(dictated) or np.array_equal(self._routes.read(bookmark.slots[: len(dictated)]), dictated)

    def _mark(self, stream: Stream) -> None:
        reader = self._readers[stream]
        length = len(stream.slots)
        dictated = min(len(stream.routes), length)
        self._bookmarks.append(Bookmark(stream.tokens[:length], list(stream.slots), reader.label, reader.row, dictated))

    def _plan(self) -> Iterator[Chunk]:
        """Chooses the tokens to compute in this round, within the prefill budget, and gives them slots."""
        budget = self._prefill_tokens
        for stream, reader in self._readers.items():
            start = len(stream.slots)
            last = len(stream.tokens) - 1
            if start == last:
                tokens = stream.tokens[last:]
            else:
                tokens = stream.tokens[start : min(start + budget, last)]
                budget -= len(tokens)
            for _ in tokens:
                stream.slots.append(self._tree.add(stream.slots, reader.label))
            if tokens:
                yield Chunk(stream, tokens, [stream] if start == last else [], stream.routes[start : len(stream.slots)])

    def _batches(self, chunks: Iterator[Chunk]) -> list[list[Chunk]]:
        """Lets only chunks of one width share a pass, since padding would enter a state."""
        by_width: defaultdict[int, list[Chunk]] = defaultdict(list)
        for chunk in chunks:
            by_width[len(chunk.tokens)].append(chunk)
        return [batch for alike in by_width.values() for batch in self._passes.batches(alike)]

    def _forward(self, chunks: list[Chunk]) -> tuple[torch.Tensor, torch.Tensor | None]:
        readers = [self._readers[chunk.owner] for chunk in chunks]
        targets = self._free_rows(len(chunks))
        self._states.select([reader.row for reader in readers], targets, len(chunks[0].tokens))
        for reader, target in zip(readers, targets, strict=True):
            reader.row = target
        return self._passes.forward(chunks)

    def _free_rows(self, wanted: int) -> list[int]:
        """Returns rows that nothing reads, and drops the least recently used bookmarks if there are too few."""
        unread = set(self._states.rows) - {reader.row for reader in self._readers.values()}
        while len(free := unread - {bookmark.row for bookmark in self._bookmarks}) < wanted:
            self._bookmarks.pop(0)
        # Low rows go first, so that the pool's far end is never paged in unless it is needed.
        return sorted(free)[:wanted]
