"""Silhouettes of some rows against reference rows, which are dealt into FOLDS lanes."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import kernel
from hpcluster.kernels.base.cost_codes import EUCLIDEAN, MANHATTAN, MSD
from hpcluster.kernels.base.simd import get

FOLDS = 8


@kernel
def costs_to(rows: np.ndarray, references: np.ndarray, metric: int) -> np.ndarray:
    """The costs from (n, d) rows to (m / 32, d, 32) references, as (n, m)."""
    assert metric in (EUCLIDEAN, MANHATTAN, MSD)
    n_groups, d, _ = references.shape
    costs = np.empty((len(rows), n_groups * 32))
    for group in range(n_groups):
        for row in range(len(rows)):
            squares = magnitudes = signed = simd.splat(0.0, 32)
            if metric == EUCLIDEAN:
                for column in range(d):
                    deltas = simd.load(references, (group * d + column) * 32, 32)
                    deltas -= get(rows, row * d + column)
                    squares += deltas * deltas
            else:
                for column in range(d):
                    deltas = simd.load(references, (group * d + column) * 32, 32)
                    deltas -= get(rows, row * d + column)
                    squares, signed = squares + deltas * deltas, signed + deltas
                    magnitudes += simd.absolute(deltas)
                stretch = 2 - simd.absolute(signed) / simd.maximum(magnitudes, 5e-324)
                squares = magnitudes if metric == MANHATTAN else stretch * stretch * squares
            simd.store(costs, (row * n_groups + group) * 32, squares)
    return costs


@kernel
def silhouettes(
    costs: np.ndarray,
    take_root: bool,
    places: np.ndarray,
    labels: np.ndarray,
    own_weights: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    droppable: np.ndarray,
) -> np.ndarray:
    """(n, 1 + FOLDS): each row's silhouette, and what it would be without each fold.

    Cluster c's references are starts[c] to starts[c + 1], padded with zero weights. Row r is
    reference places[r], of which own_weights[r] is the row itself. A cluster whose `droppable`
    is 0 has all its rows here, so it keeps every fold.
    """
    found, k, own = np.empty((len(costs), 1 + FOLDS)), len(starts) - 1, np.zeros(FOLDS)
    for row in range(len(costs)):
        inner, outer = 0.0, np.inf
        inners, outers = simd.splat(0.0, FOLDS), simd.splat(np.inf, FOLDS)
        alone = False
        for label in range(k):
            sums = masses = simd.splat(0.0, FOLDS)
            for at in range(get(starts, label), get(starts, label + 1), FOLDS):
                distances = simd.load(costs, row * costs.shape[1] + at, FOLDS)
                distances = simd.sqrt(distances) if take_root else distances
                sums += distances * simd.load(weights, at, FOLDS)
                masses += simd.load(weights, at, FOLDS)
            if label == labels[row]:
                own[places[row] % FOLDS] = own_weights[row]
                masses -= simd.load(own, 0, FOLDS)
                own[places[row] % FOLDS] = 0
            total, mass, drop = simd.total(sums), simd.total(masses), get(droppable, label)
            means = (total - sums * drop) / simd.maximum(mass - masses * drop, 5e-324)
            if label == labels[row]:
                inner, inners, alone = total / mass, means, mass == 0
            elif mass:
                outer, outers = min(outer, total / mass), simd.minimum(outers, means)
        if alone or outer == np.inf or not max(inner, outer):
            for at in range(1 + FOLDS):
                found[row, at] = 0
        else:
            found[row, 0] = (outer - inner) / max(inner, outer)
            largest = simd.maximum(simd.maximum(inners, outers), 5e-324)
            simd.store(found, row * (1 + FOLDS) + 1, (outers - inners) / largest)
    return found
