"""The names under which SGLang reads a model's weights. It skips a name that it does not know, with no error."""

from pathlib import Path
from typing import Any

from runtime.errors import InputError
from runtime.models.completeness import require_tied_as_configured
from runtime.models.configs import load_config
from runtime.models.loading import load_meta_model, rehearse_loading
from runtime.models.transformers_compat import as_published
from runtime.models.weight_files import some_of, stored_tensors

# Families whose loader in SGLang adds a `transformer.` or `model.` that the stored names lack.
ADD_THEIR_PREFIX = ("gpt2", "qwen3")


def load_published_meta_model(folder: Path, with_encoder: bool = False) -> Any:
    """Returns the model with no weights in it, which gives updates the names that SGLang knows.

    It refuses a folder from which SGLang would load other weights than transformers does.
    """
    rehearsed = rehearse_loading(folder, with_encoder)
    meta_model = load_meta_model(folder, with_encoder)
    require_tied_as_configured(meta_model, folder)
    stored = set(stored_tensors(folder))
    if meta_model.config.model_type in ADD_THEIR_PREFIX:
        stored |= {f"{meta_model.base_model_prefix}.{name}" for name in stored}
    # A multimodal model's parts have prefixes, which transformers can put back only after it has seen them.
    meta_model = rehearsed if "text_config" in load_config(folder) else meta_model
    published = as_published(meta_model, dict(meta_model.named_parameters()))
    if absent := published.keys() - stored:
        raise InputError(
            f"SGLang looks for weights such as {some_of(absent)}, which {folder} stores under other names, so it "
            "would leave them unloaded. Rename them to the family's published names, or set inference.kind to 'torch'."
        )
    return meta_model
