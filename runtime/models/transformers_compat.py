"""Every use of the private API of `transformers`."""

from typing import Any

import transformers
from transformers.core_model_loading import revert_weight_conversion


def router_classes(model: Any) -> tuple[type[Any], ...]:
    """Returns the classes of the modules from which `transformers` records a model's router logits."""
    _require(transformers.PreTrainedModel, "_can_record_outputs")
    classes = set()
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            recorder = (part._can_record_outputs or {}).get("router_logits")
            # An entry is a class, a recorder that names one, or something that is of no use here.
            target = getattr(recorder, "target_class", recorder)
            if isinstance(target, type):
                classes.add(target)
    return tuple(classes)


def as_published(model: Any, weights: dict[str, Any]) -> dict[str, Any]:
    """Returns a model's weights under the names, and in the shapes, that its family's checkpoints give them."""
    return revert_weight_conversion(model, weights)


def choose_attention(config: Any, name: str) -> None:
    """Makes a module that is built from `config` use the attention function that was registered as `name`.

    An image or audio encoder keeps its own.
    """
    _require(type(config), "_attn_implementation")
    config._attn_implementation = {"": name, "text_config": name} if "text_config" in config.sub_configs else name


def attention_of(config: Any) -> str:
    """Returns the name of the attention function that the modules of `config` use."""
    _require(type(config), "_attn_implementation")
    return config._attn_implementation


def stays_in_float32(model: Any, name: str) -> bool:
    """Says whether `transformers` loads this weight in float32, whatever precision it is asked for."""
    _require(type(model), "_keep_in_fp32_modules_strict")
    return any(part in name for part in model._keep_in_fp32_modules_strict or ())


def _require(owner: type, name: str) -> None:
    if not hasattr(owner, name):
        raise RuntimeError(
            f"transformers {transformers.__version__} has no {owner.__name__}.{name}, which Rollhouse needs. "
            "Install the version of transformers that constraints.txt names."
        )
