"""The definition of a label: the least cost in float64, ties to the lowest index.

A cost is what a row adds to the inertia: the squared distance, or Manhattan's plain one.
"""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.cost_codes import EUCLIDEAN, MANHATTAN, MSD
from hpcluster.kernels.base.fetch import AHEAD
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.base.sums import add_to_bins

STRANDS = 8  # part of the definition, so not the processor's width; NumPy sums the same way


@inline
def _moments(
    rows: np.ndarray, row: int, centers: np.ndarray, center: int, ahead: int
) -> tuple[float, float, float]:
    """Σδ², Σ|δ| and Σδ. The compiler drops those that a caller does not use."""
    d = rows.shape[1]
    whole = d - d % STRANDS
    squares = magnitudes = signed = 0.0
    if whole:
        first = second = third = simd.splat(0.0, STRANDS)
        for column in range(0, whole, STRANDS):
            if ahead:
                simd.prefetch(rows, row * d + column + ahead)
            values = simd.convert(simd.load(rows, row * d + column, STRANDS), np.float64)
            deltas = values - simd.load(centers, center * d + column, STRANDS)
            first += deltas * deltas
            second += simd.absolute(deltas)
            third += deltas
        squares, magnitudes = simd.total_by_pairs(first), simd.total_by_pairs(second)
        signed = simd.total_by_pairs(third)
    for column in range(whole, d):
        delta = np.float64(get(rows, row * d + column)) - get(centers, center * d + column)
        squares += delta * delta
        magnitudes += abs(delta)
        signed += delta
    return squares, magnitudes, signed


@inline
def cost(
    rows: np.ndarray, row: int, centers: np.ndarray, center: int, metric: int, ahead: int = 0
) -> float:
    if metric == EUCLIDEAN:
        return _moments(rows, row, centers, center, ahead)[0]
    squares, magnitudes, signed = _moments(rows, row, centers, center, ahead)
    if metric == MANHATTAN or magnitudes == 0:
        return magnitudes
    stretch = 2 - abs(signed) / magnitudes
    return stretch * stretch * squares if metric == MSD else np.nan


@kernel
def own_costs(rows: np.ndarray, labels: np.ndarray, centers: np.ndarray, metric: int) -> np.ndarray:
    """Each row's cost at its label's centre, or at centre 0 if `labels` is empty."""
    costs = np.empty(len(rows))
    for row in range(len(rows)):
        put(
            costs,
            row,
            cost(rows, row, centers, get(labels, row) if len(labels) else 0, metric, AHEAD),
        )
    return costs


@kernel
def all_costs(rows: np.ndarray, centers: np.ndarray, metric: int) -> np.ndarray:
    costs = np.empty((len(rows), len(centers)))
    for row in range(len(rows)):
        for center in range(len(centers)):
            costs[row, center] = cost(rows, row, centers, center, metric)
    return costs


@kernel
def add_gains(
    bins: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    trials: np.ndarray,
    reach: np.ndarray,
    metric: int,
) -> None:
    """Add to bins[t] what the rows would save if trials[t] were a centre too.

    A row whose cost is under reach[label, t] is known to save nothing.
    """
    for row in range(len(rows)):
        own = get(costs, row)
        for trial in range(len(trials)):
            if own > get(reach, get(labels, row) * len(trials) + trial):
                gain = max(own - cost(rows, row, trials, trial, metric), 0.0)
                add_to_bins(bins, trial, gain * (get(weights, row) if len(weights) else 1.0))


@kernel
def keep_nearer(
    costs: np.ndarray, owners: np.ndarray, new_costs: np.ndarray, labels: np.ndarray, first: int
) -> None:
    """Give each row that costs less at its new centre to owner first + label."""
    for row in range(len(costs)):
        owner = first + (get(labels, row) if len(labels) else 0)
        put(owners, row, owner if get(new_costs, row) < get(costs, row) else get(owners, row))
        put(costs, row, min(get(new_costs, row), get(costs, row)))
