"""Writes a model's folder: its weights, and the files that make it behave as its base model's folder did."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from runtime.models.tokenizer import load_tokenizer

GENERATION_CONFIG = "generation_config.json"
# Servers need the processors' settings to load a multimodal model, even for text.
PROCESSOR_FILES = "*processor_config.json"
COPIED_FILES = (GENERATION_CONFIG, PROCESSOR_FILES)


def save_weights(model: Any, folder: Path) -> None:
    """Writes a model's weights and its config.json."""
    # transformers refuses to save many published generation configs, such as one with a temperature but no do_sample.
    own = model.generation_config
    model.generation_config = GenerationConfig()
    try:
        model.save_pretrained(folder)
    finally:
        model.generation_config = own
    (folder / GENERATION_CONFIG).unlink(missing_ok=True)


def save_companions(base: Path, folder: Path) -> None:
    """Writes the base model's tokenizer, chat template, generation config and processor settings into `folder`."""
    load_tokenizer(base).save_pretrained(folder)
    for pattern in COPIED_FILES:
        for file in base.glob(pattern):
            shutil.copyfile(file, folder / file.name)


def write_stop_tokens(folder: Path, tokens: Collection[int]) -> None:
    """Makes the folder's generation config name these tokens, so that `generate` ends a turn where training did."""
    file = folder / GENERATION_CONFIG
    settings = json.loads(file.read_bytes()) if file.exists() else {}
    named = settings.get("eos_token_id")
    if set(named if isinstance(named, list) else [named]) != set(tokens):
        settings["eos_token_id"] = sorted(tokens) or None
    file.write_text(json.dumps(settings, indent=2) + "\n")
