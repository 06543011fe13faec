"""Says whether a run's model takes images or audio, and loads its processor. Importing this loads no torch."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from safetensors import safe_open

from runtime.errors import InputError
from runtime.models.configs import Config, load_config
from runtime.models.families import Senses, senses_of
from runtime.models.media.protocol import MediaProcessor
from runtime.spec.schema import ModelSpec

ADAPTER_FILE = "adapter_model.safetensors"
# Where a model with an encoder has its layers. A language model alone has them right under `model`.
PARTS_OF_A_WHOLE = ("language_model", "text_model", "visual")


def senses_in_use(model: ModelSpec, config: Config) -> Senses | None:
    """Returns the media that a run's model is given, or None if it gets only text."""
    senses = senses_of(config)
    if senses is None or model.encoder == "off":
        return None
    return senses if model.uses_encoder or not senses.has_text_form else None


def load_processor(model: ModelSpec, folder: Path) -> MediaProcessor | None:
    """Loads the processor of a model that is given images or audio, which imports torch. Any other has none."""
    # A built-in model has no config until it is made.
    senses = senses_in_use(model, load_config(folder)) if (folder / "config.json").exists() else None
    if senses is None:
        return None
    try:
        return resolve_name(senses.processor)(folder, processor_settings(model, senses))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"transformers cannot load the processor of '{model.name}' ({str(error).splitlines()[0]}). Save the "
            "model's preprocessor_config.json beside it, and check model.processor_kwargs."
        ) from None


def processor_settings(model: ModelSpec, senses: Senses) -> dict[str, Any]:
    """Returns the settings in which a run's processor differs from the model's own."""
    return dict(senses.usual_settings) | model.processor_kwargs


def was_trained_with_encoder(checkpoint: Path) -> bool:
    """Says whether a checkpoint is of a model that was loaded with its encoder, which changes its weights' names."""
    if not (checkpoint / ADAPTER_FILE).exists():
        return senses_of(load_config(checkpoint)) is not None
    with safe_open(checkpoint / ADAPTER_FILE, "numpy") as adapter:
        names = adapter.keys()
    return any(f".model.{part}." in name for name in names for part in PARTS_OF_A_WHOLE)
