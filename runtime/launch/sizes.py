"""Settles the two settings that depend on how many tasks there are: `epochs` and `sampling.mix_by`."""

from collections.abc import Mapping
from math import floor

from runtime.errors import InputError
from runtime.launch.preflight import load_source
from runtime.spec import RunSpec, apply_overrides, parse_spec


def pin_sizes(spec: RunSpec, known_sizes: Mapping[str, int]) -> RunSpec:
    """Returns the spec with plain `steps` and weights in place of those settings.

    `known_sizes` gives the training tasks of the sources that name a server's dataset. The others are read.
    """
    by_size = spec.sampling.mix_by == "size"
    if not (spec.epochs or by_size):
        return spec
    if any(source.weight and source.objective.kind == "documents" for source in spec.sources):
        raise InputError(
            "`epochs` and sampling.mix_by count tasks, and the windows of documents are not known until launch. "
            "Set `steps` and each source's `weight` in their place."
        )
    sizes = {
        index: known_sizes[source.name] if source.name in known_sizes else len(load_source(source).train)
        for index, source in enumerate(spec.sources)
        if source.weight
    }
    changes: dict[str, object] = {"sampling.mix_by": "weight"}
    if by_size:
        changes |= {f"sources.{index}.weight": spec.sources[index].weight * size for index, size in sizes.items()}
    if spec.epochs:
        changes["steps"] = _steps_in(spec.epochs, sum(sizes.values()), spec.sampling.prompts_per_step)
    return parse_spec(apply_overrides(spec.model_dump(mode="json"), changes))


def _steps_in(epochs: float, tasks: int, prompts_per_step: int) -> int:
    # As in verl and TRL, the tasks that are left over after an epoch's last whole batch make no step.
    if steps := floor(epochs * (tasks // prompts_per_step)):
        return steps
    raise InputError(
        f"{epochs:g} epochs of {tasks} tasks make no whole step of {prompts_per_step} prompts. "
        "Raise `epochs`, or lower sampling.prompts_per_step."
    )
