"""Puts whole copies of harnesses into a spec. It needs no database, so the command line can use it too."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from runtime.spec.harness import expand_harness

LISTS = ("arms", "held_out_arms")


def expand_spec(values: Any, find: Callable[[str], dict[str, Any]]) -> Any:
    """A copy with every harness expanded. Values of the wrong shape are left for the schema to report."""
    match values := deepcopy(values):
        case {"sources": [*sources]}:
            for source in (source for source in sources if isinstance(source, dict)):
                if "harness" in source:
                    source["harness"] = expand_harness(source["harness"], find)
                for key in (key for key in LISTS if isinstance(source.get(key), list)):
                    source[key] = [expand_harness(entry, find) for entry in source[key]]
    return values
