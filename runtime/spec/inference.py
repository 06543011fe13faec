from typing import Annotated

from pydantic import Field

from runtime import plugins
from runtime.spec.base import NamedIn, Section
from runtime.spec.devices import DEVICE_PATTERN, Device


class InferenceSpec(Section):
    """The engine that samples."""

    kind: Annotated[str, NamedIn(plugins.INFERENCE_ENGINES)] = "torch"
    """The implementation."""
    device: str | None = Field(None, pattern=DEVICE_PATTERN)
    """Such as `cuda:0` or `cpu`. With none, `model.device`."""
    devices: list[Device] = []
    """On one machine: one for each GPU of each server. With none, they are taken in order, or given by Ray."""
    max_batch: int = Field(64, ge=1)
    """The most generations in progress at once."""
    cache_tokens: int = Field(32768, ge=8)
    """The size of the key-value cache."""
    prefill_tokens: int = Field(1024, ge=1)
    """The most prompt tokens read in one forward pass."""

    @property
    def device_count(self) -> int:
        return max(len(self.devices), 1)
