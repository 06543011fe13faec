"""The checks, device count and memory estimate of `inference.kind: sglang`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runtime.errors import InputError
from runtime.inference.backend import InferenceBackend
from runtime.models.configs import expert_count
from runtime.models.families import QWEN_SIGHT, senses_of
from runtime.models.memory import OVERHEAD, MemoryNeed
from runtime.models.shape import Shape
from runtime.spec import RunSpec
from runtime.spec.inference import InferenceSpec


class SglangBackend(InferenceBackend):
    """Describes SGLang servers that a run launches or attaches to. Their settings are in `inference.sglang`."""

    follows_routes = False

    def check_settings(self, inference: InferenceSpec) -> None:
        needed = self.device_count(inference)
        if inference.devices and len(inference.devices) != needed:
            raise ValueError(
                f"'devices' names {len(inference.devices)}, but the servers that this run launches need "
                f"{needed}. Name one for each tensor-parallel rank of each."
            )

    def check_spec(self, spec: RunSpec) -> None:
        if spec.deterministic:
            raise ValueError("only the built-in inference engine is deterministic. Set inference.kind to torch.")
        if spec.inference.sglang.attach and spec.model.rope_scaling.given:
            raise ValueError(
                "model.rope_scaling cannot reach a server that is already running. Put the scaling into the "
                "config.json of a model's folder, and give that folder both to the server and as model.name."
            )

    def check_model(self, spec: RunSpec, config: Mapping[str, Any]) -> None:
        if spec.inference.sglang.arguments.get("quantization"):
            raise InputError(
                "inference.sglang.arguments sets 'quantization', but updates are sent unquantised, so SGLang would "
                "sample another policy than the one that is trained. Remove it."
            )
        replays_routes = expert_count(config) > 0 and spec.trainer.routing_replay != "off"
        if spec.inference.sglang.hierarchical_cache and replays_routes:
            raise InputError(
                "SGLang's hierarchical cache does not keep the routes of a prefix that it moves to main memory, so the "
                "trainer would replay other tokens' experts. Turn inference.sglang.hierarchical_cache off, or "
                "trainer.routing_replay."
            )

    def check_media(self, spec: RunSpec, config: Mapping[str, Any]) -> None:
        if senses_of(config) is not QWEN_SIGHT:
            raise InputError(
                f"On SGLang, Rollhouse gives images only to Qwen3.5, and '{spec.model.name}' is a "
                f"{config['model_type']} model. Set inference.kind to 'torch'."
            )

    def check_weights(self, spec: RunSpec, folder: Path) -> None:
        from runtime.inference.sglang.names import load_published_meta_model  # It imports torch.

        load_published_meta_model(folder, spec.model.uses_encoder)

    def device_count(self, inference: InferenceSpec) -> int:
        sglang = inference.sglang
        return 0 if sglang.attach else self.server_count(inference) * sglang.tensor_parallel

    def server_count(self, inference: InferenceSpec) -> int:
        sglang = inference.sglang
        if sglang.is_auto("servers") and not sglang.attach:
            return max(len(inference.devices) // sglang.tensor_parallel, 1)
        return len(sglang.attach) or sglang.servers

    def helper_models(self, inference: InferenceSpec) -> list[str]:
        return [inference.sglang.draft_model] if inference.sglang.draft_model else []

    def kind_for_jobs(self, inference: InferenceSpec) -> str:
        # Attached servers belong to the run, whose weights a job must not replace.
        return "torch" if inference.sglang.attach else inference.kind

    def estimate_memory(self, spec: RunSpec, shape: Shape, number_bytes: int) -> MemoryNeed:
        sglang = spec.inference.sglang
        if sglang.attach:
            return MemoryNeed(always=0, while_working=0)
        # Its cache shrinks to what is left, but must hold one dialogue. It can release that and its weights.
        numbers = shape.weights + spec.sampling.max_context * shape.kv_values
        return MemoryNeed(always=OVERHEAD, while_working=number_bytes * numbers / sglang.tensor_parallel)
