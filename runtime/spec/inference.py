from typing import Annotated, Self

from pydantic import Field, model_validator

from runtime import plugins
from runtime.spec.base import NamedIn, Section
from runtime.spec.devices import DEVICE_PATTERN, Device
from runtime.spec.sglang import SglangSpec


class InferenceSpec(Section):
    """The engine that samples."""

    kind: Annotated[str, NamedIn(plugins.INFERENCE_ENGINES)] = "torch"
    """The implementation."""
    device: str | None = Field(None, pattern=DEVICE_PATTERN)
    """Such as `cuda:0` or `cpu`. With none, `model.device`."""
    devices: list[Device] = []
    """On one machine: one for each GPU of each server. With none, they are taken in order, or given by Ray."""
    max_batch: int = Field(64, ge=1)
    """The most generations in progress at once, on each server."""
    cache_tokens: int = Field(32768, ge=8)
    """The size of the key-value cache, on each server. SGLang takes less if its memory holds less."""
    prefill_tokens: int = Field(1024, ge=1)
    """The most prompt tokens read in one forward pass."""
    sglang: SglangSpec = Field(SglangSpec(), title="SGLang")

    @model_validator(mode="after")
    def _has_a_device_for_each_rank(self) -> Self:
        if self.kind == "sglang" and self.devices and len(self.devices) != self.device_count:
            raise ValueError(
                f"'devices' names {len(self.devices)}, but the servers that this run launches need "
                f"{self.device_count}. Name one for each tensor-parallel rank of each."
            )
        return self

    @property
    def device_count(self) -> int:
        if self.kind == "sglang":
            return 0 if self.sglang.attach else self.sglang.servers * self.sglang.tensor_parallel
        return max(len(self.devices), 1)
