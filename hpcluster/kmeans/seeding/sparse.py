"""The default start for wide sparse rows: a hard search on a sample, which stays sparse."""

from __future__ import annotations

import numpy as np

from hpcluster.core.aligned import aligned_zeros
from hpcluster.core.monitor import Monitor
from hpcluster.kernels.sparse import moves as sparse_moves
from hpcluster.kernels.sparse.moves import SLOTS, Clusters, Points
from hpcluster.kmeans.memory import sparse_sample_rows
from hpcluster.kmeans.nearest import Costs
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import thinning
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr, Rows, stack_rows

_MOST_SWEEPS = 25
_LEAST_PROGRESS = 1e-3  # in a sweep or a breath, of what the clusters gain over a single one
_LEAST_EFFORT = 3e8  # entries × vectors of clusters, however few the rows are
_PASSES = 8  # or as much as this many full passes
_PATIENCE = 8
_BULK = 0.95  # of the weight; its largest value is the unit
_FAR, _ROOTS = 1e4, 6  # beyond so many units, a stray counts by the 64th root of its size


def searched_centers(
    shard: Shard, k: int, key: int, spherical: bool, monitor: Monitor
) -> np.ndarray:
    """Collective. Up to k replicated centres."""
    n_entries = shard.group.total(sum(shard.map(lambda block: len(block.rows.data))))
    rows, weights = _sample(shard, sparse_sample_rows(k, max(n_entries, 1) / shard.n_samples), key)
    labels = shard.group.on_root(
        lambda: _Search(rows, weights, key, spherical, monitor).run(k, n_entries)
    )
    _, labels = np.unique(labels, return_inverse=True)
    owners, d = rows.row_of_entries(), shard.n_features
    shares = weights / np.bincount(labels, weights)[labels]
    places, size = labels[owners] * d + rows.indices, (labels.max() + 1) * d
    return np.bincount(places, rows.data * shares[owners], size).astype(float).reshape(-1, d)


def _sample(shard: Shard, count: int, key: int) -> tuple[Csr, np.ndarray]:
    """Collective. About `count` weighted rows: half drawn by weight, half by squared length."""
    lengths, thins = Costs(np.zeros((1, shard.n_features))), shard.survey.n_weighted > count
    choose = thinning(shard, count if thins else None, key, lambda block: lengths.own(block.rows))

    def keep(block: Block) -> tuple[int, Rows, np.ndarray]:
        kept, weights = choose(block)
        return block.first, block.take(kept), weights

    parts = [part for parts in shard.group.gather_all(shard.map(keep)) for part in parts]
    _, rows, weights = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
    return stack_rows(rows), np.concatenate(weights)


