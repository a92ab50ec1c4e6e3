"""The search for good centres on a small weighted summary of the rows."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.kmeans import breathing
from hpcluster.kernels.search.panel import choose_frame

# The search may measure as many distances as this many passes over the rows would,
_PASSES = 3
# or, on small input, this many differences of coordinates for each point and centre, and in all.
_WORK_PER_PAIR, _MOST_WORK = 4000, 2e9
_LONGEST_WORK = 4e10  # a second or two, in which no signal is heard


def best_centers(
    points: np.ndarray, weights: np.ndarray, k: int, key: int, n_samples: int
) -> np.ndarray:
    """Up to k centres for `points`, which stand for `n_samples` rows. With none, it is quick."""
    n, d = points.shape
    if n <= k:
        return points
    if not (varies := (points != points[0]).any(axis=0)).all() and varies.any():
        centers = np.tile(points[0], (k, 1))  # a constant column keeps its value, to the last bit
        centers[:, varies] = best_centers(
            np.ascontiguousarray(points[:, varies]), weights, k, key, n_samples
        )
        return centers
    origin = np.empty(d)
    typical = choose_frame(points, origin) or np.abs(points - origin).max() or 1.0
    narrow = breathing.narrowed(points, origin, float(typical))
    budget = max(_PASSES * n_samples * k, min(_WORK_PER_PAIR * n * (k + 8), _MOST_WORK) / (d + 14))
    budget = float(min(budget, _LONGEST_WORK / (d + 14)) if n_samples else 0)
    labels = breathing.search_summary(narrow, weights / weights.max(), k, key, budget)
    return breathing.weighted_means(points, weights, labels, k)
