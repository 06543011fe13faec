"""The weights being trained: all of a model's, or LoRA adapters on it."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import torch
from transformers.pytorch_utils import Conv1D

from runtime.errors import InputError
from runtime.models.experts import MasterWeights, expert_weights, load_for_computing
from runtime.models.hub import BUILT_IN
from runtime.models.loading import Placement, load_model
from runtime.models.routers import router_weights
from runtime.spec import RunSpec


class Policy(Protocol):
    model: Any

    def changing_weights(self) -> dict[str, int]:
        """The weights of the plain model that training changes, each with its number of elements."""

    def weight(self, name: str) -> torch.Tensor:
        """As the model computes with it."""

    def masters(self) -> AbstractContextManager[None]:
        """Within it the model holds its unquantised weights, which are the ones to update, save and load."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


def make_policy(spec: RunSpec, folder: Path, placement: Placement) -> Policy:
    policy: Policy = (FullPolicy if spec.lora.rank is None else LoraPolicy)(spec, folder, placement)
    if spec.trainer.router != "trained":
        for weight in router_weights(policy.model).values():
            weight.requires_grad_(False)
    return policy


def hidden_matrices(model: Any) -> dict[str, bool]:
    """All matrices but embeddings, head and routers, each with whether it is stored as [input, output]."""
    outer = {*model.get_output_embeddings().parameters(), *router_weights(model).values()}
    return expert_weights(model) | {
        f"{name}.weight": isinstance(layer, Conv1D)
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer.weight not in outer
    }


class FullPolicy:
    def __init__(self, spec: RunSpec, folder: Path, placement: Placement) -> None:
        # Always float32: an update of 1e-6 would vanish in bfloat16.
        self.model = load_model(folder, placement.device, torch.float32)
        self._masters = MasterWeights(self.model, spec.model)
        self._kept_on_load = set(router_weights(self.model)) if spec.trainer.router == "base" else set()

    def changing_weights(self) -> dict[str, int]:
        # Frozen routers too: a checkpoint may hold other ones than the engine started with.
        return {name: weight.numel() for name, weight in self.model.named_parameters()}

    def weight(self, name: str) -> torch.Tensor:
        return self.model.get_parameter(name)

    def masters(self) -> AbstractContextManager[None]:
        return self._masters.in_place()

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)

    def load(self, folder: Path) -> None:
        # Through from_pretrained, because some families store their weights under other names and shapes.
        saved = load_model(folder, torch.device("cpu"), torch.float32).state_dict()
        self.model.load_state_dict(saved | {name: self.model.get_parameter(name) for name in self._kept_on_load})


class LoraPolicy:
    def __init__(self, spec: RunSpec, folder: Path, placement: Placement) -> None:
        import peft  # Takes seconds, which a run without LoRA should not pay.

        base = load_for_computing(folder, placement, spec.model)
        config = peft.LoraConfig(
            r=spec.lora.rank,
            lora_alpha=spec.lora.alpha,
            target_modules=spec.lora.targets or "all-linear",
            task_type="CAUSAL_LM",
        )
        torch.manual_seed(spec.seed)
        try:
            self.model = peft.get_peft_model(base, config).eval()
        except ValueError as error:
            raise InputError(f"lora.targets does not fit this model: {error}") from None
        # A downloaded adapter should name its base as the user did, not by a path in this machine's cache.
        config = self.model.peft_config["default"]
        config.base_model_name_or_path = str(folder) if spec.model.name in BUILT_IN else spec.model.name
        config.revision = spec.model.revision
        self._layers = {
            f"{name}.weight": layer
            for name, layer in base.named_modules()
            if isinstance(layer, peft.tuners.lora.Linear)
        }
        adapted = sum(isinstance(layer, peft.tuners.lora.LoraLayer) for layer in base.modules())
        if adapted != len(self._layers):
            raise InputError("lora.targets may name only linear layers, such as q_proj and v_proj.")

    def changing_weights(self) -> dict[str, int]:
        return {name: layer.base_layer.weight.numel() for name, layer in self._layers.items()}

    def weight(self, name: str) -> torch.Tensor:
        layer = self._layers[name]
        return layer.base_layer.weight + layer.get_delta_weight("default")

    def masters(self) -> AbstractContextManager[None]:
        return nullcontext()  # Adapters are never quantised, and the experts never change.

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder, save_embedding_layers=False)

    def load(self, folder: Path) -> None:
        import peft

        peft.set_peft_model_state_dict(self.model, peft.load_peft_weights(str(folder), device="cpu"))
