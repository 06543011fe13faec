"""Welch's interval for the difference between the means of two small samples, such as the seeds of two variants."""

from collections.abc import Sequence
from math import exp, lgamma, pi, sqrt, tan

import numpy as np

SLICES = 20_000


def welch_interval(sample: Sequence[float], baseline: Sequence[float]) -> tuple[float, float] | None:
    """Returns the 95% interval of the mean of `sample` less that of `baseline`. Each needs two values or more.

    It does not assume that the two vary alike. If neither varies at all, there is no interval to give.
    """
    sides = [np.asarray(side, float) for side in (sample, baseline)]
    if not any(np.ptp(side) for side in sides):
        return None
    errors = np.array([side.std(ddof=1) / sqrt(len(side)) for side in sides])
    error = float(np.hypot(*errors))
    # The Welch-Satterthwaite degrees of freedom, from each side's share of the variance.
    freedom = 1 / sum((own / error) ** 4 / (len(side) - 1) for own, side in zip(errors, sides, strict=True))
    difference = float(sides[0].mean() - sides[1].mean())
    reach = t_quantile(0.975, freedom) * error
    return difference - reach, difference + reach


def t_quantile(probability: float, freedom: float) -> float:
    """Returns a quantile above the median of Student's t, with at least one degree of freedom.

    With t = sqrt(freedom) * tan(angle), the density is a power of cos(angle), which is bounded and easy to add up.
    """
    edges, width = np.linspace(0, pi / 2, SLICES + 1, retstep=True)
    scale = exp(lgamma((freedom + 1) / 2) - lgamma(freedom / 2)) / sqrt(pi)
    masses = scale * np.cos(edges[:-1] + width / 2) ** (freedom - 1) * width
    angle = np.interp(probability - 0.5, np.concatenate([[0], masses.cumsum()]), edges)
    return sqrt(freedom) * tan(angle)
