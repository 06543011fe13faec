"""LoRA on several devices. FSDP2 shards the frozen model, and every rank has all the adapters, which are small."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from numpy.typing import NDArray

from runtime.inference.protocol import Weights
from runtime.models.adapters import AdapterFiles, adapter_arrays, read_adapter
from runtime.models.experts import experts_to_quantise, quantised
from runtime.models.loading import Placement, to_wire
from runtime.models.lora import adapted_layers, adapter_parameters, add_adapters, draw_adapters, name_base_model
from runtime.spec import RunSpec
from runtime.storage import artifacts
from runtime.training.optimizer import require_finite
from runtime.training.parts import Part
from runtime.training.ranks.masters import Masters
from runtime.training.ranks.rank import Rank
from runtime.training.snapshots import ModelWriter, writer_with_companions
from runtime.training.torch.sharded import FsdpModel
from runtime.training.torch.shards import Shards


class FsdpLoraModel(FsdpModel):
    """A sharded model whose parts are its adapters' matrices, under their names in the PEFT model."""

    def __init__(self, spec: RunSpec, meta_model: Any, placement: Placement) -> None:
        super().__init__(spec, meta_model, placement)
        self._base = self._shards
        self._shards = Shards(adapter_parameters(self.module), placement.device)
        self.layers = adapted_layers(self.module)

    def load_base(self, folder: Path) -> None:
        """Loads the frozen model. Each rank reads some of its weights, one at a time, and sends out their shards."""
        stored = self._open(str(folder))
        to_quantise = experts_to_quantise(self._plain, self._spec.model)

        def computing(part: Part) -> torch.Tensor:
            weight = stored.read(part)
            if part.name not in to_quantise:
                return weight
            return quantised(weight.to(self._placement.device, torch.float32), to_quantise[part.name], self._spec.model)

        self._base.assign(computing)

    def draw(self) -> dict[Part, torch.Tensor]:
        """Returns the parts that this rank owns as they are before any training."""
        return self._own(draw_adapters(self.module, self._spec.seed))

    def read(self, url: str) -> dict[Part, torch.Tensor]:
        with artifacts.reading_folder(url) as folder:
            return self._own(read_adapter(self.module, folder))

    @torch.no_grad()
    def merged(self, name: str, receiver: int) -> torch.Tensor | None:
        """Returns, at one rank, a matrix of the plain model with its adapter merged in. All ranks call it together."""
        frozen = self._base.whole(name, receiver)
        return None if frozen is None else frozen + self.layers[name].get_delta_weight("default").to(frozen.device)

    def _adapted(self, meta_model: Any) -> Any:
        return add_adapters(meta_model, self._spec.lora, self._spec.model.encoder == "trained")

    def _own(self, adapters: dict[str, torch.Tensor]) -> dict[Part, torch.Tensor]:
        return {part: adapters[part.name].clone() for part in self._shards.owned}


class LoraRank(Rank):
    """A rank whose masters are those of adapters."""

    _model: FsdpLoraModel

    async def adapter_weights(self) -> Weights:
        return await self._run(self._adapter_weights)

    def _load_model(self, sharded_model: Callable[..., Any]) -> None:
        self._model = model = sharded_model(self._spec, self._meta_model, self._placement)
        name_base_model(model.module, self._spec.model, self._folder)
        model.load_base(self._folder)
        self._sizes = {name: layer.base_layer.weight.numel() for name, layer in model.layers.items()}
        self._masters = Masters(self._spec, model.module, self._placement, model.draw())

    def _as_reference(self) -> AbstractContextManager[None]:
        return self._model.module.disable_adapter()

    def _adapter_weights(self) -> Weights:
        require_finite(adapter_parameters(self._model.module), "published")
        return adapter_arrays(self._model.module)

    def _export(self, names: set[str]) -> dict[Part, NDArray[Any]]:
        weights = {}
        for index, name in enumerate(sorted(names)):
            if (merged := self._model.merged(name, index % dist.get_world_size())) is not None:
                weights[name] = merged.to(self._placement.dtype)
        require_finite(weights, "published")
        return {Part(name): to_wire(weight) for name, weight in weights.items()}

    def _model_writer(self, is_copy: bool) -> ModelWriter:
        if self._index > 0:
            return lambda url: None
        return writer_with_companions(AdapterFiles(self._model.module).write, self._folder)
