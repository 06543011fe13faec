"""Starts sweeps. A sweep has a run for each seed of each variant, and a variant is one choice of settings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from django.db import transaction

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.names import MAX_NAME_LENGTH, clean_name
from apps.infrastructure.clusters import choose_cluster
from apps.runs.models import Sweep
from apps.runs.services.creation import queue_run
from apps.runs.services.resolution import Resolved, resolve_spec
from runtime.errors import InputError
from runtime.spec import RunSpec, apply_overrides, parse_spec
from runtime.spec.grid import Settings, check_size, expand_grid, name_variants

# The seeds themselves, or how many there are to be, counting up from the spec's own.
Seeds = int | Sequence[int]


@dataclass(frozen=True)
class Variant:
    """One choice of the varied settings, and the whole spec that has them."""

    settings: Settings
    spec: Any


def start_sweep(
    actor: User,
    name: str,
    spec: Any,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: Seeds = 1,
    cluster: str | None = None,
) -> Sweep:
    """Queues a run for each seed of each combination in `grid`, such as `{"optimizer.lr": [1e-5, 3e-5]}`.

    If any of them cannot start, none is made.
    """
    require(actor, Role.OPERATOR)
    variants = [Variant(settings, apply_overrides(spec, settings)) for settings in expand_grid(grid or {})]
    return start_variants(actor, name, variants, seeds, cluster)


def start_variants(
    actor: User, name: str, variants: Sequence[Variant], seeds: Seeds = 1, cluster: str | None = None
) -> Sweep:
    """Does what `start_sweep` does, for variants whose specs have been worked out already."""
    require(actor, Role.OPERATOR)
    name = clean_name(name, "sweep")
    _check_counts(len(variants), seeds)
    place = choose_cluster(cluster)
    names = name_variants([variant.settings for variant in variants])
    resolved = []
    for variant, variant_name in zip(variants, names, strict=True):
        with _blaming(variant_name):
            resolved.append(resolve_spec(variant.spec))
    _check_distinct(resolved, names)
    if isinstance(seeds, int):
        seeds = range(resolved[0].spec.seed, resolved[0].spec.seed + seeds)
    with transaction.atomic():
        sweep = Sweep.objects.create(name=name, owner=actor)
        # Every variant gets its first seed before any gets its second, so that they can soon be compared.
        for seed in seeds:
            for variant, variant_name, checked in zip(variants, names, resolved, strict=True):
                seeded = replace(checked, spec=parse_spec(checked.spec.model_dump(mode="json") | {"seed": seed}))
                membership = {"sweep": sweep, "variant": variant_name, "variant_settings": variant.settings}
                with _blaming(variant_name):
                    queue_run(actor, _run_name(name, variant_name, seed), seeded, place, **membership)
        record_change(actor, "started", sweep)
    return sweep


def _check_counts(variants: int, seeds: Seeds) -> None:
    count = seeds if isinstance(seeds, int) else len(seeds)
    if count < 1 or variants < 1:
        raise InputError("A sweep needs at least one seed and one variant.")
    check_size(variants, count)
    if not isinstance(seeds, int) and len(set(seeds)) < count:
        raise InputError("A seed is given twice. Its second run would only repeat the first, so leave it out.")


def _check_distinct(resolved: list[Resolved[RunSpec]], names: list[str]) -> None:
    """Refuses two variants that come to the same spec, since any difference between them would be chance."""
    specs = [one.spec.model_dump(mode="json", exclude={"seed"}) for one in resolved]
    for index, spec in enumerate(specs):
        if (first := specs.index(spec)) < index:
            raise InputError(
                f"The variants '{names[first]}' and '{names[index]}' come to the same spec. Leave out a value that "
                "is given twice, or remove from the spec whatever overrides the varied setting."
            )


@contextmanager
def _blaming(variant_name: str) -> Iterator[None]:
    """Says in which variant a mistake lies. A sweep over seeds alone has one variant, with no name."""
    try:
        yield
    except InputError as error:
        if not variant_name:
            raise
        raise InputError(f"No run was started, because of the variant '{variant_name}'.\n{error}") from None


def _run_name(sweep_name: str, variant_name: str, seed: int) -> str:
    ending = f" {variant_name} seed={seed}" if variant_name else f" seed={seed}"
    return sweep_name[: MAX_NAME_LENGTH - len(ending)] + ending
