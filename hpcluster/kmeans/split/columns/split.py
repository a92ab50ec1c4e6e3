"""Lloyd's passes when each rank holds a slice of the columns of the rows, centres and sums."""

from __future__ import annotations

import numpy as np

from hpcluster.exact import Bins
from hpcluster.kmeans.split.columns.means import SliceMeans
from hpcluster.kmeans.split.columns.search import SliceSearch
from hpcluster.kmeans.split.columns.slices import Slice
from hpcluster.kmeans.split.rows import RowSplit
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import costliest


class ColumnSplit(RowSplit):
    """For dense Euclidean rows. Its own centres are all of them, cut to its columns."""

    description = "split columns: each rank holds a slice of the columns"
    holds_all_centers = False
    means: SliceMeans

    def _open(self, centers: np.ndarray) -> None:
        self._part = Slice(self.shard)
        self._finder = SliceSearch(self._part, self.own(centers))
        with self.shard.group.together():
            self._labels = np.full(self.shard.n_samples, -1, np.int32)  # of all ranks' rows
            self.means = SliceMeans(self._part, self.metric, len(centers))
        self._resources.callback(self._release)

    def own(self, whole: np.ndarray) -> np.ndarray:
        return self._part.own(whole)

    def whole_centers(self, own: np.ndarray) -> np.ndarray:
        return self._part.whole(own)

    def center(self, own: np.ndarray, number: int) -> np.ndarray:
        return self._part.whole(own[number : number + 1])

    def squared_moves(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        every = np.arange(len(new))
        return self._part.costs(new, every, old, every)

    def squares_from(self, point: np.ndarray, own: np.ndarray) -> np.ndarray:
        every = np.arange(len(own))
        return self._part.costs(own, every, self.own(point), np.zeros_like(every))

    def assign(self, centers: np.ndarray) -> int:
        def relabel(block: Block) -> None:
            new = self._labels[_rows_of(block)]
            moved = np.flatnonzero(new != block.labels).astype(np.int32)
            previous, block.labels[:] = block.labels[moved], new
            self.means.move(block, block.labels, (moved, previous))

        previous, self._labels = self._labels, self._finder.nearest(centers)
        with self.shard.group.together():
            self.means.follow(previous, self._labels)
        self.shard.map(relabel)
        return self.means.reduce()

    def costliest(self, count: int, centers: np.ndarray, floors: np.ndarray) -> np.ndarray:
        costs = self._own_costs(centers)
        costs[costs <= floors[self._labels]] = 0
        numbers = costliest(self.shard, count, lambda block: costs[_rows_of(block)])
        return self._part.whole(self._part.rows[numbers].astype(np.float64))

    def place(self, centers: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return super().place(centers, numbers, self.own(rows))

    def finish(self, centers: np.ndarray) -> float:
        bins = Bins.zeros()
        Bins.add(bins, self._own_costs(centers), self._part.weights)
        return float(Bins.to_floats(bins)[0])

    def _own_costs(self, centers: np.ndarray) -> np.ndarray:
        """Of all rows. They go a cluster at a time, so that its centre stays in the cache."""
        order, costs = np.argsort(self._labels, kind="stable"), np.empty(len(self._labels))
        costs[order] = self._part.costs(self._part.rows, order, centers, self._labels[order])
        return costs

    def _release(self) -> None:
        del self._part.rows, self._finder


def _rows_of(block: Block) -> slice:
    return slice(block.first, block.first + block.n_rows)
