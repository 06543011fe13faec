"""Writes trained weights in the base model's own layout: its files, its names, its types and its config.

So whatever loads the base model loads the export. Tensors that training never holds, such as an unused encoder or
multi-token prediction layers, are carried over. Only one file's tensors are in memory at a time.
"""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file

from runtime.models.adapters import read_adapter
from runtime.models.configs import load_config, with_dtype
from runtime.models.conversions import find_conversions
from runtime.models.experts import experts_to_quantise, quantised
from runtime.models.loading import load_meta_model, rehearse_loading
from runtime.models.lora import adapted_layers, add_adapters
from runtime.models.media.choosing import was_trained_with_encoder
from runtime.models.weight_files import INDEX_FILE, SINGLE_FILE, stored_tensors
from runtime.spec import RunSpec
from runtime.training.parts import Part
from runtime.training.stored_weights import StoredWeights
from runtime.training.tensor_files import TensorFolder

# Gives a weight as the engines computed with it, by its name in the `transformers` model.
WeightReader = Callable[[str], torch.Tensor]


def trained_weights(spec: RunSpec, base: Path, checkpoint: Path) -> WeightReader:
    """Returns the reader of a checkpoint's policy. A checkpoint keeps an adapter apart, and experts unrounded."""
    with_encoder = was_trained_with_encoder(checkpoint)
    meta_model = load_meta_model(base, with_encoder)
    to_quantise = experts_to_quantise(meta_model, spec.model)
    stored = StoredWeights(str(base if spec.lora.rank else checkpoint), meta_model)
    adapted = {}
    if spec.lora.rank:
        with_adapter = add_adapters(load_meta_model(base, with_encoder), spec.lora, spec.model.encoder == "trained")
        with_adapter.load_state_dict(read_adapter(with_adapter, checkpoint), strict=False, assign=True)
        adapted = adapted_layers(with_adapter)

    @torch.no_grad()
    def read(name: str) -> torch.Tensor:
        weight = stored.read(Part(name))
        if name in adapted:
            return weight.float() + adapted[name].get_delta_weight("default")
        if name in to_quantise:
            return quantised(weight.float(), to_quantise[name], spec.model)
        return weight

    return read


def write_like_base(base: Path, read: WeightReader, out: Path, in_float32: bool, with_encoder: bool = False) -> None:
    """Writes the weights' files and config.json. With `in_float32`, no value is rounded to the base model's type.

    `with_encoder` says whether `read` knows the model with its image or audio encoder.
    """
    model = rehearse_loading(base, with_encoder)
    stored = stored_tensors(base)
    originals = TensorFolder(str(base))
    conversions = {name: each for each in find_conversions(model, stored) for name in each.stored_names}
    # One weight may be stored as several tensors, which may lie in different files.
    waiting: dict[str, torch.Tensor] = {}

    def exported(name: str) -> torch.Tensor:
        if name in conversions and name not in waiting:
            waiting.update(conversions[name].revert(read, originals.blank, model))
        tensor = waiting.pop(name) if name in conversions else originals.read(name)
        dtype = originals.blank(name).dtype
        if in_float32 and dtype.is_floating_point:
            dtype = torch.float32
        return tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)

    files = {name: tensor.file.name for name, tensor in stored.items()}
    total_size = 0
    for file in sorted(set(files.values())):
        tensors = {name: exported(name) for name in files if files[name] == file}
        save_file(tensors, out / file, {"format": "pt"})
        total_size += sum(tensor.nbytes for tensor in tensors.values())
    if set(files.values()) != {SINGLE_FILE}:
        _write_json(out / INDEX_FILE, {"metadata": {"total_size": total_size}, "weight_map": files})
    config = load_config(base)
    _write_json(out / "config.json", with_dtype(config, "float32") if in_float32 else config)


def _write_json(file: Path, content: object) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n")
