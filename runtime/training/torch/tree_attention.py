"""Attention over a token tree, in which a node sees itself and its ancestors.

On CUDA, flex attention skips the blocks of queries and keys that lie on different branches, or outside a window.
"""

from functools import cache
from typing import Any, Self

import torch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention
from torch.nn.functional import pad

from runtime.models.attention import AttentionInputs, attend_causally
from runtime.models.torch_compat import allow_recompiles
from runtime.training.torch.blockwise import attend_blockwise
from runtime.training.torch.stretches import StretchAttention

BLOCK = 128
# torch compiles a kernel of its own for a dimension of 1.
FEWEST_BLOCKS = 2
NARROWEST_HEAD = 16
# Each kind of layer needs a kernel, and torch's default allows a process only eight.
MOST_KERNELS = 256
# Up to this depth, a CPU keeps the masks of a tree for the backward pass. They grow with its square.
DEEPEST_MASKED_TREE = 2048


class TreeAttention:
    """The `Attend` of one tree, whose nodes are one row in depth-first order."""

    def __init__(self, depths: torch.Tensor, last_descendants: torch.Tensor, is_one_path: bool) -> None:
        self._is_one_path = is_one_path
        self._size = len(depths)
        padded_size = max(-(-self._size // BLOCK), FEWEST_BLOCKS) * BLOCK
        # The positions that fill up the last block see only themselves. Their depth leaves that block's window alone.
        fillers = torch.arange(self._size, padded_size, device=depths.device)
        self._depths = torch.cat([depths, depths[-1].expand_as(fillers)]).int()
        self._last_descendants = torch.cat([last_descendants, fillers]).int()
        self._masks: dict[int | None, BlockMask] = {}
        self._stretches: dict[int | None, StretchAttention] = {}

    @classmethod
    def of_plain_rows(cls, length: int, device: torch.device) -> Self:
        """Returns the attention of rows that are each one sequence."""
        depths = torch.arange(length, device=device)
        return cls(depths, torch.full_like(depths, length - 1), is_one_path=True)

    def __call__(self, inputs: AttentionInputs) -> torch.Tensor:
        sees_all = inputs.window is None or inputs.window >= self._size
        if self._is_one_path and sees_all and inputs.sinks is None:
            return attend_causally(inputs.query, inputs.key, inputs.value, scale=inputs.scale)
        if inputs.query.is_cpu:
            return self._attend_on_cpu(inputs)
        return self._attend_flexibly(inputs)

    def _attend_on_cpu(self, inputs: AttentionInputs) -> torch.Tensor:
        depths, last_descendants = self._depths[: self._size], self._last_descendants[: self._size]
        if inputs.sinks is not None or len(inputs.query) > 1 or depths.max() >= DEEPEST_MASKED_TREE:
            return attend_blockwise(inputs, depths, last_descendants)
        if inputs.window not in self._stretches:
            self._stretches[inputs.window] = StretchAttention(depths, last_descendants, inputs.window)
        return self._stretches[inputs.window](inputs)

    def _attend_flexibly(self, inputs: AttentionInputs) -> torch.Tensor:
        if inputs.window not in self._masks:
            self._masks[inputs.window] = self.block_mask(inputs.window)
        parts = [self._padded(part.to(inputs.value.dtype)) for part in (inputs.query, inputs.key, inputs.value)]
        output, extras = _compiled_flex_attention()(
            *parts,
            block_mask=self._masks[inputs.window],
            scale=inputs.scale,
            enable_gqa=True,
            return_aux=AuxRequest(lse=inputs.sinks is not None),
        )
        if inputs.sinks is not None:
            # The share of each softmax that the sink leaves to the keys.
            output = output * torch.sigmoid(extras.lse - inputs.sinks[:, None])[..., None].to(output.dtype)
        return output[:, :, : self._size, : inputs.value.shape[-1]].transpose(1, 2)

    def block_mask(self, window: int | None) -> BlockMask:
        """Returns which keys each query sees. It looks only at each block's extremes, and never at pairs of nodes."""
        depths = self._depths
        last_descendants = self._last_descendants
        out_of_window = depths - (window or len(depths))

        def sees(_row: Any, _head: Any, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
            return (key <= query) & (query <= last_descendants[key]) & (depths[key] > out_of_window[query])

        # Blocks of queries run down, and blocks of keys across.
        starts = torch.arange(0, len(depths), BLOCK, device=depths.device)
        query_starts = starts[:, None]
        first_end, last_end = last_descendants.view(-1, BLOCK).aminmax(dim=1)
        shallowest, deepest = depths.view(-1, BLOCK).aminmax(dim=1)
        lowest_limit, highest_limit = out_of_window.view(-1, BLOCK).aminmax(dim=1, keepdim=True)
        sees_some = (starts <= query_starts) & (query_starts <= last_end) & (deepest > lowest_limit)
        sees_all = (starts < query_starts) & (query_starts + BLOCK - 1 <= first_end) & (shallowest > highest_limit)
        return BlockMask.from_kv_blocks(*_listed(sees_some & ~sees_all), *_listed(sees_all), BLOCK, sees)

    def _padded(self, states: torch.Tensor) -> torch.Tensor:
        widening = max(NARROWEST_HEAD - states.shape[-1], 0)
        return pad(states, (0, widening, 0, len(self._depths) - self._size)).contiguous()


def _listed(chosen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Turns a table of blocks into flex attention's form: how many each row has, and their columns first."""
    table = chosen[None, None].int()
    return table.sum(dim=-1, dtype=torch.int32), table.argsort(dim=-1, descending=True, stable=True).int()


@cache
def _compiled_flex_attention() -> Any:
    """Compiles once for all lengths. Uncompiled, it would hold every score, so falling back to that is an error."""
    allow_recompiles(MOST_KERNELS)
    return torch.compile(flex_attention, dynamic=True, fullgraph=True)
