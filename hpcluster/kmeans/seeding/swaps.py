"""Swaps that make a start serve a metric other than Euclid's (Kaufman and Rousseeuw's PAM).

A Euclidean search gives a centre to each far stray, since it counts their distances squared.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.kmeans.nearest import Costs
from hpcluster.metrics import Metric

_TRIALS = 8  # points that are drawn together, of which the best is swapped in
_PATIENCE = 12  # draws in a row that may fail
_LEAST_GAIN = 1e-4  # of the cost
_TABLE_VALUES = 1 << 18


def swapped_centers(
    points: np.ndarray,
    weights: np.ndarray,
    centers: np.ndarray,
    metric: Metric,
    key: int,
    pause: Callable[[], None],
) -> np.ndarray:
    """Replace centres by weighted points for as long as that lowers the points' cost."""
    if not 1 < len(centers) < len(points):
        return centers
    # Trials are points, so they are weighed against points. A centre between two clusters would
    # hide half of what giving each its own gains.
    start, random, n_failures = centers.copy(), np.random.default_rng(key), 0
    centers = points[_two_nearest(centers, points, metric, pause)[0][0]]
    owners, costs = _two_nearest(points, centers, metric, pause)
    while n_failures < _PATIENCE and (running := np.cumsum(weights * costs[0]))[-1] > 0:
        pause()
        trials = np.searchsorted(running, random.random(_TRIALS) * running[-1])
        offers, best = Costs(points[trials], metric).all(points).T, (0.0, 0, 0)
        for trial, offered in enumerate(offers):
            # What each centre's points lose if it goes, given that the trial comes.
            extra = np.clip(offered, costs[0], costs[1]) - costs[0]
            losses = np.bincount(owners[0], weights * extra, len(centers))
            gain = (weights * np.maximum(costs[0] - offered, 0)).sum() - losses.min()
            best = max(best, (gain, trial, int(losses.argmin())))
        gain, trial, gone = best
        if gain <= _LEAST_GAIN * running[-1]:
            n_failures += 1
            continue
        centers[gone] = start[gone] = points[trials[trial]]
        n_failures = 0
        stale = (owners == gone).any(axis=0) | (offers[trial] < costs[1])
        owners[:, stale], costs[:, stale] = _two_nearest(points[stale], centers, metric, pause)
    return start


def _two_nearest(
    points: np.ndarray, centers: np.ndarray, metric: Metric, pause: Callable[[], None]
) -> tuple[np.ndarray, np.ndarray]:
    """(2, n): each point's nearest and second nearest centre, and its costs at them."""
    owners, costs = np.empty((2, len(points)), np.int64), np.empty((2, len(points)))
    step = max(1, _TABLE_VALUES // len(centers))
    for start in range(0, len(points), step):
        pause()
        some = slice(start, start + step)
        table = Costs(centers, metric).all(points[some])
        lines = np.arange(len(table))
        for rank in range(2):
            owners[rank, some] = table.argmin(axis=1)
            costs[rank, some] = table[lines, owners[rank, some]]
            table[lines, owners[rank, some]] = np.inf
    return owners, costs
