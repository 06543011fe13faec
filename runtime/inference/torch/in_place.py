"""Decoding on a CPU, where attention reads keys and values in their slots and nothing is copied."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import embedding_bag

from runtime.inference.torch.pools import KeyValuePool
from runtime.inference.torch.prefix_cache import ROOT
from runtime.models.attention import AttentionInputs

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module=__name__)


class InPlaceAttention:
    """The `Attend` of one row that has the last token of each path. It takes only float32."""

    def __init__(self, pool: KeyValuePool, paths: NDArray[np.int64]) -> None:
        """`paths` has each stream's slots by position, and is padded with ROOT."""
        self._pool = pool
        self._paths = paths
        self._lengths = np.count_nonzero(paths != ROOT, axis=1)
        self._new_slots = torch.from_numpy(paths[np.arange(len(paths)), self._lengths - 1])
        # Layers that are alike use the same pairs, so they are listed once.
        self._pairs: dict[tuple[Any, ...], _Pairs] = {}

    def __call__(self, inputs: AttentionInputs) -> torch.Tensor:
        keys, values = self._pool.write(inputs.layer, self._new_slots, inputs.key, inputs.value)
        _, heads, streams, _ = inputs.query.shape
        kind = (inputs.window, heads, keys.shape[1])
        if kind not in self._pairs:
            self._pairs[kind] = _Pairs(self._visible_slots(inputs.window), heads, *keys.shape[:2])
        pairs = self._pairs[kind]

        queries = inputs.query[0].transpose(0, 1).flatten(0, 1)
        scores = torch.sparse.sampled_addmm(pairs.matrix, queries, keys.flatten(0, 1).T, alpha=inputs.scale)
        weights = pairs.softmax(scores.values(), inputs.sinks)
        # An embedding bag is a weighted sum of chosen rows, which is what attention makes of the values.
        output = embedding_bag(pairs.keys, values.flatten(0, 1), pairs.starts, mode="sum", per_sample_weights=weights)
        return output.view(1, streams, heads, -1)

    def _visible_slots(self, window: int | None) -> NDArray[np.int64]:
        if window is None:
            return self._paths
        is_recent = np.arange(self._paths.shape[1]) >= self._lengths[:, None] - window
        return np.where(is_recent, self._paths, ROOT)


class _Pairs:
    """The pairs of a query and a key that are scored. Queries go by stream and head, and keys by slot and head."""

    def __init__(self, visible: NDArray[np.int64], heads: int, slots: int, key_heads: int) -> None:
        """`visible` has the slots that each stream sees, and ROOT elsewhere."""
        counts = np.count_nonzero(visible != ROOT, axis=1)
        # A sparse matrix needs its columns in order. The order of the keys is all the same to attention.
        visible = np.sort(visible, axis=1)[:, -counts.max() :]
        key_head = np.arange(heads) // (heads // key_heads)
        is_pair = np.repeat((visible != ROOT)[:, None], heads, axis=1)
        bounds = torch.from_numpy(np.concatenate([[0], np.repeat(counts, heads).cumsum()]))
        self.keys = torch.from_numpy((visible[:, None] * key_heads + key_head[:, None])[is_pair])
        self.starts = bounds[:-1]
        shape = (len(self.starts), slots * key_heads)
        self.matrix = torch.sparse_csr_tensor(
            bounds, self.keys, torch.zeros(len(self.keys)), shape, check_invariants=False
        )
        # The scores in full rows, for the softmax. The last column is for a sink.
        self._table = torch.full((len(visible), heads, visible.shape[1] + 1), -torch.inf)
        self._places = torch.from_numpy(np.flatnonzero(np.pad(is_pair, [(0, 0), (0, 0), (0, 1)])))

    def softmax(self, scores: torch.Tensor, sinks: torch.Tensor | None) -> torch.Tensor:
        """Turns the score of each pair into its weight."""
        self._table.view(-1).index_copy_(0, self._places, scores)
        self._table[..., -1] = -torch.inf if sinks is None else sinks
        return self._table.softmax(dim=-1).view(-1).index_select(0, self._places)
