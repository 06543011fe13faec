"""What shared code may ask about a kind of trainer without loading it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from runtime.models.memory import MemoryNeed
from runtime.models.shape import Shape
from runtime.spec import RunSpec
from runtime.spec.base import Section
from runtime.spec.trainer import TrainerSpec
from runtime.training.memory import estimate_torch_trainer


class TrainerBackend:
    """Describes one kind of trainer: its settings, its checks and its memory.

    The web process loads it to check a spec, so its module must not import torch. A package registers a subclass in
    `rollhouse.trainer_backends`, under the name that its trainer has in `rollhouse.trainers`.
    """

    # The schema of `trainer.options`. The default accepts none.
    options: type[BaseModel] = Section
    # Whether its `step_aside` frees its devices.
    can_step_aside = False
    # Whether a plan keeps each group's rows together, for a trainer that computes their common prefix once.
    keeps_groups_together = False
    # Whether it can split a micro-batch's tokens over `trainer.context_parallel` ranks.
    has_context_parallelism = False
    # Whether it encodes the images and audio of `Plan.encoding`, and shows them to the model.
    takes_media = False

    def check_settings(self, trainer: TrainerSpec) -> None:
        """Raises ValueError if the trainer cannot work with the spec's `trainer` section."""

    def check_spec(self, spec: RunSpec) -> None:
        """Raises ValueError if the trainer cannot work with the rest of the spec."""

    def check_model(self, spec: RunSpec, config: Mapping[str, Any]) -> None:
        """Raises InputError if the trainer cannot train the model whose config.json is `config`."""

    def check_weights(self, spec: RunSpec, folder: Path) -> None:
        """Raises InputError if the trainer would misread the weight files in `folder`. It may import torch."""

    def estimate_memory(self, spec: RunSpec, shape: Shape, number_bytes: int, is_on_gpu: bool) -> MemoryNeed:
        """Estimates the memory on each of the trainer's devices. `number_bytes` is the size of one activation.

        The default is for a `transformers` model that is whole on one device, or sharded evenly over several.
        """
        return estimate_torch_trainer(spec, shape, number_bytes, is_on_gpu)
