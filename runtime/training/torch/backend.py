"""The checks of `trainer.kind: torch`."""

from pathlib import Path

from runtime.spec import RunSpec
from runtime.spec.trainer import TrainerSpec
from runtime.training.backend import TrainerBackend


class TorchBackend(TrainerBackend):
    """Describes the built-in trainer, which runs on one device or under FSDP2."""

    # It merges a group's common prefixes, and cuts what remains to size itself.
    keeps_groups_together = True
    can_step_aside = True
    takes_media = True

    def check_settings(self, trainer: TrainerSpec) -> None:
        sizes = trainer.model_dump(include={"tensor_parallel", "pipeline_parallel", "expert_parallel"})
        for setting, size in sizes.items():
            if size > 1:
                raise ValueError(f"{setting} needs `kind: megatron`. The built-in trainer has only data_parallel.")

    def check_weights(self, spec: RunSpec, folder: Path) -> None:
        # These import torch.
        from runtime.models.completeness import require_tied_as_configured
        from runtime.models.loading import load_meta_model

        if spec.trainer.device_count > 1:
            require_tied_as_configured(load_meta_model(folder), folder)
