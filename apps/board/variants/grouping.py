"""Sorts runs into variants. The runs of one variant have the same settings, and differ by seed."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from apps.board.view import View
from apps.runs.models import Run, Sweep
from runtime.spec import parse_spec


@dataclass(frozen=True)
class Variant:
    """Some runs of the same settings, as one audience sees them. No other variant of its board has its name."""

    name: str
    views: list[View]


def sweep_of(runs: Sequence[Run]) -> Sweep | None:
    """Returns the sweep that these runs all belong to, if there are several and they do."""
    is_one_sweep = len(runs) > 1 and len({run.sweep_id for run in runs}) == 1
    return runs[0].sweep if is_one_sweep else None


def title_of(views: Sequence[View]) -> str:
    """Returns what to call a board of these runs."""
    sweep = sweep_of([view.run for view in views])
    if sweep is None:
        return ", ".join(view.text(view.run.name) for view in views)
    return _if_shown(sweep.name, views) or f"{len(views)} runs"


def variants_of(views: Sequence[View]) -> list[Variant]:
    """Sorts runs into variants, in the order of their first runs."""
    members: dict[Hashable, list[View]] = {}
    repeats = Counter[Hashable]()
    for view in views:
        settings, seed = _identity(view)
        # A second run of the same seed is no new evidence, so it starts a variant of its own.
        members.setdefault((settings, repeats[settings, seed]), []).append(view)
        repeats[settings, seed] += 1
    names_its_sweep = len({view.run.sweep_id for view in views}) > 1
    variants: list[Variant] = []
    for number, alike in enumerate(members.values(), 1):
        name = _name(alike, names_its_sweep) or f"variant {number}"
        while any(name == other.name for other in variants):
            name = f"{name} ({number})"
        variants.append(Variant(name, alike))
    return variants


def _identity(view: View) -> tuple[Hashable, int]:
    """Returns what a run has in common with the others of its variant, and what tells it from them."""
    run = view.run
    if run.sweep_id:
        return (run.sweep_id, run.variant), run.pk
    if run.spec is None:
        # Another trainer does not report its settings, so the name has to stand for them.
        return ("name", view.text(run.name)), run.pk
    if "spec" not in view.shows:
        return run.pk, run.pk
    spec = parse_spec(run.spec)
    return (run.parent_id, run.parent_step, spec.model_dump_json(exclude={"seed"})), spec.seed


def _name(views: list[View], names_its_sweep: bool) -> str | None:
    run = views[0].run
    if run.sweep_id is None:
        names = list(dict.fromkeys(view.text(view.run.name) for view in views))
        return names[0] if len(names) == 1 else f"{names[0]} and {len(views) - 1} more"
    if run.variant and not names_its_sweep:
        return _if_shown(run.variant, views)
    assert run.sweep is not None
    return _if_shown(f"{run.sweep.name} {run.variant}".strip(), views)


def _if_shown(words: str, views: Sequence[View]) -> str | None:
    """Returns words that a sweep put into its runs' names, unless an alias or a new name has since hidden them."""
    shown = views[0].text(words)
    is_shown = "spec" in views[0].shows or all(shown in view.text(view.run.name) for view in views)
    return shown if is_shown else None
