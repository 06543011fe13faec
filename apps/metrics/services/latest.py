"""Keeps the last point of each curve on its tag's row, so that runs can be sorted by it without reading any series.

`recording.add_points` moves that point forward as values arrive. This module works it out again when a run has gone
back, or when values have come from an attempt that a later one has replaced.
"""

from itertools import islice

from django.db.models import QuerySet

from apps.metrics.models import Tag
from apps.metrics.services.series import read_series
from apps.runs.models import Run

# So that a run with thousands of long series is not read into memory whole.
TAGS_AT_ONCE = 100


def recompute_latest(run: Run, tags: QuerySet[Tag]) -> None:
    """Sets the last point of these tags of a run from their curves. The run's attempts must have been saved."""
    waiting = iter(tags)
    while some := list(islice(waiting, TAGS_AT_ONCE)):
        series = read_series(run, [tag.name for tag in some])
        for tag in some:
            curve = series[tag.name].curve
            tag.last_step, tag.last_value = curve[-1].item() if len(curve) else (None, None)
        Tag.objects.bulk_update(some, ["last_step", "last_value"])
