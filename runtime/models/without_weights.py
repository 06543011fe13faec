"""Finds a model's config and tokenizer without fetching or making its weights."""

from pathlib import Path
from pkgutil import resolve_name

from runtime.models import hub
from runtime.spec.schema import ModelSpec

# What makes the tokenizer of each built-in model.
TOKENIZERS = {
    hub.TINY_MOE: "runtime.demo.tiny_moe:make_tokenizer",
    "builtin:tiny-agent": "runtime.demo.tiny_agent:make_agent_tokenizer",
    hub.LAB: "runtime.demo.lab.warm_start:make_lab_tokenizer",
}


def folder_without_weights(model: ModelSpec, cache: Path, scratch: Path) -> Path:
    """Returns a folder that has a pinned model's tokenizer. It has the weights too, if they were here already."""
    if hub.is_folder(model):
        return Path(model.name)
    if model.name not in hub.BUILT_IN:
        return hub.download_model(model, lambda done, total: None, with_weights=False)
    made = cache / hub.BUILT_IN[model.name][0]
    if made.exists():
        return made
    if model.name == hub.TINY_VISION:
        resolve_name("runtime.demo.tiny_vision:save_settings")(scratch / "tokenizer")
    else:
        resolve_name(TOKENIZERS[model.name])().save_pretrained(scratch / "tokenizer")
    return scratch / "tokenizer"
