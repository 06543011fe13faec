"""What the table of runs shows besides their rows: small curves, and the choices that its menus offer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from django.db.models import Count, F, Func, QuerySet, TextField

from apps.metrics.models import CLOCK, Points, Tag
from apps.metrics.services.series import read_curves
from apps.runs.models import Run
from apps.workspace.columns import METRIC, NAMED_COLUMNS, SETTING, MetricColumn
from apps.workspace.search import tags_in

POINTS_IN_A_CURVE = 40
# The metrics and settings that are offered are those of the first few runs in view. Any other can be typed.
RUNS_LOOKED_AT = 50


def small_curves(column: MetricColumn, run_ids: Sequence[int]) -> dict[int, list[float]]:
    """Returns, by run, a few values that give the shape of its curve in a column."""
    tags = tags_in(column, run_ids)
    curves = read_curves(list(tags.values()))
    return {run_id: _shape_of(curves[tag.pk]) for run_id, tag in tags.items()}


def filter_choices(runs: QuerySet[Run]) -> dict[str, Any]:
    """Returns the projects, labels, owners, statuses and sweeps of these runs, each with how many have it."""

    def counted(value: Any, name: Any = None) -> list[dict[str, Any]]:
        rows = runs.annotate(value=value, text=name or value).values("value", "text").annotate(count=Count("pk"))
        return sorted((dict(row) for row in rows if row["value"]), key=lambda row: row["text"].casefold())

    label = Func(F("labels"), function="jsonb_array_elements_text", output_field=TextField())
    return {
        "status": counted(F("status")),
        "project": counted(F("project")),
        "label": counted(label),
        "owner": counted(F("owner__username")),
        "sweep": counted(F("sweep"), F("sweep__name")),
    }


def column_choices(run_ids: Sequence[int]) -> list[dict[str, Any]]:
    """Returns the columns to offer for these runs. The settings in which they differ come before the others."""
    run_ids = run_ids[:RUNS_LOOKED_AT]
    tags = Tag.objects.filter(run__in=run_ids).exclude(name=CLOCK).values_list("name", flat=True).distinct()
    values: dict[str, set[str]] = {}
    for spec in Run.objects.filter(pk__in=run_ids, spec__isnull=False).values_list("spec", flat=True):
        for path, value in _settings_in(spec):
            values.setdefault(path, set()).add(repr(value))
    differing = [path for path in sorted(values) if len(values[path]) > 1]
    same = [path for path in sorted(values) if len(values[path]) == 1]
    return [
        *({"key": column.key, "title": column.title, "group": "Run"} for column in NAMED_COLUMNS.values()),
        *({"key": SETTING + path, "title": path, "group": "Settings that differ"} for path in differing),
        *({"key": METRIC + tag, "title": tag, "group": "Metrics"} for tag in sorted(tags)),
        *({"key": SETTING + path, "title": path, "group": "Other settings"} for path in same),
    ]


def _shape_of(curve: Points) -> list[float]:
    """Returns the means of equal stretches of a curve's finite values."""
    values = curve["value"][np.isfinite(curve["value"])]
    if len(values) > POINTS_IN_A_CURVE:
        starts = np.arange(POINTS_IN_A_CURVE) * len(values) // POINTS_IN_A_CURVE
        lengths = np.diff(starts, append=len(values))
        # Divided first, since the sum of huge values would be infinite.
        values = np.add.reduceat(values / np.repeat(lengths, lengths), starts)
    return values.tolist()


def _settings_in(block: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each setting of a spec with its dotted path. A list of plain values is one setting."""
    for key, value in block.items() if isinstance(block, dict) else enumerate(block):
        if isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], dict)):
            yield from _settings_in(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
