"""Passes that label rows with fixed centres, and measure what that costs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.exact import NO_LABELS, Bins
from hpcluster.kernels.base import distance
from hpcluster.kmeans.search import sparse
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import METRICS, Metric
from hpcluster.shard.shard import Block, Shard
from hpcluster.source import Csr, Rows


def own_costs(rows: Rows, labels: np.ndarray, centers: np.ndarray, metric: Metric) -> np.ndarray:
    """Each row's cost at its own centre; with `NO_LABELS`, at the first centre."""
    if isinstance(rows, Csr):
        return sparse.own_costs(rows, labels, centers)
    return distance.own_costs(rows, labels, centers, metric.code)


def all_costs(rows: Rows, centers: np.ndarray, metric: Metric) -> np.ndarray:
    if isinstance(rows, Csr):
        return sparse.all_costs(rows, centers)
    return distance.all_costs(rows, centers, metric.code)


def all_distances(rows: Rows, centers: np.ndarray, metric: Metric) -> np.ndarray:
    """(n, k) distances, as users know them."""
    return metric.distances(all_costs(rows, centers, metric))


def total_cost(shard: Shard, centers: np.ndarray, metric: Metric, labelled: bool = True) -> float:
    """Collective. The weighted cost of all rows at their own centres, or at the first centre."""

    def add(block: Block, bins: np.ndarray) -> None:
        labels = block.labels if labelled else NO_LABELS
        Bins.add(bins, own_costs(block.rows, labels, centers, metric), block.weights)

    return float(Bins.to_floats(shard.sum(Bins.zeros, add))[0])


def assign_rows(shard: Shard, centers: np.ndarray, metric: str = "euclidean") -> None:
    """Collective. Set every `block.labels` to the nearest centre."""
    with make_search(shard, METRICS[metric], centers, shard.options.search) as search:
        search.aim(centers)
        shard.map(lambda block: search.relabel(block, block.labels))


def label_rows(
    shard: Shard, centers: np.ndarray, metric: str = "euclidean", keep_distances: bool = False
) -> tuple[np.ndarray, float]:
    """Collective. `assign_rows`, and in the same pass the replicated sizes and inertia.

    With `keep_distances`, each row's distance is left in `block.state("score", np.float64)`.
    """
    measure = METRICS[metric]

    def label(block: Block) -> np.ndarray:
        search.relabel(block, block.labels)
        costs = own_costs(block.rows, block.labels, centers, measure)
        if keep_distances:
            block.state("score", np.float64)[:] = measure.distances(costs)
        return costs

    with make_search(shard, measure, centers, shard.options.search) as search:
        search.aim(centers)
        return label_and_tally(shard, len(centers), measure, label)


def label_and_tally(
    shard: Shard, k: int, metric: Metric, label: Callable[[Block], np.ndarray]
) -> tuple[np.ndarray, float]:
    """Collective. The replicated sizes and inertia, in the one pass that labels the rows.

    `label` sets a block's labels and returns its rows' costs, which are 0 where a label is -1.
    """
    empty = Bins.zeros()

    def visit(block: Block, totals: np.ndarray) -> None:
        Bins.add(totals[k:].reshape(empty.shape), label(block), block.weights)
        totals[:k] += np.bincount(block.labels + 1, minlength=k + 1)[1:]

    totals = shard.sum(lambda: np.zeros(k + empty.size, np.int64), visit)
    cost = float(Bins.to_floats(totals[k:].reshape(empty.shape))[0])
    return totals[:k], cost * metric.inertia_per_cost
