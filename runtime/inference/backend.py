"""What shared code may ask about a kind of inference engine without loading it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from runtime.errors import InputError
from runtime.models.memory import FLOAT32_BYTES, OVERHEAD, MemoryNeed, state_rows
from runtime.models.shape import Shape
from runtime.spec import RunSpec
from runtime.spec.base import Section
from runtime.spec.inference import InferenceSpec


class InferenceBackend:
    """Describes one kind of engine: its settings, its checks and its memory. The defaults suit one process.

    The web process loads it to check a spec, so its module must not import torch. A package registers a subclass in
    `rollhouse.inference_backends`, under the name that its engine has in `rollhouse.inference_engines`.
    """

    # The schema of `inference.options`. The default accepts none.
    options: type[BaseModel] = Section
    # Whether it reads `GenerationRequest.routes`. They take megabytes a turn, so one that does not is sent none.
    follows_routes = True

    def check_settings(self, inference: InferenceSpec) -> None:
        """Raises ValueError if the engine cannot work with the spec's `inference` section."""

    def check_spec(self, spec: RunSpec) -> None:
        """Raises ValueError if the engine cannot work with the rest of the spec."""

    def check_model(self, spec: RunSpec, config: Mapping[str, Any]) -> None:
        """Raises InputError if the engine cannot rightly sample the model whose config.json is `config`."""

    def check_media(self, spec: RunSpec, config: Mapping[str, Any]) -> None:
        """Raises InputError unless the engine reads `GenerationRequest.media` for this model. The default does not."""
        raise InputError(f"The engine '{spec.inference.kind}' takes no images or audio. Set inference.kind to 'torch'.")

    def check_weights(self, spec: RunSpec, folder: Path) -> None:
        """Raises InputError if the engine would misread the weight files in `folder`. It may import torch."""

    def device_count(self, inference: InferenceSpec) -> int:
        """Returns how many devices the run must give the engine."""
        return max(len(inference.devices), 1)

    def server_count(self, inference: InferenceSpec) -> int:
        """Returns how many servers sample. Each has its own `cache_tokens` and `max_batch`."""
        return 1

    def helper_models(self, inference: InferenceSpec) -> list[str]:
        """Returns the names of the models that the engine loads beside the policy, such as a draft model."""
        return []

    def kind_for_jobs(self, inference: InferenceSpec) -> str:
        """Returns the kind of engine with which a job, such as an evaluation, samples a run's model."""
        return inference.kind

    def estimate_memory(self, spec: RunSpec, shape: Shape, number_bytes: int) -> MemoryNeed:
        """Estimates the memory on each of the engine's devices. `number_bytes` is the size of one weight."""
        weights = number_bytes * shape.weights
        cache = number_bytes * spec.inference.cache_tokens * shape.kv_values
        states = FLOAT32_BYTES * state_rows(spec.inference.max_batch) * shape.state_values
        return MemoryNeed(always=OVERHEAD + weights, while_working=cache + states)
