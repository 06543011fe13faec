"""Which models Megatron can train, and in which layouts. Imports no torch, so a run is refused before its launch."""

from collections.abc import Iterator, Mapping
from typing import Any

from runtime.errors import InputError
from runtime.spec import RunSpec
from runtime.spec.schema import TrainerSpec

MIMO = "mimo_v2_flash"
FAMILIES = ("llama", MIMO, "qwen2", "qwen3", "qwen3_moe")
# Those that change only the frequencies, and in the same way at every length.
ROPE_TYPES = ("default", "linear", "llama3")


def check_model(spec: RunSpec, config: Mapping[str, Any]) -> None:
    """`config` is the model's config.json."""
    if lacking := next(_unsupported(config), None):
        raise InputError(
            f"Megatron cannot train {spec.model.name}: {lacking}. Set trainer.kind to 'torch', which shards any model "
            "over trainer.data_parallel devices."
        )
    experts = config.get("num_experts") or config.get("num_local_experts") or config.get("n_routed_experts")
    problems = list(_misfits(spec.trainer, config, experts))
    if not experts and spec.trainer.routing_replay == "on":
        problems.append("trainer.routing_replay is 'on', but this model has no router. Set it to 'auto' or 'off'.")
    if not experts and spec.model.expert_precision == "mxfp4":
        problems.append("model.expert_precision is 'mxfp4', but this model has no experts. Set it to 'full'.")
    if problems:
        raise InputError("\n".join(problems))


def _unsupported(config: Mapping[str, Any]) -> Iterator[str]:
    if (family := config.get("model_type")) not in FAMILIES:
        yield f"it is a {family} model, and weights are mapped only for {', '.join(FAMILIES)}"
    if config.get("quantization_config"):
        yield "its weights are quantised"
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (kind := rope.get("rope_type") or rope.get("type") or "default") not in ROPE_TYPES:
        yield f"it scales positions by '{kind}', and only {', '.join(ROPE_TYPES)} are supported"
    if config.get("use_sliding_window") and config.get("sliding_window"):
        yield "it has sliding-window attention"
    if family == MIMO and (
        config.get("n_group", 1) > 1 or config.get("num_experts_per_tok") == 1 or config.get("norm_topk_prob") is False
    ):
        yield "its router does not normalise over several experts that it chooses from one group"
    if config.get("attention_bias") or config.get("mlp_bias"):
        yield "its config sets attention_bias or mlp_bias"
    if (activation := config.get("hidden_act", "silu")) != "silu":
        yield f"its activation is {activation}, and only silu is supported"


def _misfits(trainer: TrainerSpec, config: Mapping[str, Any], experts: int | None) -> Iterator[str]:
    tensor, expert, stages = trainer.tensor_parallel, trainer.expert_parallel, trainer.pipeline_parallel
    for key in ("num_attention_heads", "num_key_value_heads", "intermediate_size"):
        if (size := config.get(key)) and size % tensor:
            yield f"trainer.tensor_parallel is {tensor}, which does not divide the model's {key} of {size}."
    if expert > 1 and not experts:
        yield f"trainer.expert_parallel is {expert}, but this model has no experts. Use data_parallel instead."
    if experts and experts % expert:
        yield f"trainer.expert_parallel is {expert}, which does not divide the model's {experts} experts."
    if stages > (layers := config.get("num_hidden_layers", stages)):
        yield f"trainer.pipeline_parallel is {stages}, but the model has only {layers} layers."
