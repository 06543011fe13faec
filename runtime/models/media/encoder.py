"""The part of a model that turns an image or a recording into features."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from runtime.errors import InputError
from runtime.models.families import family_of
from runtime.models.media.choosing import load_processor
from runtime.models.media.protocol import MediaProcessor
from runtime.spec.schema import ModelSpec

# Whisper's are sinusoids, which it never trains. transformers forgets that when it loads them.
FIXED_POSITIONS = "audio_tower.embed_positions.weight"


@dataclass(frozen=True)
class Encoder:
    """A model's encoder, with its processor."""

    processor: MediaProcessor
    model: Any

    @classmethod
    def of(cls, model: Any, spec: ModelSpec, folder: Path) -> Self | None:
        """Returns the encoder of a loaded model, or None if the run gives it only text."""
        processor = load_processor(spec, folder)
        return None if processor is None else cls(processor, model)

    def encode(self, content: bytes, features: int) -> torch.Tensor:
        """Returns [features, hidden size] for a file, for which the prompt has `features` placeholders."""
        encoded = self.processor.encode(_backbone(self.model), content)
        if len(encoded) != features:
            raise InputError(
                f"The encoder made {len(encoded)} features of an item for which its processor had written {features} "
                "placeholders. Remove model.processor_kwargs, and use the processor that was saved with the model."
            )
        return encoded


def encoder_modules(model: Any) -> dict[str, torch.nn.Module]:
    """Returns the modules of a model's encoder and its projector, by their names in the plain model. Most have none."""
    family = family_of(model.config.model_type)
    if family is None or family.senses is None:
        return {}
    children = _backbone(model).named_children()
    return {f"model.{name}": module for name, module in children if name in family.senses.modules}


def encoder_weights(model: Any) -> set[torch.nn.Parameter]:
    """Returns the weights of a model's encoder, with any adapters on it."""
    return {weight for module in encoder_modules(model).values() for weight in module.parameters()}


def frozen_encoder_weights(model: Any, spec: ModelSpec) -> set[torch.nn.Parameter]:
    """Returns those of the `encoder_weights` that the run does not train."""
    if spec.encoder != "trained":
        return encoder_weights(model)
    return {weight for name, weight in model.named_parameters() if name.endswith(FIXED_POSITIONS)}


def _backbone(model: Any) -> Any:
    """Returns a model without its output layer, and without PEFT's wrapper if it has one."""
    return (model.get_base_model() if hasattr(model, "get_base_model") else model).model
