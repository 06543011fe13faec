"""What megatron-core lacks without Transformer Engine: attention over packed rows, and a sequence-parallel norm."""

from typing import Any

import torch


class PackedAttention(torch.nn.Module):
    """A row at a time, which needs no mask and so lets torch use its flash kernel."""

    def __init__(self, **_settings: Any) -> None:
        super().__init__()

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, _mask: None, **given: Any
    ) -> torch.Tensor:
        """Each is [position, head, width]."""
        lengths = given["packed_seq_params"].lengths
        rows = zip(*(tensor.transpose(0, 1)[None].split(lengths, dim=2) for tensor in (query, key, value)), strict=True)
        attend = torch.nn.functional.scaled_dot_product_attention
        return torch.cat([attend(*row, is_causal=True, enable_gqa=True)[0].transpose(0, 1) for row in rows])


class Norm(torch.nn.RMSNorm):
    def __init__(self, config: Any, hidden_size: int, eps: float) -> None:
        super().__init__(hidden_size, eps, dtype=config.params_dtype)
        # Each tensor rank sees other tokens, so megatron-core must sum their gradients.
        self.weight.sequence_parallel = config.sequence_parallel  # type: ignore[attr-defined]
