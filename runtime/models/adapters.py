"""Writes and reads a LoRA adapter as a PEFT folder, and merges it into its base model."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from safetensors.torch import save_file

from runtime.errors import InputError
from runtime.models.loading import load_model
from runtime.models.lora import adapter_parameters
from runtime.models.media.choosing import ADAPTER_FILE, was_trained_with_encoder
from runtime.models.saving import save_companions, save_weights
from runtime.models.weight_files import some_of


class AdapterFiles:
    """A copy of a PEFT model's adapter in main memory, which can be written while training goes on."""

    def __init__(self, model: Any) -> None:
        self._weights = _copied_adapter(model)
        self._config = deepcopy(model.peft_config["default"])
        self._config.inference_mode = True

    def write(self, folder: Path) -> None:
        """Writes the files that `PeftModel.from_pretrained` reads."""
        save_file(self._weights, folder / ADAPTER_FILE, {"format": "pt"})
        self._config.save_pretrained(str(folder))


def adapter_arrays(model: Any) -> dict[str, NDArray[Any]]:
    """Returns a copy of a PEFT model's adapter as float32 arrays, under the names that they have in a PEFT folder."""
    return {name: weight.numpy() for name, weight in _copied_adapter(model).items()}


def merge_adapter(base: Path, adapter: Path, out: Path) -> Path:
    """Writes the base model with the adapter merged in. It is in float32, as bfloat16 would round an update away."""
    import peft

    config = peft.PeftConfig.from_pretrained(str(adapter))
    plain = load_model(base, torch.device("cpu"), torch.float32, was_trained_with_encoder(adapter))
    model = peft.get_peft_model(plain, config)
    load_adapter(model, adapter)
    save_weights(model.merge_and_unload(), out)
    save_companions(base, out)
    return out


def load_adapter(model: Any, folder: Path) -> None:
    """Loads a saved adapter into a PEFT model."""
    model.load_state_dict(read_adapter(model, folder), strict=False)


def read_adapter(model: Any, folder: Path) -> dict[str, torch.Tensor]:
    """Reads a saved adapter, by the names in a PEFT model. PEFT would leave a weight that the file lacks as drawn."""
    import peft

    saved = peft.load_peft_weights(str(folder), device="cpu")
    wanted = {_stored_name(name): name for name in adapter_parameters(model)}
    if unmatched := saved.keys() ^ wanted.keys():
        raise InputError(
            f"The adapter in {folder} does not fit the model: only one of them has the weights {some_of(unmatched)}. "
            "Use the base model and the lora settings that it was trained with."
        )
    return {wanted[name]: weight for name, weight in saved.items()}


def _copied_adapter(model: Any) -> dict[str, torch.Tensor]:
    weights = adapter_parameters(model).items()
    return {_stored_name(name): weight.detach().to("cpu", torch.float32, copy=True) for name, weight in weights}


def _stored_name(name: str) -> str:
    """Takes the adapter's own name out of a weight's, as PEFT does when it saves one."""
    return name.removesuffix(".default.weight") + ".weight"
