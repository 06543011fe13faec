from itertools import pairwise

import numpy as np
from numpy.typing import NDArray


def thin(values: NDArray[np.float64], max_points: int) -> NDArray[np.int64]:
    """The indexes of at most `max_points` values, which keep every spike, dip and non-finite stretch visible."""
    count = len(values)
    if count <= max_points:
        return np.arange(count)
    finite = np.isfinite(values)
    per_bucket = 2 if finite.all() or max_points < 3 else 3
    kept = [0, count - 1] if max_points >= per_bucket + 2 else []
    lows, highs = np.where(finite, values, np.inf), np.where(finite, values, -np.inf)
    edges = np.linspace(0, count, (max_points - len(kept)) // per_bucket + 1).astype(int)
    for start, end in pairwise(edges):
        kept += [start + lows[start:end].argmin(), start + highs[start:end].argmax()]
        if per_bucket == 3 and not finite[start:end].all():
            kept.append(start + finite[start:end].argmin())
    return np.unique(kept)
