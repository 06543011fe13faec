"""Copies of a model's weights in oneDNN's own layout, for sampling on a CPU.

oneDNN otherwise rearranges a weight for each product, which in decoding takes a third to a half of the time.
"""

from functools import partial

import torch

from runtime.models.matmul import large_linear_layers, prefers_onednn
from runtime.models.torch_compat import onednn_linear, pack_for_onednn

# The layout that oneDNN chooses for this many rows serves any other number too.
ROWS_TO_PACK_FOR = 32


class PackedWeights:
    """Has a model's large linear layers compute from packed copies, where that is faster. They give no gradient."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._copies: dict[torch.nn.Linear, torch.Tensor] = {}
        for layer in large_linear_layers(model):
            if prefers_onednn() and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
                layer.forward = partial(self._forward, layer)  # type: ignore[method-assign]

    def clear(self) -> None:
        """Frees the copies. The next pass makes new ones, from the weights as they are then."""
        self._copies = {}

    def _forward(self, layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
        if layer not in self._copies:
            self._copies[layer] = pack_for_onednn(layer.weight, ROWS_TO_PACK_FOR)
        output = onednn_linear(inputs, self._copies[layer])
        return output if layer.bias is None else output + layer.bias