class _Search:
    """Hartigan's moves, and breaths that add a few clusters and then merge as many."""

    def __init__(
        self, rows: Csr, weights: np.ndarray, key: int, spherical: bool, monitor: Monitor
    ) -> None:
        self._monitor = monitor
        self._random = np.random.default_rng(key)
        self._order = self._random.permutation(len(weights))  # files are often sorted by topic
        rows, weights = rows.take(self._order), weights[self._order] / weights.max()
        used = np.bincount(rows.indices, minlength=rows.shape[1]) > 0
        data = _narrowed(rows, weights)
        columns = (np.cumsum(used, dtype=np.int32) - 1)[rows.indices]
        rows = Csr(data, columns, rows.indptr, (len(weights), int(used.sum())))
        squares = np.bincount(rows.row_of_entries(), np.square(data, dtype=float), len(weights))
        self._points = Points(rows, weights, squares.astype(float), spherical)
        self._costs = np.zeros(len(weights))
        self._effort = 0.0
        self._single = _worth(self._tally(np.zeros(len(weights), np.int32)))

    def run(self, k: int, n_entries: int) -> np.ndarray:
        """The sample's labels. The whole input has `n_entries`."""
        best = self._settle(np.zeros(len(self._costs), np.int32), 1)
        while (count := best.labels.max() + 1) < k:
            best = self._settle(self._with_more(best, min(count, k - count)), 2)
            self._monitor.listener.advance("seeding", count, k)
            if best.labels.max() < count:
                break
        best = self._settle(best.labels)
        budget = self._effort + max(_LEAST_EFFORT, _PASSES * n_entries * (k / SLOTS + 1))
        breath, patience, costs = k // 4 + 3, _PATIENCE, self._costs.copy()
        while k > 1 and patience and self._effort < budget:
            self._monitor.listener.advance("seeding", self._effort, budget)
            self._costs[:] = costs
            grown = self._settle(self._with_more(best, breath), 6)
            trial = self._settle(self._merged(grown, k))
            if _worth(trial) - _worth(best) <= self._least_progress(best):
                breath, patience = max(2, breath * 3 // 4), patience - 1
            if _worth(trial) > _worth(best):
                best, costs = trial, self._costs.copy()
        return best.labels[np.argsort(self._order)]

    def _least_progress(self, clusters: Clusters) -> float:
        """A stray's own cluster gains more than all others, so what is left to gain counts too."""
        return _LEAST_PROGRESS * min(_worth(clusters) - self._single, self._costs.sum())

    def _tally(self, labels: np.ndarray) -> Clusters:
        width = (labels.max() // SLOTS + 1) * SLOTS
        sums = aligned_zeros((self._points.rows.shape[1], width), np.float32)
        squares, weights, worths = np.zeros((3, width))
        clusters = Clusters(labels, sums, squares, weights, np.zeros(width, np.int64), worths)
        sparse_moves.tally(self._points, clusters)
        return clusters

    def _settle(self, labels: np.ndarray, most_sweeps: int = _MOST_SWEEPS) -> Clusters:
        clusters = self._tally(labels)
        rows = self._points.rows
        for _ in range(most_sweeps):
            self._monitor.journal.check()
            self._effort += (len(rows.data) + 8 * rows.shape[0]) * (
                len(clusters.counts) / SLOTS + 1
            )
            gained = sparse_moves.sweep(self._points, clusters, self._costs)
            if gained <= self._least_progress(clusters):
                break
        return clusters

    def _with_more(self, clusters: Clusters, count: int) -> np.ndarray:
        """Labels that give up to `count` points, drawn by their cost, a cluster each."""
        labels, counts = clusters.labels.copy(), clusters.counts.copy()
        slot = labels.max()
        with np.errstate(divide="ignore"):
            times = self._random.exponential(size=len(labels)) / self._costs
        for point in np.argsort(times, kind="stable")[:count]:
            if counts[labels[point]] > 1 and self._costs[point]:
                counts[labels[point]] -= 1
                labels[point] = slot = slot + 1
        return labels

    def _merged(self, clusters: Clusters, k: int) -> np.ndarray:
        """Labels for k clusters, joining the pair that loses least again and again."""
        count = clusters.labels.max() + 1
        products = sparse_moves.products_of_sums(self._points, clusters)[:count, :count]
        squares, weights = clusters.squares[:count].copy(), clusters.weights[:count].copy()
        worths, into = clusters.worths[:count].copy(), np.arange(count)

        def joined(which: slice) -> np.ndarray:
            square = np.maximum(squares[which, None] + squares + 2 * products[which], 0)
            spherical = self._points.spherical
            weight = np.maximum(weights[which, None] + weights, 1e-200)
            return np.sqrt(square) if spherical else square / weight

        losses = worths[:, None] + worths - joined(slice(None))
        np.fill_diagonal(losses, np.inf)
        for _ in self._monitor.paced("merging clusters", range(count - k)):
            kept, gone = np.unravel_index(np.argmin(losses), losses.shape)
            one = slice(kept, kept + 1)
            worths[kept], worths[gone] = joined(one)[0, gone], np.inf
            squares[kept] += squares[gone] + 2 * products[kept, gone]
            weights[kept] += weights[gone]
            products[kept] = products[:, kept] = products[kept] + products[gone]
            losses[kept] = losses[:, kept] = worths[kept] + worths - joined(one)[0]
            losses[gone] = losses[:, gone] = losses[kept, kept] = np.inf
            into[into == gone] = kept
        return np.unique(into, return_inverse=True)[1].astype(np.int32)[clusters.labels]


def _narrowed(rows: Csr, weights: np.ndarray) -> np.ndarray:
    """The values in float32, with strays drawn in so that they round no others away."""
    sizes, filled = np.abs(rows.data, dtype=float), np.diff(rows.indptr) > 0
    if not sizes.any():
        return sizes.astype(np.float32)
    largest = np.maximum.reduceat(sizes, rows.indptr[:-1][filled])
    unit = np.quantile(largest, _BULK, method="inverted_cdf", weights=weights[filled])
    sizes /= unit or largest.max()
    excess = sizes[far := sizes > _FAR] / _FAR
    for _ in range(_ROOTS):
        excess = np.sqrt(excess)
    sizes[far] = _FAR * excess
    return np.copysign(sizes, rows.data).astype(np.float32)


def _worth(clusters: Clusters) -> float:
    return float(clusters.worths[clusters.counts > 0].sum())
