"""Attention over a token tree with short paths on a CPU, where every pair of a query and a key that is given is scored.

So the tree is cut into stretches of neighbouring nodes, and each is given only the keys that one of its nodes sees.
Stretches of like size are computed together.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention

from runtime.models.attention import AttentionInputs

# Narrower stretches score fewer pairs in vain, but their copies of the keys are kept for the backward pass.
STRETCHES_A_PATH = 2
# How many times its own pairs a stretch may be given, so that it can join a batch of larger ones.
MOST_PADDING = 1.3
# Up to this many keys, plain products take two thirds of the fused kernel's time, and their scores are small to keep.
FEW_KEYS = 256


class Stretch(NamedTuple):
    """Some nodes that follow each other, and the nodes that any of them sees."""

    queries: torch.Tensor
    keys: torch.Tensor

    @property
    def pairs(self) -> int:
        return len(self.queries) * len(self.keys)


class StretchAttention:
    """The `Attend` of one tree, whose nodes are one row in depth-first order. It takes no sinks."""

    def __init__(self, depths: torch.Tensor, last_descendants: torch.Tensor, window: int | None) -> None:
        batches = _in_batches(_cut(depths, last_descendants))
        # For each batch, [stretches, queries] and [stretches, keys]. A shorter stretch repeats its last node.
        self._queries = [_side_by_side([stretch.queries for stretch in batch]) for batch in batches]
        self._keys = [_side_by_side([stretch.keys for stretch in batch]) for batch in batches]
        self._visible = []
        for queries, keys in zip(self._queries, self._keys, strict=True):
            query, key = queries[:, :, None], keys[:, None]
            visible = (key <= query) & (query <= last_descendants[key]) & _is_no_padding(keys)[:, None]
            if window:
                visible &= depths[key] > depths[query] - window
            self._visible.append(visible[:, None])
        # Where each node's result is among those of all batches.
        is_real = _end_to_end([_is_no_padding(queries) for queries in self._queries])
        self._places = is_real.nonzero()[:, 0][_end_to_end(self._queries)[is_real].argsort()]

    def __call__(self, inputs: AttentionInputs) -> torch.Tensor:
        queries = _gather(inputs.query, self._queries)
        keys = _gather(inputs.key, self._keys)
        values = _gather(inputs.value, self._keys)
        batches = zip(queries, keys, values, self._visible, strict=True)
        outputs = [_attend(*batch, inputs.scale).transpose(1, 2).flatten(0, 1) for batch in batches]
        return torch.cat(outputs).index_select(0, self._places)[None]


def _attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, visible: torch.Tensor, scale: float
) -> torch.Tensor:
    """Computes one batch, as [stretches, heads, queries, size]."""
    stretches, key_heads, keys, size = key.shape
    if keys > FEW_KEYS or value.dtype != torch.float32:
        return scaled_dot_product_attention(query, key, value, visible, scale=scale, enable_gqa=True)
    # The heads that share a key head are the rows of one product.
    scores = (query.reshape(stretches, key_heads, -1, size) * scale) @ key.mT
    weights = (scores.view(*query.shape[:3], keys) + torch.where(visible, 0.0, -torch.inf)).softmax(dim=-1)
    return (weights.view_as(scores) @ value).view(*query.shape[:3], -1)


def _cut(depths: torch.Tensor, last_descendants: torch.Tensor) -> list[Stretch]:
    """Cuts where a branch starts if it can, since a stretch that spans two branches needs the keys of both."""
    widest = int(depths.max()) // STRETCHES_A_PATH + 1
    starts = [0]
    for node, (depth_before, depth) in enumerate(pairwise(depths.tolist()), 1):
        width = node - starts[-1]
        starts_a_branch = depth <= depth_before
        if width == widest or (starts_a_branch and 2 * width >= widest):
            starts.append(node)
    nodes = torch.arange(len(depths))
    # What any node of a stretch sees of earlier stretches, its first node sees too.
    return [
        Stretch(nodes[start:end], nodes[:end][last_descendants[:end] >= start])
        for start, end in pairwise([*starts, len(depths)])
    ]


def _in_batches(stretches: list[Stretch]) -> list[list[Stretch]]:
    batches: list[list[Stretch]] = []
    for stretch in stretches:
        fitting = next((batch for batch in batches if _are_alike([*batch, stretch])), None)
        if fitting is None:
            batches.append([stretch])
        else:
            fitting.append(stretch)
    return batches


def _are_alike(stretches: list[Stretch]) -> bool:
    padded = max(len(stretch.queries) for stretch in stretches) * max(len(stretch.keys) for stretch in stretches)
    return padded <= MOST_PADDING * min(stretch.pairs for stretch in stretches)


def _side_by_side(rows: list[torch.Tensor]) -> torch.Tensor:
    columns = torch.arange(max(map(len, rows)))
    return torch.stack([row[columns.clamp(max=len(row) - 1)] for row in rows])


def _is_no_padding(nodes: torch.Tensor) -> torch.Tensor:
    """Says which entries of `_side_by_side` do not repeat the one before."""
    return nodes.diff(prepend=nodes[:, :1] - 1) != 0


def _end_to_end(tables: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([table.flatten() for table in tables])


def _gather(states: torch.Tensor, batches: list[torch.Tensor]) -> list[torch.Tensor]:
    """Turns [1, heads, nodes, size] into [stretches, heads, positions, size] for each batch.

    It selects once for all batches, because the gradient of each selection is as large as the whole tree.
    """
    by_node = states.squeeze(0).transpose(0, 1)
    parts = by_node.index_select(0, _end_to_end(batches)).split([nodes.numel() for nodes in batches])
    return [part.unflatten(0, nodes.shape).transpose(1, 2) for part, nodes in zip(parts, batches, strict=True)]
