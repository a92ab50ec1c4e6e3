"""The mean silhouette (Rousseeuw, 1987): exact on few rows, and otherwise sampled by cluster."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.threads import in_parts
from hpcluster.kernels.kmeans import silhouette as kernels
from hpcluster.kernels.kmeans.silhouette import FOLDS
from hpcluster.metrics import Metric
from hpcluster.shard.pilot import WELL_FILLED, affordable_rows, without_offsets
from hpcluster.shard.shard import Shard
from hpcluster.shard.stratified import Drawn, draw_within
from hpcluster.source import Csr, Rows, densify

_EXACT_ROWS = 8000
_EXACT_EFFORT = 1 << 29  # rows² × values in a row
_REFERENCES = 3000  # rows that distances are measured to; a half of them are scored
_LEAST_REFERENCES = 32  # of a cluster, so that a small one is not missed
_COSTS_AT_ONCE = 1 << 16


def silhouette(
    shard: Shard, sizes: np.ndarray, weights: np.ndarray, metric: Metric, key: int
) -> tuple[float, float]:
    """Collective. The score of the blocks' labels, and its standard error.

    `sizes` and `weights` are the clusters'. A row of weight w counts as w rows.
    """
    n, source = shard.n_samples, shard.capacity.source
    quotas, scored = sizes, sizes
    count = affordable_rows(source, _REFERENCES)
    if n > count and (n > _EXACT_ROWS or n * n * source.values_per_row > _EXACT_EFFORT):
        shares = np.ceil(weights * (count / weights.sum())).astype(np.int64)
        quotas = np.maximum(shares, np.clip(8 * count // len(sizes), FOLDS, _LEAST_REFERENCES))
        scored = quotas // 2
    drawn = draw_within(shard, sizes, quotas, key)
    labels, row_weights = drawn.labels, drawn.weights
    counts = np.bincount(labels, minlength=len(sizes))
    turns = np.arange(len(labels)) - np.searchsorted(labels, labels)
    chosen = np.flatnonzero(turns < np.where(counts < sizes, scored, sizes)[labels])
    found = _scores(shard, drawn, turns, counts < sizes, chosen, metric)

    labels, row_weights = labels[chosen], row_weights[chosen]
    masses = np.bincount(labels, row_weights, len(sizes))
    within = row_weights / np.maximum(masses, 5e-324)[labels]
    shares = weights * (masses > 0) / weights[masses > 0].sum()
    score, *without_fold = (found * (within * shares[labels])[:, None]).sum(axis=0)
    # Two sources of error: which rows were scored, and which they were measured against.
    means = np.bincount(labels, within * found[:, 0], len(sizes))
    spreads = np.bincount(labels, np.square(within * (found[:, 0] - means[labels])), len(sizes))
    n_scored = np.bincount(labels, minlength=len(sizes))
    unseen = (1 - n_scored / np.maximum(sizes, 1)) * n_scored / np.maximum(n_scored - 1, 1)
    variance = (np.square(shares) * spreads * unseen).sum()
    variance += (FOLDS - 1) * np.var(without_fold) * (counts < sizes).any()
    return float(score), math.sqrt(variance)


def _scores(
    shard: Shard,
    drawn: Drawn,
    turns: np.ndarray,
    partial: np.ndarray,
    chosen: np.ndarray,
    metric: Metric,
) -> np.ndarray:
    """Collective. `kernels.silhouettes` of the chosen rows, shared among ranks and threads."""
    labels, group = drawn.labels, shard.group
    starts = np.cumsum([0, *(-(-np.bincount(labels, minlength=len(partial)) // FOLDS) * FOLDS)])
    places, n_places = starts[labels] + turns, -(-starts[-1] // 32) * 32
    order, weights = np.zeros(n_places, np.int64), np.zeros(n_places)
    order[places], weights[places] = np.arange(len(labels)), drawn.weights
    own = np.where(partial[labels], drawn.weights, np.minimum(drawn.weights, 1))
    costs_of = _costs_to(drawn.rows, order, metric)
    take_root = metric.cost_is_square
    mine, step = np.array_split(chosen, group.size)[group.rank], _COSTS_AT_ONCE // n_places + 8

    def score(part: tuple[int, int]) -> list[np.ndarray]:
        firsts = (shard.monitor or Monitor()).paced("silhouette", range(*part, step))
        batches = (mine[start : min(start + step, part[1])] for start in firsts)
        return [
            kernels.silhouettes(
                costs_of(rows), take_root, places[rows], labels[rows], own[rows], weights, starts,
                partial.astype(np.float64),
            )
            for rows in batches
        ]  # fmt: skip

    with group.together():
        parts = [
            it for part in in_parts(score, len(mine), n_places, shard.n_threads) for it in part
        ]
    return np.concatenate([part for parts in group.gather_all(parts) for part in parts])


def _costs_to(rows: Rows, order: np.ndarray, metric: Metric) -> Callable[[np.ndarray], np.ndarray]:
    """A function of row numbers that gives their costs to rows[order]."""
    if not isinstance(rows, Csr) or len(rows.data) >= WELL_FILLED * math.prod(rows.shape):
        wide = densify(rows).astype(np.float64)
        lanes = np.ascontiguousarray(wide[order].reshape(len(order) // 32, 32, -1).swapaxes(1, 2))
        return lambda numbers: kernels.costs_to(wide[numbers], lanes, metric.code)
    from scipy import sparse

    rows = without_offsets(rows)[0]
    used, columns = np.unique(rows.indices, return_inverse=True)
    entries = rows.data.astype(np.float64), columns, rows.indptr
    matrix = sparse.csr_array(entries, (rows.shape[0], len(used) + 1))
    terms, squares = matrix[order].T.tocsr(), matrix.power(2) @ np.ones(len(used) + 1)

    def costs(numbers: np.ndarray) -> np.ndarray:
        products = (matrix[numbers] @ terms).toarray()
        return np.maximum(squares[numbers, None] + squares[order] - 2 * products, 0)

    return costs
