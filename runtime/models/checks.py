"""Refuses, before a run starts, a model that could not be loaded rightly or sampled as it is trained.

Nothing here loads a model's weights. Importing this module loads no torch, but `check_model` may, so the web process
does not call it.
"""

from pathlib import Path
from typing import Any

from runtime.errors import InputError
from runtime.models import hub
from runtime.models.configs import check_config, load_config, position_limit, rope_switch
from runtime.models.plain_families import is_plainly_complete
from runtime.models.weight_files import check_names, has_any_weights, read_index, stored_tensors, weight_files
from runtime.spec import RunSpec


def check_model(spec: RunSpec, folder: Path) -> None:
    """Raises InputError for what is certain from the config, and from the safetensors headers that `folder` has."""
    config = load_config(folder, spec.model.name)
    check_config(config, spec.model.name)
    check_sampling(spec, folder)
    check_names(read_index(folder), spec.model.name)
    weights_are_in_doubt = _weights_are_due(spec, folder) and not is_plainly_complete(config, stored_tensors(folder))
    if weights_are_in_doubt or spec.lora.targets or spec.model.expert_precision != "full":
        _check_layers(spec, _meta_model(spec, folder, weights_are_in_doubt))


def context_limit(folder: Path) -> int | None:
    """Returns the most positions that the model takes, or None if its config does not say."""
    return position_limit(load_config(folder))


def check_sampling(spec: RunSpec, folder: Path) -> None:
    """Refuses settings under which the engine would sample another policy than the trainer scores."""
    config = load_config(folder)
    spec.inference.backend.check_model(spec, config)
    # The engine keeps the keys that it computed under the earlier rope, while the trainer computes them all anew.
    if switch := rope_switch(config):
        kind, length = switch
        if spec.sampling.max_context > length:
            raise InputError(
                f"The '{kind}' rope of '{spec.model.name}' changes once a dialogue is longer than {length} tokens, so "
                f"the trainer would not score the policy that sampled. Lower sampling.max_context to {length}."
            )


def _weights_are_due(spec: RunSpec, folder: Path) -> bool:
    """Says whether the folder should hold all the weights by now. A Hub model's may not be downloaded yet."""
    if hub.is_folder(spec.model):
        return has_any_weights(folder)
    files = weight_files(folder)
    return bool(files) and all(file.exists() for file in files)


def _meta_model(spec: RunSpec, folder: Path, checks_weights: bool) -> Any:
    """Builds the model with no memory for its weights, and refuses files that the run's engines would misread."""
    from runtime.models.loading import load_meta_model, rehearse_loading

    if not checks_weights:
        return load_meta_model(folder, spec.model.uses_encoder)
    model = rehearse_loading(folder, spec.model.uses_encoder)
    spec.inference.backend.check_weights(spec, folder)
    spec.trainer.backend.check_weights(spec, folder)
    return model


def _check_layers(spec: RunSpec, model: Any) -> None:
    """Refuses settings that need layers which the model lacks."""
    from runtime.models.experts import experts_to_quantise
    from runtime.models.lora import add_adapters
    from runtime.models.routers import require_routers

    if not spec.lora.rank:
        require_routers(model, spec.trainer)
    experts_to_quantise(model, spec.model)
    if spec.lora.rank and spec.lora.targets:
        add_adapters(model, spec.lora, spec.model.encoder == "trained")
