"""Reads series and tags for charts and for CSV."""

import csv
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from io import StringIO
from itertools import islice
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from apps.board.view import View
from apps.metrics.models import CLOCK, POINT, Points
from apps.metrics.services.series import Series, read_series
from apps.metrics.thinning import thin
from apps.runs.models import Run
from rollhouse.events import encode_number
from runtime.telemetry.catalogue import KINDS, parse_tag

NOTHING = Series(np.empty(0, POINT), {})
TAGS_AT_ONCE = 20
# A spreadsheet runs a cell that starts like a formula, and its user chooses the separator at which cells start.
FORMULA_START = re.compile(r'(?<![^\s,;:|"])(?=[=+@-])')


@dataclass(frozen=True)
class Selection:
    """Which points of a series to send, and with how much detail."""

    max_points: int | None = None
    # A window, in steps or in seconds since the run began.
    axis: str = "step"
    start: float = -inf
    end: float = inf
    # Adds each point's time, and statistics of the whole curve.
    detail: bool = False

    def keep(self, steps: NDArray[Any], times: NDArray[Any], values: NDArray[np.float64]) -> NDArray[np.int64]:
        """Returns the indexes of the points to send."""
        places = times if self.axis == "time" else steps
        # One point beyond each edge is kept, so that the line runs to it.
        first = max(int(np.searchsorted(places, self.start)) - 1, 0)
        end = int(np.searchsorted(places, self.end, side="right")) + 1
        inside = values[first:end]
        return first + thin(inside, self.max_points or len(inside))


def list_tags(view: View) -> list[dict[str, Any]]:
    """Returns each tag that the view shows, with its definition if Rollhouse has one."""
    return [describe_tag(view, shown) for shown in sorted(view.tags)]


def describe_tag(view: View, shown: str) -> dict[str, Any]:
    """Returns the tag that the view shows under this name, with its definition if Rollhouse has one."""
    definition, name = parse_tag(view.tags[shown])
    described = {}
    if definition:
        described = asdict(definition) | {"kind_means": KINDS[definition.kind], "template": definition.tag}
    return described | {"tag": shown, "of": name and view.text(name)}


def select_series(view: View, tags: list[str], selection: Selection) -> dict[str, Any]:
    """Returns the selected points of each tag.

    A tag that was never logged, or that the view hides, gives an empty series.
    """
    found, clock = read_shown(view, tags)
    origin = origin_of(view.run)

    def points_json(points: Points, attempt: int | None = None) -> dict[str, Any]:
        needs_times = selection.detail or selection.axis == "time"
        times = times_of(points, clock, attempt) - origin if needs_times else np.empty(0)
        kept = selection.keep(points["step"], times, points["value"])
        reply = {"steps": points["step"][kept], "values": as_numbers(points["value"][kept])}
        if selection.detail:
            reply["times"] = times[kept].round(3)
        return reply

    return {
        "series": {
            tag: points_json(series.curve) | ({"statistics": statistics_of(series)} if selection.detail else {})
            for tag, series in found.items()
        },
        "abandoned": {
            tag: [{"attempt": number, **points_json(tail, number)} for number, tail in series.abandoned.items()]
            for tag, series in found.items()
        },
    }


def write_csv(view: View, tags: list[str]) -> Iterator[bytes]:
    """Yields a CSV with a row for every point of these tags. A row that names an attempt was abandoned."""
    yield b"tag,step,time,value,abandoned_attempt\r\n"
    remaining = iter(tags)
    while some := list(islice(remaining, TAGS_AT_ONCE)):
        found, clock = read_shown(view, some)
        for tag, series in found.items():
            label = FORMULA_START.sub("'", tag)
            text = StringIO()
            for attempt, points in [(None, series.curve), *series.abandoned.items()]:
                times = times_of(points, clock, attempt).round(3).tolist()
                csv.writer(text).writerows(
                    (label, step, time, encode_number(value), attempt)
                    for (step, value), time in zip(points.tolist(), times, strict=True)
                )
            yield text.getvalue().encode()


def read_shown(view: View, tags: list[str]) -> tuple[dict[str, Series], Series]:
    """Returns the series of these tags, by the names that the view shows, and the run's clock."""
    real = {tag: name for tag in tags if (name := view.real_tag(tag))}
    stored = read_series(view.run, {CLOCK, *real.values()})
    return {tag: stored[real[tag]] if tag in real else NOTHING for tag in tags}, stored[CLOCK]


def origin_of(run: Run) -> float:
    """Returns the Unix time at which the run began, from which a chart's times are counted."""
    began = run.attempts.exclude(first_time=None).order_by("number").values_list("first_time", flat=True).first()
    return began.timestamp() if began else 0


def times_of(points: Points, clock: Series, attempt: int | None) -> NDArray[np.float64]:
    """Returns the Unix time of each point, interpolated between the steps whose time is known."""
    known = clock.curve if attempt is None else clock.abandoned.get(attempt, clock.curve)
    return np.interp(points["step"], known["step"], known["value"]) if len(known) else np.zeros(len(points))


def as_numbers(values: NDArray[np.float64]) -> Any:
    """Returns values as JSON can carry them, with the names of those that are not finite."""
    return values if np.isfinite(values).all() else list(map(encode_number, values.tolist()))


def statistics_of(series: Series) -> dict[str, Any]:
    """Returns the figures of a whole curve that stand under its large chart."""
    values = series.curve["value"]
    finite = series.finite["value"]
    found = {"min": finite.min(), "max": finite.max(), "mean": finite.mean()} if len(finite) else {}
    if len(values):
        found["last"] = values[-1]
    if len(values) > 1:
        found["change"] = float(values[-1]) - float(values[-2])
    return {"count": len(values)} | {name: encode_number(float(value)) for name, value in found.items()}
