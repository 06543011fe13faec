"""Decides whether a run loads its model's image or audio encoder, and refuses media that it could not learn from."""

from collections.abc import Collection, Mapping

from runtime.errors import InputError
from runtime.media.marks import Kind
from runtime.models import hub
from runtime.models.configs import Config
from runtime.models.families import FAMILIES, senses_of
from runtime.models.media.choosing import senses_in_use
from runtime.spec import RunSpec
from runtime.tasks.task import TaskSet

# The built-in tools that are of no use to a model that cannot see.
IMAGE_TOOLS = ("screenshot", "view_image")
PLURALS = {"image": "images", "audio": "audio"}


def kinds_by_source(tasks: Mapping[str, TaskSet]) -> dict[str, frozenset[Kind]]:
    """Returns the kinds of media in each source's tasks."""
    return {name: task_set.media_kinds for name, task_set in tasks.items()}


def config_before_loading(spec: RunSpec) -> Config:
    """Returns the config of a run's model, or as much of it as matters here for a built-in one that is not made yet."""
    if spec.model.name == hub.TINY_VISION:
        return {"model_type": "idefics3", "vision_config": {}}
    return {"model_type": "built-in"} if spec.model.name in hub.BUILT_IN else hub.read_config(spec.model)


def fit_encoder(spec: RunSpec, kinds: Mapping[str, Collection[Kind]], config: Config, trains: bool = True) -> RunSpec:
    """Returns the spec with `model.encoder: auto` made `frozen` if the run needs it, or raises InputError.

    `kinds` has the kinds of media in each source's tasks, as far as they are known.
    """
    needs = _needs(spec, kinds)
    for kind, reason in needs.items():
        _require_sense(spec, config, kind, reason)
    if spec.model.encoder == "auto" and (needs or senses_in_use(spec.model, config)):
        spec = spec.model_copy(update={"model": spec.model.model_copy(update={"encoder": "frozen"})})
    if spec.model.uses_encoder:
        _check_run(spec, config, trains)
    return spec


def _needs(spec: RunSpec, kinds: Mapping[str, Collection[Kind]]) -> dict[Kind, str]:
    """Returns each kind of media that the model is sure to be given, with the start of a sentence that says where."""
    needs: dict[Kind, str] = {}
    for source in spec.all_sources:
        for kind in kinds.get(source.name, ()):
            needs[kind] = f"The tasks of {source.label} have {PLURALS[kind]}"
        for tool in sorted(set(source.tools) & set(IMAGE_TOOLS)):
            needs.setdefault("image", f"The tool '{tool}' of {source.label} gives images")
    return needs


def _require_sense(spec: RunSpec, config: Config, kind: Kind, reason: str) -> None:
    senses = senses_of(config)
    without = "To train without them, remove the tool, or set data.columns.media to [] or import with no media."
    if senses is None or senses.kind != kind:
        raise InputError(
            f"{reason}, which Rollhouse cannot give to '{spec.model.name}' ({config['model_type']}). "
            f"Choose a model of {_families_that_take(kind)}. {without}"
        )
    if spec.model.encoder == "off":
        raise InputError(f"{reason}, but model.encoder is 'off'. Set it to 'auto'. {without}")


def _check_run(spec: RunSpec, config: Config, trains: bool) -> None:
    """Refuses the parts of a run that cannot work with an encoder."""
    if senses_of(config) is None:
        raise InputError(
            f"model.encoder is '{spec.model.encoder}', but '{spec.model.name}' ({config['model_type']}) has no encoder "
            f"that Rollhouse can use. Remove the setting, or choose a model of {_families_that_take('image', 'audio')}."
        )
    spec.inference.backend.check_media(spec, config)
    if not trains:
        return
    if not spec.trainer.backend.takes_media:
        raise InputError(
            f"The trainer '{spec.trainer.kind}' cannot train {config['model_type']} models on images or audio. Set "
            "trainer.kind to 'torch', which uses FSDP2 on several devices."
        )
    if any(source.objective.teacher for source in spec.sources):
        raise InputError(
            "A teacher would score the student's tokens without its images or audio. To distil on text alone, set "
            "model.encoder to 'off'."
        )


def _families_that_take(*kinds: Kind) -> str:
    return " or ".join(family.name for family in FAMILIES if family.senses and family.senses.kind in kinds)
