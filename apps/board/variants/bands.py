"""Works out a variant's band: the mean and the standard deviation of its runs at each step."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from apps.board import charts
from apps.board.variants.grouping import Variant
from apps.metrics.models import POINT, Points
from apps.metrics.services.series import Series

Floats = NDArray[np.float64]


def select_bands(variants: Sequence[Variant], tags: list[str], selection: charts.Selection) -> dict[str, Any]:
    """Returns the selected points of each variant's band, for each tag."""
    return {
        "variants": [
            {"name": variant.name, "runs": len(variant.views), "series": dict(_bands_of(variant, tags, selection))}
            for variant in variants
        ]
    }


def _bands_of(variant: Variant, tags: list[str], selection: charts.Selection) -> Iterator[tuple[str, dict[str, Any]]]:
    origins = [charts.origin_of(view.run) for view in variant.views]
    remaining = iter(tags)
    while some := list(islice(remaining, charts.TAGS_AT_ONCE)):
        read = [charts.read_shown(view, some) for view in variant.views]
        for tag in some:
            curves = [found[tag].curve for found, _ in read]
            times = [
                charts.times_of(curve, clock, None) - origin
                for curve, (_, clock), origin in zip(curves, read, origins, strict=True)
            ]
            yield tag, _band(curves, np.concatenate(times), selection)


def _band(curves: list[Points], times: Floats, selection: charts.Selection) -> dict[str, Any]:
    """Returns the band of some curves. `times` has the time of each of their points, laid end to end.

    No value is carried past the end of its run, and none is interpolated. So `counts` says how many runs have a
    finite value at each step, and a step with fewer than two has no standard deviation.
    """
    points = np.concatenate(curves)
    steps, places = np.unique(points["step"], return_inverse=True)
    is_finite = np.isfinite(points["value"])
    values = points["value"][is_finite]

    def total(terms: Floats | None) -> Floats:
        return np.bincount(places[is_finite], terms, len(steps)).astype(float)

    counts = total(None)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        means = total(values) / counts
        squares = total((values - means[places[is_finite]]) ** 2)
        stds = np.where(counts > 1, np.sqrt(squares / (counts - 1)), np.nan)
    # When a slow run drops out, the mean time of the rest may be earlier than it was a step before.
    mean_times = np.maximum.accumulate(np.bincount(places, times) / np.bincount(places))
    kept = selection.keep(steps, mean_times, means)
    band = {
        "steps": steps[kept],
        "means": charts.as_numbers(means[kept]),
        "stds": stds[kept],
        "counts": counts[kept].astype(int),
    }
    if selection.detail:
        mean_curve: Any = np.empty(len(steps), POINT)
        mean_curve["step"] = steps
        mean_curve["value"] = means
        band |= {"times": mean_times[kept].round(3), "statistics": charts.statistics_of(Series(mean_curve, {}))}
    return band
