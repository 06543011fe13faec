from typing import Annotated, Literal

from pydantic import Field

from runtime import plugins
from runtime.spec.base import NamedIn, Section
from runtime.spec.devices import DEVICE_PATTERN, Device


class TrainerSpec(Section):
    """The engine that learns."""

    kind: Annotated[str, NamedIn(plugins.TRAINERS)] = "torch"
    """The implementation."""
    device: str | None = Field(None, pattern=DEVICE_PATTERN)
    """Such as `cuda:1` or `cpu`. With none, `model.device`."""
    devices: list[Device] = []
    """For several devices of one machine: one for each rank. With none, they are taken in order, or given by Ray."""
    micro_batch_tokens: int = Field(1024, ge=1)
    """Tokens in one forward and backward pass; it sets the peak of memory. A longer dialogue gets a pass of its own."""
    loss_chunk_tokens: int = Field(256, ge=1)
    """Tokens whose logits are held at once, each as wide as the vocabulary."""
    router: Literal["frozen", "trained", "base"] = "frozen"
    """Of an MoE. Training it unbalances the experts. `base` also puts the base model's back into any checkpoint."""
    routing_replay: Literal["auto", "on", "off"] = "auto"
    """Trains each token on the experts that sampled it (R3). `auto` does where it can; `on` refuses other models."""
    candidate_replay: Literal["auto", "off"] = "auto"
    """With top-k or top-p sampling, `auto` renormalises each token's probability over the set it was drawn from."""

    @property
    def device_count(self) -> int:
        return max(len(self.devices), 1)
