"""Forward passes on a CPU, where each layer copies out the keys and values that a batch attends to.

A batch that only decodes is faster without that copy, and goes to `InPlaceAttention`.
"""

from typing import Any

import numpy as np
import torch
from transformers.cache_utils import Cache

from runtime.inference.torch.in_place import InPlaceAttention
from runtime.inference.torch.layout import Ints, lay_out
from runtime.inference.torch.passes import Chunk, PassResult, dictated_routes, media_features, rope_shifts, run_model
from runtime.inference.torch.pools import KeyValuePool
from runtime.inference.torch.prefix_cache import ROOT
from runtime.inference.torch.stream import Stream
from runtime.models.attention import using_own_attention
from runtime.models.masks import attention_masks
from runtime.models.media.showing import showing
from runtime.models.replay import FREE, RouterReplay


class GatheringPasses:
    """The `ForwardPasses` of a CPU. It reads prompts with the model's own attention, in padded rows with a mask."""

    def __init__(self, model: Any, replay: RouterReplay | None, slots: int) -> None:
        self._model = model
        self._replay = replay
        self._pool = KeyValuePool(slots)

    def batches(self, chunks: list[Chunk]) -> list[list[Chunk]]:
        """Puts chunks of like length together, so that padding wastes at most a third of a row."""
        batches: list[list[Chunk]] = []
        for chunk in sorted(chunks, key=lambda chunk: -len(chunk.tokens)):
            if batches and 3 * len(chunk.tokens) >= 2 * len(batches[-1][0].tokens):
                batches[-1].append(chunk)
            else:
                batches.append([chunk])
        # Neighbours then share the most, as `lay_out` wants.
        return [sorted(batch, key=lambda chunk: chunk.path) for batch in batches]

    def forward(self, chunks: list[Chunk]) -> PassResult:
        paths = np.full((len(chunks), max(len(chunk.path) for chunk in chunks)), ROOT)
        for row, chunk in enumerate(chunks):
            paths[row, : len(chunk.path)] = chunk.path
        if self._model.dtype == torch.float32 and all(len(chunk.tokens) == 1 for chunk in chunks):
            return self._decode_in_place(chunks, paths)
        return self._gather_and_run(chunks, paths)

    def release(self, streams: list[Stream]) -> None:
        """Does nothing, since nothing is kept for a stream."""

    def free_memory(self) -> None:
        self._pool.clear()

    def _decode_in_place(self, chunks: list[Chunk], paths: Ints) -> PassResult:
        is_token = torch.ones(len(chunks), dtype=torch.bool)
        with (
            using_own_attention(self._model),
            showing(self._model, media_features(chunks), _padded_shifts(chunks, is_token)),
        ):
            return run_model(
                self._model,
                self._replay,
                self._forced(chunks, is_token),
                input_ids=torch.tensor([[chunk.tokens[0] for chunk in chunks]]),
                position_ids=torch.tensor([[chunk.positions[0] for chunk in chunks]]),
                attend=InPlaceAttention(self._pool, paths),
                use_cache=False,
            )

    def _gather_and_run(self, chunks: list[Chunk], paths: Ints) -> PassResult:
        width = max(len(chunk.tokens) for chunk in chunks)
        # Queries are padded on the left, so every chunk's last token is in the last column.
        queries = np.full((3, len(chunks), width), ROOT)
        for row, chunk in enumerate(chunks):
            queries[:, row, -len(chunk.tokens) :] = chunk.tokens, chunk.positions, chunk.slots
        (tokens, positions, write_slots), (key_positions, read_slots), visible = map(
            torch.from_numpy, lay_out(queries, paths)
        )
        is_token = write_slots.flatten() != ROOT
        with showing(self._model, media_features(chunks), _padded_shifts(chunks, is_token)):
            logits, routes = run_model(
                self._model,
                self._replay,
                self._forced(chunks, is_token),
                input_ids=tokens,
                position_ids=positions,
                attention_mask=attention_masks(
                    self._model.config, visible, positions, key_positions, self._model.dtype
                ),
                cache=GatheringCache(self._pool, write_slots, read_slots),
                logits_to_keep=torch.arange(width - 1, tokens.shape[1], width),
            )
        return PassResult(logits, None if routes is None else routes[is_token])

    def _forced(self, chunks: list[Chunk], is_token: torch.Tensor) -> torch.Tensor | None:
        dictated = dictated_routes(chunks, self._replay)
        if dictated is None:
            return None
        forced = torch.full((len(is_token), *dictated.shape[1:]), FREE)
        forced[is_token] = torch.from_numpy(dictated)
        return forced


def _padded_shifts(chunks: list[Chunk], is_token: torch.Tensor) -> torch.Tensor | None:
    shifts = rope_shifts(chunks)
    if shifts is None:
        return None
    padded = torch.zeros(3, len(is_token), dtype=torch.long)
    padded[:, is_token] = torch.from_numpy(shifts)
    return padded


class GatheringCache(Cache):
    """Stands in for the model's cache: stores new keys and values by slot, and hands back each row's path."""

    def __init__(self, pool: KeyValuePool, write_slots: torch.Tensor, read_slots: torch.Tensor) -> None:
        """`write_slots` is [rows, queries], and `read_slots` is [rows, keys]."""
        super().__init__(layers=[])
        self._pool = pool
        self._write_slots = write_slots
        self._read_slots = read_slots

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Stores one layer's new keys and values, and returns those that each row attends to. The model calls it."""
        all_keys, all_values = self._pool.write(layer, self._write_slots.flatten(), keys, values)
        return self._gather(all_keys), self._gather(all_values)

    def _gather(self, store: torch.Tensor) -> torch.Tensor:
        return store.index_select(0, self._read_slots.flatten()).unflatten(0, self._read_slots.shape).transpose(1, 2)
