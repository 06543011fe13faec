"""Fills a source in with the settings that its dataset recommends, such as the environment that it was made for."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from runtime.errors import InputError
from runtime.spec.base import validate
from runtime.spec.evaluation import EvaluationSetSpec
from runtime.spec.loading import source_blocks
from runtime.spec.sources import DataSpec

# Some of a source's settings, as a spec's file would give them.
Recommended = Mapping[str, Any]


def with_recommended(values: Any, find: Callable[[DataSpec], Recommended]) -> Any:
    """Returns a copy of a spec in which each source or set has what its dataset recommends, where it gives nothing.

    One that names another kind of environment is left alone, and so are values of the wrong shape.
    """
    values = deepcopy(values)
    blocks = source_blocks(values)
    for block in blocks:
        recommended = _recommended_for(block, find)
        if not recommended or not _is_graded_as(block, recommended):
            continue
        if _is_evaluation_set(block, values):
            recommended = {key: value for key, value in recommended.items() if key in EvaluationSetSpec.model_fields}
            # With no harness of its own, a set measures the agent that is being trained, if that can do its tasks.
            if kind_of(blocks[0]) == kind_of(recommended):
                recommended.pop("harness", None)
        _fill(block, recommended)
    return values


def changes_for_dataset(source: Mapping[str, Any], recommended: Recommended) -> dict[str, Any]:
    """Returns the settings to replace when a source that was set up for other tasks is given this dataset.

    The environment goes with the tasks. The agent is kept, unless it was meant for another kind of environment.
    """
    keys = ["environment"] if kind_of(source) == kind_of(recommended) else ["environment", "harness"]
    return {key: deepcopy(recommended[key]) for key in keys if key in recommended}


def kind_of(source: Mapping[str, Any]) -> Any:
    """Returns the kind of environment that a source's values name, or None."""
    environment = source.get("environment")
    return environment.get("kind") if isinstance(environment, dict) else None


def _recommended_for(block: dict[str, Any], find: Callable[[DataSpec], Recommended]) -> dict[str, Any]:
    try:
        data = validate(DataSpec, block.get("data"))
        return deepcopy(dict(find(data))) if data.dataset else {}
    except InputError:
        return {}  # The check of the whole spec says what is wrong, and where.


def _is_graded_as(block: dict[str, Any], recommended: Recommended) -> bool:
    environment = block.get("environment") or {}
    if not isinstance(environment, dict):
        return False
    if "kind" in environment:
        return environment["kind"] == kind_of(recommended)
    return not environment.keys() & {"reward", "match"}


def _is_evaluation_set(block: dict[str, Any], values: dict[str, Any]) -> bool:
    return not any(block is source for source in source_blocks({"sources": values.get("sources")}))


def _fill(block: dict[str, Any], recommended: dict[str, Any]) -> None:
    # A harness is taken whole or not at all.
    agent = {key: value for key in ("harness", "arms") if (value := recommended.pop(key, None))}
    if not (block.get("harness") or block.get("arms")):
        block |= agent
    for key, value in recommended.items():
        block[key] = _merged(value, block.get(key))


def _merged(recommended: Any, given: Any) -> Any:
    if isinstance(recommended, dict) and isinstance(given, dict):
        return given | {key: _merged(value, given.get(key)) for key, value in recommended.items()}
    return recommended if given is None else given
