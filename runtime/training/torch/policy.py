"""The weights being trained: all of a model's, or LoRA adapters on it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import torch
from transformers.pytorch_utils import Conv1D

from runtime.models.adapters import AdapterFiles, load_adapter
from runtime.models.experts import expert_weights, load_for_computing
from runtime.models.loading import Placement, load_model, rehearse_loading
from runtime.models.lora import adapted_layers, add_adapters, draw_adapters, name_base_model
from runtime.models.media.encoder import frozen_encoder_weights
from runtime.models.routers import require_routers, router_weights
from runtime.models.saving import save_weights
from runtime.spec import RunSpec
from runtime.spec.schema import ModelSpec
from runtime.training.torch.masters import MasterWeights


class Policy(Protocol):
    """A model whose trained weights are either all of its own, or adapters on it."""

    model: Any

    def changing_weights(self) -> dict[str, int]:
        """Returns the weights of the plain model that training changes, each with its number of elements."""

    def weight(self, name: str) -> torch.Tensor:
        """Returns a weight of the plain model as the policy computes with it, with any adapter merged in."""

    def masters(self) -> AbstractContextManager[None]:
        """Returns a context in which the model holds its float32 weights, to be updated, saved or loaded."""

    def as_reference(self) -> AbstractContextManager[None]:
        """Returns a context in which the model computes as it did before any training."""

    def snapshot(self, is_copy: bool) -> Callable[[Path], None]:
        """Brings the trained weights to main memory, and returns what writes them into a folder.

        Only a copy may be written while training goes on.
        """

    def load(self, folder: Path) -> None:
        """Reads the weights that a snapshot wrote."""


def make_policy(spec: RunSpec, folder: Path, placement: Placement) -> Policy:
    """Loads the policy that the spec asks for, with its routers and encoder frozen unless they are to be trained."""
    policy: Policy = (FullPolicy if spec.lora.rank is None else LoraPolicy)(spec, folder, placement)
    if spec.trainer.router != "trained":
        for weight in router_weights(policy.model).values():
            weight.requires_grad_(False)
    for weight in frozen_encoder_weights(policy.model, spec.model):
        weight.requires_grad_(False)
    return policy


def hidden_matrices(model: Any) -> dict[str, bool]:
    """Returns all matrices but embeddings, head and routers, each with whether it is stored as [input, output]."""
    outer = {*model.get_output_embeddings().parameters(), *router_weights(model).values()}
    return expert_weights(model) | {
        f"{name}.weight": isinstance(layer, Conv1D)
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer.weight not in outer
    }


def changing_sizes(model: Any, spec: ModelSpec) -> dict[str, int]:
    """Returns the weights that an engine must be sent when all are trained, each with its number of elements.

    Frozen routers are among them, since a checkpoint may hold other ones than the engine started with.
    """
    frozen = frozen_encoder_weights(model, spec)
    return {name: weight.numel() for name, weight in model.named_parameters() if weight not in frozen}


class FullPolicy:
    """Trains all of a model's weights."""

    def __init__(self, spec: RunSpec, folder: Path, placement: Placement) -> None:
        self._spec = spec
        self._folder = folder
        self._placement = placement
        # As the inference engine loads it, so that both round alike.
        self.model = self._read(folder, placement.device, placement.dtype)
        require_routers(self.model, spec.trainer)
        is_exact = placement.dtype == torch.float32
        exact = self.model if is_exact else self._read(folder, torch.device("cpu"), torch.float32)
        self._masters = MasterWeights(self.model, exact, spec.model)
        self._kept_on_load = set(router_weights(self.model)) if spec.trainer.router == "base" else set()

    def changing_weights(self) -> dict[str, int]:
        return changing_sizes(self.model, self._spec.model)

    def weight(self, name: str) -> torch.Tensor:
        return self.model.get_parameter(name)

    def masters(self) -> AbstractContextManager[None]:
        return self._masters.in_place()

    @contextmanager
    def as_reference(self) -> Iterator[None]:
        # The device has room for the second copy, because it holds no gradients now.
        trained = {name: weight.data for name, weight in self.model.named_parameters()}
        try:
            for name, weight in self.model.named_parameters():
                weight.data = self._reference[name].to(weight.device)
            yield
        finally:
            for name, weight in self.model.named_parameters():
                weight.data = trained[name]

    @cached_property
    def _reference(self) -> dict[str, torch.Tensor]:
        """The base model's weights, in main memory. They are loaded when a KL term first needs them."""
        on_host = replace(self._placement, device=torch.device("cpu"))
        base = load_for_computing(self._folder, on_host, self._spec.model)
        return {name: weight.data for name, weight in base.named_parameters()}

    def snapshot(self, is_copy: bool) -> Callable[[Path], None]:
        tensors = self.model.state_dict(keep_vars=True)
        # By tensor, so that tied weights stay tied.
        on_host = {tensor: tensor.detach().to("cpu", copy=is_copy) for tensor in set(tensors.values())}
        return partial(self._write, {name: on_host[tensor] for name, tensor in tensors.items()})

    def _write(self, tensors: dict[str, torch.Tensor], folder: Path) -> None:
        # Through another model, because saving changes a model's config, and this one may be computing.
        saved = rehearse_loading(self._folder, self._spec.model.uses_encoder)
        saved.load_state_dict(tensors, assign=True)
        save_weights(saved, folder)

    def load(self, folder: Path) -> None:
        # Through from_pretrained, because some families store their weights under other names and shapes.
        saved = self._read(folder, torch.device("cpu"), torch.float32).state_dict()
        self.model.load_state_dict(saved | {name: self.model.get_parameter(name) for name in self._kept_on_load})

    def _read(self, folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
        return load_model(folder, device, dtype, self._spec.model.uses_encoder)


class LoraPolicy:
    """Trains LoRA adapters on a frozen model."""

    def __init__(self, spec: RunSpec, folder: Path, placement: Placement) -> None:
        base = load_for_computing(folder, placement, spec.model)
        self.model = add_adapters(base, spec.lora, spec.model.encoder == "trained")
        self.model.load_state_dict(draw_adapters(self.model, spec.seed), strict=False)
        name_base_model(self.model, spec.model, folder)
        self._layers = adapted_layers(self.model)

    def changing_weights(self) -> dict[str, int]:
        return {name: layer.base_layer.weight.numel() for name, layer in self._layers.items()}

    def weight(self, name: str) -> torch.Tensor:
        layer = self._layers[name]
        return layer.base_layer.weight + layer.get_delta_weight("default")

    def masters(self) -> AbstractContextManager[None]:
        return nullcontext()  # Adapters are never quantised, and the experts never change.

    def as_reference(self) -> AbstractContextManager[None]:
        return self.model.disable_adapter()

    def snapshot(self, is_copy: bool) -> Callable[[Path], None]:
        return AdapterFiles(self.model).write

    def load(self, folder: Path) -> None:
        load_adapter(self.model, folder)
