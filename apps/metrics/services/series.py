"""Puts a run's series together from its attempts.

The newest attempt is the curve, and earlier ones supply the steps before it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from django.db.models import Q, QuerySet

from apps.common.database import binary_cursor
from apps.metrics.models import CLOCK, POINT, ExpertLoad, Points, Tag
from apps.runs.models import Attempt, Run

CHUNKS = """
    SELECT tag.name, chunk.attempt_id, chunk.points
    FROM metrics_tag tag JOIN metrics_chunk chunk ON chunk.tag_id = tag.id
    WHERE tag.run_id = %s AND tag.name = ANY(%s) ORDER BY chunk.id
"""
CHUNKS_BY_ID = "SELECT tag_id, attempt_id, points FROM metrics_chunk WHERE tag_id = ANY(%s::int8[]) ORDER BY id"


@dataclass(frozen=True)
class Series:
    """One tag's points: the curve that counts, and the tails that restarts left behind."""

    curve: Points
    # Maps an attempt's number to what it logged after the step that a later attempt went back to. For an
    # external run, it also has the values that the attempt itself logged over.
    abandoned: dict[int, Points]

    @property
    def finite(self) -> Points:
        """The points of the curve whose values are finite."""
        return self.curve[np.isfinite(self.curve["value"])]

    def at(self, step: int) -> float | None:
        """Returns the curve's value at a step, or None if it has none there."""
        found = self.curve["value"][self.curve["step"] == step]
        return float(found[0]) if len(found) else None


def tag_names(run: Run) -> list[str]:
    """Returns the names of the tags that the run has logged, in order."""
    return sorted(run.tags.exclude(name=CLOCK).values_list("name", flat=True))


def read_series(run: Run, tags: Collection[str]) -> dict[str, Series]:
    """Returns the series of each tag. A tag that was never logged has an empty one."""
    stored = read_by_attempt(run, tags)
    attempts = replaced_from(run)
    return {
        tag: _assemble([(attempt, limit, stored.get((tag, attempt.pk))) for attempt, limit in attempts], run.external)
        for tag in tags
    }


def read_curves(tags: Collection[Tag]) -> dict[int, Points]:
    """Returns the curves of tags that may be of many runs, by each tag's id, in two queries."""
    stored = _read_chunks(CHUNKS_BY_ID, [[tag.pk for tag in tags]])
    attempts = defaultdict(list)
    for attempt in Attempt.objects.filter(run__in={tag.run_id for tag in tags}).only("run", "number", "first_step"):
        attempts[attempt.run_id].append(attempt)
    curves = {}
    for tag in tags:
        parts = [(one, limit, stored.get((tag.pk, one.pk))) for one, limit in _with_limits(attempts[tag.run_id])]
        curves[tag.pk] = _assemble(parts, is_external=False).curve
    return curves


def read_by_attempt(run: Run, tags: Collection[str]) -> dict[tuple[str, int], Points]:
    """Returns the points of these tags in the order that they came, by tag and attempt id."""
    return _read_chunks(CHUNKS, [run.pk, list(tags)])


def replaced_from(run: Run) -> list[tuple[Attempt, float]]:
    """Returns each attempt, from the first, with the step from which later attempts take its place."""
    return _with_limits(run.attempts.all())


def latest_value(run: Run, tag: str) -> float | None:
    """Returns the last value of a tag's curve, or None if it was never logged."""
    curve = read_series(run, [tag])[tag].curve
    return float(curve["value"][-1]) if len(curve) else None


def expert_loads(run: Run) -> QuerySet[ExpertLoad]:
    """Returns the run's expert loads in order of step, without those that were abandoned."""
    current = Q(pk__in=[])
    for attempt, limit in replaced_from(run):
        current |= Q(attempt=attempt) if limit == inf else Q(attempt=attempt, step__lt=limit)
    return ExpertLoad.objects.filter(current).order_by("step")


def _read_chunks(query: str, parameters: list[Any]) -> dict[tuple[Any, int], Points]:
    """Joins the chunks that a query gives, by its first two columns: a tag and an attempt."""
    parts = defaultdict(list)
    with binary_cursor() as cursor:
        for tag, attempt_id, points in cursor.execute(query, parameters):
            parts[tag, attempt_id].append(points)
    return {key: np.frombuffer(b"".join(chunks), POINT) for key, chunks in parts.items()}


def _with_limits(attempts: Iterable[Attempt]) -> list[tuple[Attempt, float]]:
    pairs = []
    limit = inf
    for attempt in sorted(attempts, key=lambda attempt: -attempt.number):
        pairs.append((attempt, limit))
        if attempt.first_step is not None:
            limit = min(limit, attempt.first_step)
    return pairs[::-1]


def _assemble(parts: list[tuple[Attempt, float, Points | None]], is_external: bool) -> Series:
    """Makes one tag's series from each attempt, the step at which later ones take over, and the points it logged."""
    current = []
    abandoned = {}
    for attempt, limit, points in parts:
        if points is None:
            continue
        last = _last_of_each_step(points)
        kept = last["step"] < limit
        tail = last[~kept]
        if is_external and len(last) < len(points):
            tail = np.sort(_joined([_logged_over(points, last), tail]), order="step", kind="stable")
        if len(tail):
            abandoned[attempt.number] = tail
        current.append(last if kept.all() else last[kept])
    return Series(_last_of_each_step(_joined(current)), abandoned)


def _joined(parts: list[Points]) -> Points:
    # They are joined as bytes, because NumPy copies records a field at a time.
    return parts[0] if len(parts) == 1 else np.frombuffer(b"".join(part.tobytes() for part in parts), POINT)


def _last_of_each_step(points: Points) -> Points:
    if (np.diff(points["step"]) > 0).all():
        return points
    backwards = points[::-1]
    return backwards[np.unique(backwards["step"], return_index=True)[1]]


def _logged_over(points: Points, last: Points) -> Points:
    """Returns those of `points` whose steps have other values in `last`, which holds the last point of each step."""
    replacements = last["value"][np.searchsorted(last["step"], points["step"])]
    return points[~np.isclose(points["value"], replacements, rtol=0, atol=0, equal_nan=True)]
