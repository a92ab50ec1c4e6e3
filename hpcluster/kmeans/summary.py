"""The search for good centres on a small weighted summary of the rows."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels import breathing
from hpcluster.kernels.panel import choose_frame

# The search may measure as many distances as this many full passes over the rows would.
_PASSES = 3
_LEAST_DISTANCES = 120  # for each point and centre, however few the rows are


def best_centers(
    points: np.ndarray, weights: np.ndarray, k: int, key: int, n_samples: int
) -> np.ndarray:
    """Up to k centres for `points`, which stand for `n_samples` rows. With none, it is quick."""
    if len(points) <= k:
        return points
    origin = np.empty(points.shape[1])
    typical = choose_frame(points, origin) or np.abs(points - origin).max() or 1.0
    narrow = np.empty(points.shape, np.float32)
    for at in range(0, len(points), 1024):  # whole float64 copies would triple the memory
        narrow[at : at + 1024] = np.clip((points[at : at + 1024] - origin) / typical, -1e15, 1e15)
    pairs = len(points) * (k + 8)
    budget = (
        max(_PASSES * n_samples * k, min(_LEAST_DISTANCES * pairs * 4, 3e9 / (points.shape[1] + 8)))
        if n_samples
        else 0
    )
    labels = breathing.search_summary(narrow, weights / weights.max(), k, key, float(budget), 5)
    return breathing.weighted_means(points, weights, labels, k)
