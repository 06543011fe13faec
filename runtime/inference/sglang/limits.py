"""Models and servers that a run cannot use."""

from typing import Any

from runtime.errors import InputError
from runtime.inference.sglang.command import SPARE_TOKENS
from runtime.models.routers import find_routers
from runtime.spec import RunSpec


def check_model(meta_model: Any) -> None:
    """Refuses an architecture that SGLang would load wrongly."""
    config = meta_model.config
    # SGLang would give such layers experts, and leave those unloaded.
    if config.model_type == "qwen3_moe" and len(find_routers(meta_model)) < config.num_hidden_layers:
        raise InputError("SGLang cannot run a Qwen3-MoE that has dense layers. Set inference.kind to 'torch'.")


def misfit(info: dict[str, Any], spec: RunSpec, with_routes: bool) -> str | None:
    """Says what is wrong with the server that gave this /server_info, and the cure. It returns None if nothing is."""
    way = spec.inference.sglang.weight_update
    if method := info.get("quantization"):
        return f"quantises its weights ({method}), so it would sample another policy. Start it without --quantization."
    if info.get("preferred_sampling_params"):
        return "changes the settings of every request. Start it without --preferred-sampling-params."
    if with_routes and not info.get("enable_return_routed_experts"):
        return "records no routes. Start it with --enable-return-routed-experts, or turn trainer.routing_replay off."
    if spec.model.uses_encoder and info.get("disable_multimodal"):
        return "takes no images. Start it without --disable-multimodal."
    if info["max_req_input_len"] < spec.sampling.max_context:
        return (
            f"takes prompts of {info['max_req_input_len']} tokens. Lower sampling.max_context, or give it memory and "
            f"a --context-length for {SPARE_TOKENS} more than that."
        )
    if way != "disk" and info["dp_size"] * info["pp_size"] > 1:
        return "has replicas or pipeline stages, which take no broadcast. Set inference.sglang.weight_update to 'disk'."
    if way == "disk" and info["speculative_algorithm"]:
        return "would load the weights into its draft model too. Set inference.sglang.weight_update to 'broadcast'."
    return None
