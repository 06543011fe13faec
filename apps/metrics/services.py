from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from math import inf

import numpy as np
from django.db.models.expressions import RawSQL

from apps.metrics.models import MetricRow, Tag
from apps.metrics.thinning import thin
from apps.runs.models import Attempt, Run
from runtime.telemetry.events import Metrics, encode_number

Points = dict[int, float]  # By step.


@dataclass(frozen=True)
class Series:
    curve: Points
    # By attempt: what it logged after the step that a later attempt went back to.
    abandoned: dict[int, Points]


def record_metrics(attempt: Attempt, events: list[tuple[Metrics, datetime]]) -> None:
    rows = [
        MetricRow(attempt=attempt, step=event.step, time=time, points=event.model_dump()["values"])
        for event, time in events
    ]
    MetricRow.objects.bulk_create(rows)
    names = set[str]().union(*(event.values for event, _ in events))
    new = names - set(attempt.run.tags.values_list("name", flat=True)) if names else names
    Tag.objects.bulk_create(Tag(run=attempt.run, name=name) for name in new)


def read_series(run: Run, tags: list[str]) -> dict[str, Series]:
    """The newest attempt is the curve. Earlier ones supply the steps before it began."""
    attempts, replaced_from, limit = {}, {}, inf
    for attempt in run.attempts.order_by("-number"):
        attempts[attempt.pk], replaced_from[attempt.pk] = attempt.number, limit
        limit = min(limit, inf if attempt.first_step is None else attempt.first_step)
    # Not a key lookup, which Django would take for an array index if the tag were a number.
    picked = RawSQL("ARRAY(SELECT points ->> tag FROM unnest(%s::text[]) AS tag)", [tags])
    rows = MetricRow.objects.filter(attempt__in=attempts).annotate(picked=picked).order_by("attempt__number", "id")
    series = {tag: Series({}, defaultdict(dict)) for tag in tags}
    for attempt_id, step, values in rows.values_list("attempt_id", "step", "picked"):
        for tag, value in zip(tags, values, strict=True):
            if value is not None:
                current = step < replaced_from[attempt_id]
                (series[tag].curve if current else series[tag].abandoned[attempts[attempt_id]])[step] = float(value)
    return series


def as_json(points: Points, max_points: int | None) -> dict[str, list[int] | list[float | str]]:
    steps = sorted(points)
    if max_points is not None:
        steps = [steps[index] for index in thin(np.array([points[step] for step in steps]), max_points)]
    return {"steps": steps, "values": [encode_number(points[step]) for step in steps]}


def newest_row_id(run: Run) -> int:
    """Rises whenever the run stores a point."""
    return MetricRow.objects.filter(attempt__run=run).order_by("-id").values_list("id", flat=True).first() or 0


def latest_value(run: Run, tag: str) -> float | None:
    rows = MetricRow.objects.filter(attempt__run=run, step__lte=run.step, points__has_key=tag)
    row = rows.order_by("-id").first()
    return None if row is None else float(row.points[tag])
