"""Loads a model's image processor with a run's settings, and writes those into an export."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import AutoImageProcessor

from runtime.errors import InputError, suggest


def load_image_processor(folder: Path, settings: Mapping[str, Any]) -> Any:
    """Loads the processor that uses Pillow, so that every machine resizes alike, whether or not it has torchvision."""
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False, **settings)
    known = processor.valid_kwargs.__annotations__
    # transformers passes over a setting that it does not know.
    for name in settings.keys() - known.keys():
        raise InputError(
            f"model.processor_kwargs has '{name}', which this model's processor lacks. {suggest(name, known)}"
        )
    return processor


def write_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    """Makes the processor in a model's folder load with these settings, so that it cuts images as training did."""
    values = load_image_processor(folder, settings).to_dict()
    (folder / "preprocessor_config.json").write_text(json.dumps(values, indent=2) + "\n")
    # A newer folder has them here instead, and this file comes first.
    nesting = folder / "processor_config.json"
    if nesting.exists() and "image_processor" in (whole := json.loads(nesting.read_bytes())):
        nesting.write_text(json.dumps(whole | {"image_processor": values}, indent=2) + "\n")
