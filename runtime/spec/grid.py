"""Turns a grid of settings into the variants of a sweep, and names them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from string import ascii_uppercase
from typing import Any

from runtime.errors import InputError
from runtime.spec.loading import split_assignments
from runtime.spec.yaml_text import load_yaml

MOST_RUNS = 100
LONGEST_VARIANT_NAME = 60
PLAIN_WORD = re.compile(r"[\w.+-]{1,24}")
# Last parts of a path that say nothing alone.
VAGUE_KEYS = {"name", "kind", "path", "recipe", "every", "weight", "enabled", "low", "high"}
# Values by dotted path, such as {"optimizer.lr": 1e-5}.
Settings = dict[str, Any]


def expand_grid(grid: Mapping[str, Sequence[Any]]) -> list[Settings]:
    """Returns every combination of the grid's values. An empty grid has one, which changes nothing."""
    for path, values in grid.items():
        if path == "seed":
            raise InputError("Give the seeds as `seeds`, and not in the grid. The runs of a variant differ by seed.")
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"Give {path:.100} a list of at least one value, such as [1e-5, 3e-5].")
    check_size(prod(map(len, grid.values())), 1)
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def check_size(variants: int, seeds: int) -> None:
    """Raises InputError if a sweep would have too many runs."""
    if variants * seeds > MOST_RUNS:
        raise InputError(
            f"This would make {variants * seeds:,} runs, and a sweep has at most {MOST_RUNS}. "
            "Vary fewer settings, or use fewer seeds."
        )


def parse_grid(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """Reads texts such as `optimizer.lr=1e-5,3e-5`. What follows the `=` is a YAML list without its brackets."""
    grid = {}
    for assignment in assignments:
        ((path, text),) = split_assignments([assignment]).items()
        if path in grid:
            raise InputError(f"{path} is varied twice. Give all its values at once, with commas between them.")
        grid[path] = load_yaml(f"[{text}]", f"The values of {path}")
    return grid


def parse_seeds(text: str) -> int | list[int]:
    """Reads a number of seeds, such as `3`, or the seeds themselves, such as `7,8,9`. The seed 7 alone is `7,`."""
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) <= 10 for part in parts):
        raise InputError(f"'{text:.60}' is neither a number of seeds, such as 3, nor a list of them, such as 7,8,9.")
    return int(parts[0]) if len(parts) == 1 and "," not in text else list(map(int, parts))


def name_variants(variants: Sequence[Settings]) -> list[str]:
    """Returns a short name for each variant, such as `lr=1e-05 recipe=dapo`.

    Names go into the names of runs, which public links show. So a value that may be a path or a prompt is not written
    out, and a letter stands for it.
    """
    paths = list(dict.fromkeys(path for settings in variants for path in settings))
    keys = {path: _short_key(path, paths) for path in paths}
    words = {path: _words_for([settings.get(path) for settings in variants]) for path in paths}
    names = [" ".join(f"{keys[path]}={words[path][index]}" for path in paths) for index in range(len(variants))]
    is_usable = all(len(name) <= LONGEST_VARIANT_NAME and name.isprintable() for name in names)
    if is_usable and len(set(names)) == len(names):
        return names
    return [f"variant {number}" for number in range(1, len(variants) + 1)]


def _short_key(path: str, paths: list[str]) -> str:
    """Returns the shortest end of a path that says what it sets, and that no other path has."""
    parts = path.split(".")
    for length in range(1, len(parts)):
        end = ".".join(parts[-length:])
        is_vague = end in VAGUE_KEYS or parts[-length].isdecimal()
        if not is_vague and sum(f".{other}".endswith(f".{end}") for other in paths) == 1:
            return end
    return path


def _words_for(values: list[Any]) -> list[str]:
    """Returns each of one setting's values as a word. If any is no plain word, they are all given letters."""
    texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
    if all(map(PLAIN_WORD.fullmatch, texts)):
        return texts
    distinct = list(dict.fromkeys(texts))
    places = (divmod(distinct.index(text), len(ascii_uppercase)) for text in texts)
    return [f"{ascii_uppercase[letter]}{rounds or ''}" for rounds, letter in places]
