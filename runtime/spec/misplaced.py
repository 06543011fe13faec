"""Finds where a key belongs that was written in the wrong section of a spec."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache

from pydantic import BaseModel

from runtime.spec.fields import sections_of
from runtime.spec.schema import RunSpec

MOST_NAMED = 3


def places_for(key: str, section: type[BaseModel], likeness: float = 1.0) -> str:
    """Names the settings in other sections whose key is this one, or is at least that much like it.

    Returns "" if there are none, or if `section` is no part of a run's spec.
    """
    if not any(owner is section for owner, _, _ in _all_keys()):
        return ""
    others = [(name, path) for owner, name, path in _all_keys() if owner is not section]
    nearest = get_close_matches(key, {name for name, _ in others}, n=1, cutoff=likeness)
    paths = [path for name, path in others if name in nearest]
    named = [f"'{path}'" if "." in path else f"'{path}' at the top of the spec" for path in paths[:MOST_NAMED]]
    return " or ".join(named)


@cache
def _all_keys() -> list[tuple[type[BaseModel], str, str]]:
    """Returns each setting and section of a spec, as the section that has it, its key, and its dotted path."""

    def walk(section: type[BaseModel], prefix: str) -> Iterator[tuple[type[BaseModel], str, str]]:
        yield from ((section, key, prefix + key) for key in section.model_fields)
        for key, inner in sections_of(section).items():
            yield from walk(inner, "sources.0." if key == "sources" else f"{prefix}{key}.")

    return list(walk(RunSpec, ""))
