"""Means for many centres on many ranks. Each rank adds up and divides one range of the sums."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.kmeans.means import carry
from hpcluster.kmeans.search.full import Moves
from hpcluster.kmeans.update.means import Means
from hpcluster.metrics import Metric
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

# In all the centres, and in a rank's. For fewer, one reduction of all the sums is quicker.
_LEAST_VALUES, _LEAST_OWN_VALUES = 1 << 18, 1 << 13
_MESSAGE_BYTES = 1 << 21  # at a time, so that they stay in the cache


def is_worth_dividing(shard: Shard, k: int) -> bool:
    n_ranks = shard.group.size
    least = max(_LEAST_VALUES, _LEAST_OWN_VALUES * n_ranks)
    return 1 < n_ranks <= k and k * shard.n_features >= least


class DividedMeans(Means):
    """A rank sends only the sums that its own rows have changed, and gets back new centres.

    So `centers` and `overall_mean` are collective. The other ranks' part of `row_limbs` is never
    touched, and takes no memory.
    """

    def __init__(self, shard: Shard, metric: Metric, k: int) -> None:
        super().__init__(shard, metric, k)
        group = shard.group
        self._edges = np.arange(group.size + 1) * k // group.size
        self._own = slice(*self._edges[group.rank : group.rank + 2])
        self._unsent = np.zeros(k + 1, bool)  # the last is for rows that had no cluster

    def centers(self, previous: np.ndarray) -> np.ndarray:
        self._stale[: self._own.start] = self._stale[self._own.stop :] = False
        mine = np.flatnonzero(self._stale)
        centers = super().centers(previous)
        self._shard.group.share(mine, centers)
        return centers

    def _move_rows(self, own: np.ndarray, block: Block, labels: np.ndarray, moves: Moves) -> None:
        super()._move_rows(own, block, labels, moves)
        self._unsent[labels[moves[0]]] = self._unsent[moves[1]] = True

    def _reduce_rows(self, touched: np.ndarray) -> None:
        group, limbs, unsent = self._shard.group, self.row_limbs, np.flatnonzero(self._unsent[:-1])
        self._unsent.fill(False)
        most = int(group.max(np.array([len(unsent)]))[0])
        step = max(group.size, _MESSAGE_BYTES // limbs[0].nbytes)
        n_turns, room = -(-most // step), np.empty((min(step, most), *limbs.shape[1:]), np.int64)
        for turn in range(n_turns):
            some = unsent[turn::n_turns].copy()  # a few for every rank
            message = room[: len(some)]
            message.fill(0)
            for deltas in self._deltas.values():
                carry(deltas.rows, some, message, np.arange(len(some)))
            counts = np.diff(np.searchsorted(some, self._edges))
            numbers, changes = group.exchange_rows(counts, some, message)
            carry(changes, np.arange(len(numbers)), limbs, numbers)

    def _total_limbs(self) -> np.ndarray:
        return self._shard.group.sum(self.row_limbs[self._own].sum(axis=0, keepdims=True))
