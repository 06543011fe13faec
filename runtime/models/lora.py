"""Puts LoRA adapters on the layers whose merged weights an engine can take in place of its own."""

import re
from math import sqrt
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from runtime.errors import InputError
from runtime.models.experts import expert_weights
from runtime.models.hub import BUILT_IN
from runtime.models.media.encoder import encoder_modules
from runtime.spec.schema import LoraSpec, ModelSpec

# What PEFT puts before the name of each of a model's weights.
PEFT_PREFIX = "base_model.model."


def add_adapters(base: Any, lora: LoraSpec, adapts_encoder: bool = False) -> Any:
    """Returns a PEFT model round `base`. It refuses targets that an engine could not sample as they are trained."""
    import peft  # Takes seconds, which a run without LoRA should not pay.

    targets = lora.targets or _default_targets(base)
    # An encoder's layers have the names of the language model's, such as q_proj.
    left_alone = None if adapts_encoder else "|".join(rf"{re.escape(name)}\..*" for name in encoder_modules(base))
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=targets,
        exclude_modules=left_alone or None,
        task_type="CAUSAL_LM",
    )
    embeddings = base.get_input_embeddings().weight
    try:
        model = peft.get_peft_model(base, config).eval()
    except ValueError as error:
        raise InputError(f"lora.targets does not fit this model: {error}") from None
    for name, layer in base.named_modules():
        if not isinstance(layer, peft.tuners.lora.LoraLayer):
            continue
        if not isinstance(layer, peft.tuners.lora.Linear):
            raise InputError(
                f"lora.targets may name only linear layers, such as q_proj and v_proj, but it reaches {name}. "
                "Embeddings, routers and stacked experts take no adapter. Remove lora.targets to adapt all that can."
            )
        if layer.get_base_layer().weight is embeddings:
            raise InputError(
                f"lora.targets names {name}, which shares its weight with this model's embeddings. Merging the adapter "
                f"would change them too, so the engine would sample another policy. Remove {name} from lora.targets."
            )
    if isinstance(targets, list):
        # PEFT shortens a long list to common endings. On loading the adapter, it would take those to mean the experts.
        model.peft_config["default"].target_modules = set(targets)
    return model


def name_base_model(model: Any, spec: ModelSpec, folder: Path) -> None:
    """Makes a saved adapter name its base model as the user did, and not by a path in this machine's cache."""
    config = model.peft_config["default"]
    config.base_model_name_or_path = str(folder) if spec.name in BUILT_IN else spec.name
    config.revision = spec.revision


def draw_adapters(model: Any, seed: int) -> dict[str, torch.Tensor]:
    """Returns the adapters' first values, by PEFT's rule. A seed gives the same ones on any device and layout."""
    generator = torch.Generator().manual_seed(seed)
    drawn = {name: torch.zeros(weight.shape) for name, weight in adapter_parameters(model).items()}
    for name, weight in drawn.items():
        if ".lora_A." in name:
            torch.nn.init.kaiming_uniform_(weight, a=sqrt(5), generator=generator)
    return drawn


def adapter_parameters(model: Any) -> dict[str, torch.nn.Parameter]:
    """Returns the adapters' matrices, by their names in the PEFT model. A plain model has none."""
    return {name: weight for name, weight in model.named_parameters() if ".lora_A." in name or ".lora_B." in name}


def adapted_layers(model: Any) -> dict[str, Any]:
    """Returns the layers that have an adapter, by the name of their weight in the plain model."""
    import peft

    layers = model.named_modules()
    return {f"{plain_name(name)}.weight": layer for name, layer in layers if isinstance(layer, peft.tuners.lora.Linear)}


def plain_name(name: str) -> str:
    """Returns the name that a frozen weight or a layer of a PEFT model has in the plain model."""
    return name.removeprefix(PEFT_PREFIX).replace(".base_layer.", ".")


def _default_targets(model: Any) -> str | list[str]:
    """Returns all linear layers but the output head. PEFT's word for that takes in stacked experts and routers too."""
    if not expert_weights(model):
        return "all-linear"
    head = model.get_output_embeddings()
    return [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer is not head
    ]
