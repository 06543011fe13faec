"""Puts whole copies of harnesses into a spec. It needs no database, so the command line can use it too."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from runtime.spec.harness import expand_harness

# From `NAME` or `NAME@VERSION` to that harness's settings.
Find = Callable[[str], dict[str, Any]]
LISTS = ("arms", "held_out_arms")


def expand_spec(values: Any, find: Find) -> Any:
    """A copy with every harness expanded. Values of the wrong shape are left for the schema to report."""
    match values := deepcopy(values):
        case {"sources": [*sources]}:
            for source in (source for source in sources if isinstance(source, dict)):
                source |= expand_overrides(source, find)
    return values


def expand_overrides(overrides: Mapping[Any, Any], find: Find) -> dict[str, Any]:
    """Expands those that set a harness, so that later ones can reach into it. A path starts at a spec or a source."""

    def expanded(path: list[str], value: Any) -> Any:
        match path[2:] if path[0] == "sources" else path:
            case [key] if key in LISTS and isinstance(value, list):
                return [expand_harness(entry, find) for entry in value]
            case [key, _] if key in LISTS:
                return expand_harness(value, find)
            case ["harness"]:
                return expand_harness(value, find)
        return value

    return {path: expanded(str(path).split("."), value) for path, value in overrides.items()}
