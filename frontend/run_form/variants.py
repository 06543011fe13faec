"""Reads the fields with which one launch becomes a sweep: its seeds, and several values for some settings."""

from dataclasses import dataclass
from typing import Any

from apps.harnesses.library import expanded
from frontend.run_form.composing import Composed
from frontend.run_form.draft import GRID, SEEDS
from runtime.errors import InputError
from runtime.spec import apply_overrides, parse_spec
from runtime.spec.grid import check_size, expand_grid, parse_grid, parse_seeds
from runtime.spec.mistakes import blaming


@dataclass(frozen=True)
class Variants:
    """The seeds and the grid that the form asks for."""

    seeds: int | list[int]
    grid: dict[str, list[Any]]
    # How many runs they make.
    count: int

    @property
    def is_sweep(self) -> bool:
        return bool(self.grid) or self.seeds != 1


def read_variants(form: Composed) -> Variants:
    """Returns the form's seeds and grid. Raises an InputError that names the field if one is wrong."""
    seeds_text, grid_text = ((form.entry(path) or "").strip() for path in (SEEDS, GRID))
    with blaming(SEEDS):
        seeds = parse_seeds(seeds_text) if seeds_text else 1
        seed_count = seeds if isinstance(seeds, int) else len(seeds)
        if not seed_count:
            raise InputError("Ask for at least one seed.")
    with blaming(GRID):
        grid = parse_grid(line for line in grid_text.splitlines() if line.strip())
        combinations = expand_grid(grid)
        if grid and form.is_ready:
            _check_each(form, combinations)
    with blaming(SEEDS):
        check_size(len(combinations), seed_count)
    return Variants(seeds, grid, len(combinations) * seed_count)


def _check_each(form: Composed, combinations: list[dict[str, Any]]) -> None:
    for settings in combinations:
        try:
            parse_spec(expanded(apply_overrides(form.values, settings)))
        except InputError as error:
            raise InputError(str(error)) from None  # Anew, so that the grid is blamed and not the setting's own field.
