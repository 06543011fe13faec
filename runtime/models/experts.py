"""The stacked weights of a model's experts, and their quantised copies."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from runtime.errors import InputError
from runtime.models.loading import Placement, load_model
from runtime.models.mxfp4 import quantise
from runtime.spec.schema import ModelSpec


def expert_weights(model: Any) -> dict[str, bool]:
    """Returns the names of the stacked expert weights, each with whether it is stored as [expert, input, output]."""
    return {
        name: module.is_transposed
        for prefix, module in model.named_modules()
        # `transformers` puts this attribute on every module that follows its interface for experts.
        if hasattr(module, "is_transposed")
        for name, weight in module.named_parameters(prefix, recurse=False)
        if weight.dim() == 3
    }


def load_for_computing(folder: Path, placement: Placement, spec: ModelSpec) -> Any:
    """Loads a model with its experts in the spec's precision.

    It keeps no master copy, so it is for a model whose experts will not be trained here.
    """
    model = source = load_model(folder, placement.device, placement.dtype, spec.uses_encoder)
    if names := experts_to_quantise(model, spec):
        if placement.dtype not in (torch.float32, AutoConfig.from_pretrained(folder).dtype):
            # Rounding twice, by way of bfloat16, would now and then give another code than the trainer gets.
            source = load_model(folder, torch.device("cpu"), torch.float32, spec.uses_encoder)
        for name, is_transposed in names.items():
            quantise_into(model.get_parameter(name).data, source.get_parameter(name).data, is_transposed, spec)
    return model


def experts_to_quantise(model: Any, spec: ModelSpec) -> dict[str, bool]:
    """Returns the `expert_weights` that the spec wants in MXFP4. It refuses that for a model that has none."""
    if spec.expert_precision != "mxfp4":
        return {}
    if not (names := expert_weights(model)):
        raise InputError(
            f"model.expert_precision is 'mxfp4', but this {model.config.model_type} model has no stacked expert "
            "weights. Set it to 'full'."
        )
    return names


def quantised(weight: torch.Tensor, is_transposed: bool, spec: ModelSpec) -> torch.Tensor:
    """Returns a stack of experts, or one expert's matrix, rounded to MXFP4."""
    stack = weight.view(-1, *weight.shape[-2:])
    rounded = torch.empty_like(stack)
    quantise_into(rounded, stack, is_transposed, spec)
    return rounded.view_as(weight)


def quantise_into(target: torch.Tensor, master: torch.Tensor, is_transposed: bool, spec: ModelSpec) -> None:
    """Writes a stack of experts into `target`, rounded to MXFP4."""
    if is_transposed:
        target = target.mT
        master = master.mT
    # An expert at a time, which keeps the temporaries small.
    for quantised, weight in zip(target, master, strict=True):
        quantised.copy_(quantise(weight, spec.mxfp4_scale))
