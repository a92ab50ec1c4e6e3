"""Means of sparse rows. Ranks exchange only the sums that a moved row has touched."""

from __future__ import annotations

import itertools
import threading

import numpy as np

from hpcluster.core.threads import in_parts
from hpcluster.kernels.sparse import sums as sparse_sums
from hpcluster.kmeans.search.full import Moves
from hpcluster.kmeans.update.means import Means
from hpcluster.metrics import Metric
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

_MOST_PACKED = 1 << 21  # sums in one message


class SparseMeans(Means):
    """The sums are too large for each thread to have its own, so threads take turns at stripes."""

    def __init__(self, shard: Shard, metric: Metric, k: int) -> None:
        super().__init__(shard, metric, k, sums_rows=False)
        d, alone = shard.n_features, shard.group.size == 1
        self._limbs = np.zeros((k, d, len(self._row_format.units)), np.int64)
        self._unsent = self._limbs if alone else np.zeros(self._limbs.shape, np.int64)
        self._marks = np.zeros((k, 0 if alone else -(-d // 64)), np.int64)
        count = min(k, 4 * shard.n_threads - 3)
        edges = [k * stripe // count for stripe in range(count + 1)]
        self._stripes = [(threading.Lock(), stripe) for stripe in itertools.pairwise(edges)]

    def _move_rows(self, own: np.ndarray, block: Block, labels: np.ndarray, moves: Moves) -> None:
        listed, starts = sparse_sums.sort_moves(labels, *moves, len(self.sizes))
        waiting = list(self._stripes)
        while waiting:
            lock, stripe = waiting.pop(
                min(range(len(waiting)), key=lambda at: waiting[at][0].locked())
            )
            with lock:
                sparse_sums.move_rows(
                    self._unsent, self._marks, block.rows, block.weights, listed, starts, stripe,
                    self._row_format.magic,
                )  # fmt: skip

    def _reduce_rows(self, touched: np.ndarray) -> None:
        group, (_, d, n_limbs) = self._shard.group, self._limbs.shape
        if group.size == 1:
            return
        marks = group.union(self._marks[touched])
        self._marks[touched] = 0
        step = max(1, _MOST_PACKED // d)
        for at in range(0, len(touched), step):
            part = touched[at : at + step], marks[at : at + step]
            n_marked = int(np.bitwise_count(part[1].view(np.uint64)).sum())
            packed = np.empty(n_marked * n_limbs, np.int64)
            sparse_sums.carry_marked(self._unsent, *part, packed, True)
            sparse_sums.carry_marked(self._limbs, *part, group.sum(packed), False)

    def centers(self, previous: np.ndarray) -> np.ndarray:
        weights, centers = self.weights * self._stale, np.empty_like(previous)
        self._stale.fill(False)
        given = previous, self._limbs, self._row_format.units, weights, self._metric.unit_length
        in_parts(
            lambda part: sparse_sums.renew_centers(centers, *given, part),
            len(centers),
            centers.shape[1],
            self._shard.n_threads,
        )
        return centers

    def _total_limbs(self) -> np.ndarray:
        return np.ascontiguousarray(self._limbs.sum(axis=0).T[None])
