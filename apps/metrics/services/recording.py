"""Stores metrics and expert loads. The caller holds the run's row lock, and saves the attempt."""

from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from apps.common.database import binary_cursor
from apps.metrics.models import CLOCK, COUNT, POINT, Alert, ExpertLoad, Points, Tag
from apps.metrics.services.alerts import raise_alert
from apps.metrics.services.latest import recompute_latest
from apps.metrics.services.series import read_series
from apps.runs.models import Attempt, Run
from rollhouse import events

BATCHES_BETWEEN_MERGES = 25
SEALED_BYTES = 250 * POINT.itemsize
# Postgres cuts up one string of bytes, which spares Python a round of work for each tag.
ADD = """
    INSERT INTO metrics_chunk (tag_id, attempt_id, points)
    SELECT tag, %(attempt)s, substr(%(points)b::bytea, start, size)
    FROM unnest(%(tags)s::int8[], %(starts)s::int4[], %(sizes)s::int4[]) AS part (tag, start, size)
"""
MOVE_LATEST = """
    UPDATE metrics_tag SET last_step = point.step, last_value = point.value
    FROM unnest(%(tags)s::int8[], %(steps)s::int4[], %(values)s::float8[]) AS point (tag, step, value)
    WHERE id = point.tag AND (last_step IS NULL OR last_step <= point.step)
"""
MERGE = """
    WITH small AS (DELETE FROM metrics_chunk WHERE attempt_id = %(attempt)s AND NOT sealed RETURNING *)
    INSERT INTO metrics_chunk (tag_id, attempt_id, points, sealed)
    SELECT tag_id, %(attempt)s, string_agg(points, '' ORDER BY id), sum(length(points)) >= %(sealed)s
    FROM small GROUP BY tag_id
"""


def record_metrics(attempt: Attempt, logged: list[tuple[events.Metrics, datetime]]) -> None:
    """Stores a batch of metric events with the time of each new step, and raises an alert if a value is not finite."""
    rows = [(event.step, event.values) for event, _ in logged]
    for event, time in logged:
        # A score that comes late for an earlier step must not move that step in time.
        if attempt.clocked_step is None or event.step > attempt.clocked_step:
            attempt.clocked_step = event.step
            rows.append((event.step, {CLOCK: time.timestamp()}))
    ids = tag_ids(attempt.run, set[str]().union(*(values for _, values in rows)))
    if not ids:
        return
    tags = np.concatenate([np.fromiter(map(ids.__getitem__, values), np.int64) for _, values in rows])
    points = np.empty(len(tags), POINT)
    points["step"] = np.repeat([step for step, _ in rows], [len(values) for _, values in rows])
    points["value"] = np.concatenate([np.fromiter(values.values(), np.float64) for _, values in rows])

    broken = np.flatnonzero(~np.isfinite(points["value"]))
    if len(broken):
        step, value = points[broken[0]].item()
        name = Tag.objects.get(pk=tags[broken[0]]).name
        raise_alert(attempt.run, Alert.Kind.NON_FINITE, f"A metric was {events.encode_number(value)}.", name, step)
    add_points(attempt, tags, points)


def were_logged_before(attempt: Attempt, stored: list[events.Metrics]) -> bool:
    """Returns whether any value of these events, which have just been stored, has taken the place of another."""
    series = read_series(attempt.run, {tag for event in stored for tag in event.values})
    steps = [event.step for event in stored]
    tails = [found.abandoned[attempt.number] for found in series.values() if attempt.number in found.abandoned]
    return any(np.isin(tail["step"], steps).any() for tail in tails)


def record_late_metrics(run: Run, step: int, values: dict[str, float], as_of: datetime) -> None:
    """Stores values that were measured for an earlier step, such as a job's scores for a checkpoint.

    They go under the attempt whose weights `step` had at the time `as_of`, so that they are abandoned if it is.
    """
    attempts = run.attempts.filter(created__lte=as_of).exclude(first_step=None).order_by("number")
    if attempt := attempts.filter(first_step__lte=step).last() or attempts.first():
        points = np.array([(step, value) for value in values.values()], POINT)
        ids = tag_ids(run, set(values))
        add_points(attempt, np.array([ids[tag] for tag in values]), points)
        attempt.save()
        recompute_latest(run, run.tags.filter(name__in=values))


def tag_ids(run: Run, names: set[str]) -> dict[str, int]:
    """Adds those of `names` that the run lacks, and returns the ids of all its tags.

    With no names, it looks nothing up.
    """
    known = dict(run.tags.values_list("name", "id")) if names else {}
    added = Tag.objects.bulk_create(Tag(run=run, name=name) for name in sorted(names - known.keys()))
    return known | {tag.name: tag.pk for tag in added}


def add_points(attempt: Attempt, tags: NDArray[np.int64], points: Points) -> None:
    """Stores points as one chunk for each tag. `tags` holds each point's tag id.

    It takes them to be on their curves. If a later attempt may have replaced them, call `recompute_latest` afterwards.
    """
    order = np.argsort(tags, kind="stable")
    ids, starts, counts = np.unique(tags[order], return_index=True, return_counts=True)
    # Of each tag, the last point of its highest step.
    latest = points[np.lexsort((points["step"], tags))[starts + counts - 1]]
    columns = {"tags": ids, "starts": starts * POINT.itemsize + 1, "sizes": counts * POINT.itemsize}
    columns |= {"steps": latest["step"], "values": latest["value"]}
    arrays = {name: "{" + ",".join(map(str, column.tolist())) + "}" for name, column in columns.items()}
    with binary_cursor() as cursor:
        cursor.execute(ADD, {"attempt": attempt.pk, "points": points[order].tobytes(), **arrays})
        cursor.execute(MOVE_LATEST, arrays)
        attempt.metric_batches += 1
        if attempt.metric_batches % BATCHES_BETWEEN_MERGES == 0:
            cursor.execute(MERGE, {"attempt": attempt.pk, "sealed": SEALED_BYTES})


def record_expert_load(attempt: Attempt, event: events.ExpertLoad) -> None:
    """Stores a step's expert load, in place of any that the attempt gave for that step before."""
    values = {"layers": event.layers, "counts": np.array(event.counts, COUNT).tobytes()}
    ExpertLoad.objects.update_or_create(attempt=attempt, step=event.step, defaults=values)
