"""Loads a model, with or without its weights, and sets up the device and the thread on which it runs."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMultimodalLM
from transformers.modeling_utils import slice_logits_to_keep
from transformers.utils import logging as transformers_logging

from runtime.errors import InputError
from runtime.models.completeness import require_complete
from runtime.models.configs import load_config
from runtime.models.families import senses_of
from runtime.models.matmul import speed_up_linear_layers
from runtime.models.model_thread import ModelThread, allowed_cores
from runtime.models.weight_files import stored_tensors
from runtime.spec import RunSpec
from runtime.spec.schema import ModelSpec
from runtime.spec.sharing import takes_turns


@dataclass(frozen=True)
class Placement:
    """The device on which a model runs, and the precision in which it computes."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, model: ModelSpec, name: str | None = None, setting: str = "") -> "Placement":
        """Resolves `auto`, and refuses a device that torch does not see.

        `name` is an engine's own choice of device, made in `setting`.
        """
        if name is None:
            name = model.device
            setting = "model.device"
        count = torch.cuda.device_count()
        if name == "auto":
            name = "cuda" if torch.cuda.is_available() else "cpu"
        if name != "cpu" and int(name.partition(":")[2] or 0) >= count:
            seen = f"only cuda:0 to cuda:{count - 1}" if count else "no CUDA device"
            raise InputError(f"{setting} is '{name}', but torch sees {seen}. Choose another device, such as 'cpu'.")
        half = model.dtype == "bfloat16" or (model.dtype == "auto" and name != "cpu")
        return cls(torch.device("cuda:0" if name == "cuda" else name), torch.bfloat16 if half else torch.float32)

    def is_lent(self, spec: RunSpec) -> bool:
        """Says whether the engines take turns on this CUDA device, so that each should free memory for the other."""
        return self.device.type == "cuda" and takes_turns(spec)


def load_model(folder: Path, device: torch.device, dtype: torch.dtype, with_encoder: bool = False) -> Any:
    """Loads a causal language model. It refuses a folder that does not hold every weight, unquantised.

    Without `with_encoder`, it leaves out an image or audio encoder where transformers can.
    """
    stored_tensors(folder)
    model = _load_completely(_auto_class(folder, with_encoder), folder, folder, dtype=dtype, use_safetensors=True)
    _heed_logits_to_keep(model)
    if device.type == "cpu":
        speed_up_linear_layers(model)
    if not torch.cuda.is_available():
        # The CPU's kernel takes grouped keys with a mask, so they need no copy for each head. CUDA's fast ones do not,
        # and this holds for the whole process.
        os.environ.setdefault("TRANSFORMERS_SDPA_FORCE_GQA", "1")
    # Dropout stays off in training too: the trainer must score the very policy that sampled.
    return model.to(device).eval()


def load_meta_model(folder: Path, with_encoder: bool = False) -> Any:
    """Builds a model on torch's meta device: it has the names and shapes of its weights, and no memory for them."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            model = _auto_class(folder, with_encoder).from_config(config, dtype=torch.float32, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise _unloadable(folder, error) from None
    _heed_logits_to_keep(model)
    return model.eval()


def rehearse_loading(folder: Path, with_encoder: bool = False) -> Any:
    """Loads a model from the headers of its files alone, and refuses whatever `load_model` would.

    The model has no memory for its weights. Unlike that of `load_meta_model`, it knows the names that they have in
    these files.
    """
    headers = {name: torch.empty(tensor.shape, device="meta") for name, tensor in stored_tensors(folder).items()}
    meta_model = load_meta_model(folder, with_encoder)
    options = {"config": meta_model.config, "state_dict": headers, "device_map": "meta"}
    return _load_completely(type(meta_model), folder, None, **options)


def _auto_class(folder: Path, with_encoder: bool) -> Any:
    senses = senses_of(load_config(folder))
    is_whole = senses is not None and (with_encoder or not senses.has_text_form)
    return AutoModelForMultimodalLM if is_whole else AutoModelForCausalLM


def _heed_logits_to_keep(model: Any) -> None:
    """Makes Qwen2-Audio compute only the logits that it is asked for, as every other known family does."""

    def keep(_backbone: Any, _given: Any, options: dict[str, Any], output: Any) -> None:
        output.last_hidden_state = slice_logits_to_keep(output.last_hidden_state, options.get("logits_to_keep", 0))

    if model.config.model_type == "qwen2_audio":
        model.model.register_forward_hook(keep, with_kwargs=True)


def _load_completely(model_class: Any, folder: Path, source: Path | None, **options: Any) -> Any:
    transformers_logging.disable_progress_bar()
    try:
        model, report = model_class.from_pretrained(
            source,
            trust_remote_code=False,
            # transformers would otherwise download compiled kernels from the Hub, which nobody asked for.
            use_kernels=False,
            output_loading_info=True,
            # A wrong shape is then reported with its name, and refused below.
            ignore_mismatched_sizes=True,
            **options,
        )
    except (OSError, ValueError) as error:
        raise _unloadable(folder, error) from None
    except RuntimeError as error:
        if "conversion of the weights" not in str(error):
            raise
        raise InputError(
            f"The weights in {folder} cannot be joined into the model's: some of a layer's experts or projections "
            "are absent, or have another shape. Copy or download the model again."
        ) from None
    require_complete(report, folder)
    return model


def _unloadable(folder: Path, error: Exception) -> InputError:
    return InputError(
        f"transformers cannot load {folder} as a causal language model with safetensors weights "
        f"({str(error).splitlines()[0]}). Choose another model.name."
    )


def engine_thread(name: str, spec: RunSpec, ranks: int = 1) -> ThreadPoolExecutor:
    """Returns the one thread on which an engine, or one of its `ranks`, runs its model."""
    if spec.deterministic:
        torch.use_deterministic_algorithms(True, warn_only=True)
    # cuDNN's attention makes a plan for each new length, and nearly every length here is new.
    torch.backends.cuda.enable_cudnn_sdp(False)
    engines_at_once = 2 if spec.sampling.placement == "separate" else 1
    # Several ranks have their shares of the cores, and go at the pace of the slowest.
    is_fixed = spec.deterministic or ranks > 1
    return ModelThread(name, _share_of_cores(engines_at_once * ranks), is_fixed)


def use_all_cores(shared_by: int = 1) -> None:
    """Gives torch this process's share of the machine's cores.

    Ray gives an actor one thread. Engines that take turns may each use the whole machine.
    """
    torch.set_num_threads(_share_of_cores(shared_by))


def _share_of_cores(shared_by: int) -> int:
    allowed = len(allowed_cores())
    cores = min(allowed, psutil.cpu_count(logical=False) or allowed)
    return int(os.environ.get("ROLLHOUSE_THREADS", max(cores // shared_by, 1)))


def to_wire(tensor: torch.Tensor) -> NDArray[Any]:
    """Turns a tensor into a NumPy array, which passes through the object store without pickling.

    NumPy has no bfloat16, so its bits go as int16.
    """
    tensor = tensor.detach().cpu()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def from_wire(array: NDArray[Any]) -> torch.Tensor:
    """Turns an array from `to_wire` back into a tensor."""
    tensor = torch.tensor(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.int16 else tensor
