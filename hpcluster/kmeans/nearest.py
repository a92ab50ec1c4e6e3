"""Passes that label rows with fixed centres, and measure what that costs."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from hpcluster.exact import NO_LABELS, Bins
from hpcluster.kernels.base import distance
from hpcluster.kernels.sparse import search as sparse
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import EUCLIDEAN, Metric
from hpcluster.shard.block import SCORES, Block
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr, Rows


class Costs:
    """The costs of dense or sparse rows at some centres, which must not change while it is used."""

    def __init__(self, centers: np.ndarray, metric: Metric = EUCLIDEAN) -> None:
        self.centers, self.metric = centers, metric

    def own(self, rows: Rows, labels: np.ndarray = NO_LABELS) -> np.ndarray:
        """Each row's cost at its own centre, or without labels at the first centre."""
        if not isinstance(rows, Csr):
            return distance.own_costs(rows, labels, self.centers, self.metric.code)
        # A cluster at a time, so that its centre stays in cache.
        order = np.argsort(labels) if len(labels) else np.arange(rows.shape[0])
        return sparse.own_costs(rows, order, labels, self.centers, self._squared_lengths)

    def all(self, rows: Rows) -> np.ndarray:
        """(n, k): each row's cost at each centre."""
        if not isinstance(rows, Csr):
            return distance.all_costs(rows, self.centers, self.metric.code)
        costs, order = np.empty((rows.shape[0], len(self.centers))), np.arange(rows.shape[0])
        for center in range(len(self.centers)):
            labels = np.full(len(order), center, np.int32)
            costs[:, center] = sparse.own_costs(
                rows, order, labels, self.centers, self._squared_lengths
            )
        return costs

    def total(self, shard: Shard, labelled: bool = True) -> float:
        """Collective. The weighted cost of all rows at their own centres, or at the first."""

        def add(block: Block, bins: np.ndarray) -> None:
            Bins.add(
                bins, self.own(block.rows, block.labels if labelled else NO_LABELS), block.weights
            )

        return float(Bins.to_floats(shard.sum(Bins.zeros, add))[0])

    @cached_property
    def _squared_lengths(self) -> np.ndarray:
        assert self.metric.takes_sparse_rows
        return sparse.squared_lengths(self.centers)


def nearest_labeler(
    shard: Shard, centers: np.ndarray, metric: Metric, search_name: str = "auto"
) -> Callable[[Block], None]:
    """What sets a block's labels to the nearest centres. It keeps nothing in the blocks."""
    search = make_search(shard, metric, centers, search_name)
    search.aim(centers)

    def label(block: Block) -> None:
        search.relabel(block, block.labels)
        search.forget(block)

    return label


def label_and_tally(
    shard: Shard,
    centers: np.ndarray,
    metric: Metric,
    label: Callable[[Block], np.ndarray | None],
    keep_scores: bool = False,
) -> tuple[np.ndarray, float]:
    """Collective. The replicated sizes and inertia, in the one pass that labels the rows.

    `label` sets a block's labels, and may return its rows' scores; if it does not, a score is the
    distance to the row's centre. A row labelled -1 costs nothing.
    """
    k, empty, costs_at = len(centers), Bins.zeros(), Costs(centers, metric)

    def visit(block: Block, totals: np.ndarray) -> None:
        scores, labels = label(block), block.labels
        counts = np.bincount(labels + 1, minlength=k + 1)
        costs = costs_at.own(block.rows, np.maximum(labels, 0) if counts[0] else labels)
        if keep_scores:
            block.state(SCORES)[:] = metric.distances(costs) if scores is None else scores
        if counts[0]:
            costs[labels < 0] = 0
        Bins.add(totals[k:].reshape(empty.shape), costs, block.weights)
        totals[:k] += counts[1:]

    totals = shard.sum(lambda: np.zeros(k + empty.size, np.int64), visit)
    cost = float(Bins.to_floats(totals[k:].reshape(empty.shape))[0])
    return totals[:k], cost * metric.inertia_per_cost
