"""From labels to centres: exact sums that follow the rows which change cluster."""

from __future__ import annotations

import threading

import numpy as np

from hpcluster.core.aligned import aligned_zeros
from hpcluster.core.threads import in_parts
from hpcluster.exact import NO_WEIGHTS
from hpcluster.kernels.base import sums
from hpcluster.kernels.kmeans.means import carry
from hpcluster.kmeans.search.full import Moves
from hpcluster.metrics import Metric
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

_SLAB_VALUES, _MESSAGE_BYTES = 1 << 14, 1 << 22  # handled at a time, so that they stay in the cache


def mean_rows(totals: np.ndarray, weights: np.ndarray, shard: Shard) -> np.ndarray:
    """Divide in place. A column that is constant keeps its value exactly, however large it is.

    The rounding of a mean near 10¹⁸ would otherwise outweigh all the other columns.
    """
    totals /= weights[:, None]
    low, high = shard.survey.low, shard.survey.high
    if not shard.sparse and (low == high).any():
        np.copyto(totals, low, where=low == high)
    return totals


class _Deltas:
    """What one thread's rows have changed since the last reduction."""

    def __init__(self, means: Means) -> None:
        self.counts = np.zeros((2, len(means.sizes)), np.int64)  # entered, left
        self.rows = aligned_zeros(means.row_limbs.shape, np.int64)
        self.weights = np.zeros(means.weight_limbs.shape, np.int64)


class Means:
    """Each cluster's size, weight and mean, replicated. It starts with no rows.

    A subclass that sums the rows in its own way turns `sums_rows` off, which leaves `row_limbs`
    without columns.
    """

    def __init__(self, shard: Shard, metric: Metric, k: int, sums_rows: bool = True) -> None:
        self._shard, self._metric = shard, metric
        self._row_format = shard.survey.row_format()
        self._weight_format = shard.survey.weight_format()
        self.sizes = np.zeros(k, np.int64)
        self.row_limbs = self._row_format.zeros(k, shard.n_features if sums_rows else 0)
        self.weight_limbs = self._weight_format.zeros(k, 1)
        self.weights = np.zeros(k)
        self.traffic = np.zeros(k, np.int64)  # rows that came or went in the last reduction
        self._stale = np.zeros(k, bool)  # clusters whose centre is out of date
        self._deltas: dict[int, _Deltas] = {}

    def move(self, block: Block, labels: np.ndarray, moves: Moves) -> None:
        """Note a block's changes. Any thread may call this."""
        if not len(moves[0]):
            return
        thread = threading.get_ident()
        deltas = self._deltas.get(thread) or self._deltas.setdefault(thread, _Deltas(self))
        sums.move_counts(deltas.counts, labels, *moves)
        self._move_rows(deltas.rows, block, labels, moves)
        if self._shard.weighted:
            column, magic = block.weights.reshape(-1, 1), self._weight_format.magic
            sums.move_rows(deltas.weights, column, NO_WEIGHTS, labels, *moves, magic)

    def reduce(self) -> int:
        """Collective. Combine all ranks' changes, sending only the clusters that changed.

        Returns how many rows moved.
        """
        counts = np.zeros((2, len(self.sizes)), np.int64)
        for deltas in self._deltas.values():
            counts += deltas.counts
            deltas.counts.fill(0)
        entered, left = self._shard.group.sum(counts)
        self.traffic = entered + left
        touched = np.flatnonzero(self.traffic)
        if not len(touched):
            return 0
        self.sizes += entered - left
        self._stale[touched] = True
        self._reduce_rows(touched)
        if self._shard.weighted:
            self._combine([it.weights for it in self._deltas.values()], self.weight_limbs, touched)
            self.weights = self._weight_format.to_floats(self.weight_limbs)[:, 0]
        else:
            self.weights = self.sizes.astype(np.float64)
        return int(entered.sum())

    def centers(self, previous: np.ndarray) -> np.ndarray:
        """New centres. A cluster with no weight, or no direction, keeps its previous one."""
        chosen = np.flatnonzero(self._stale & (self.weights > 0))
        self._stale.fill(False)
        centers, step = previous.copy(), max(1, _SLAB_VALUES // previous.shape[1])

        def renew(part: tuple[int, int]) -> None:
            for start in range(*part, step):
                some = chosen[start : min(start + step, part[1])]
                totals = self._row_format.to_floats(self.row_limbs[some])
                means = mean_rows(totals, self.weights[some], self._shard)
                if self._metric.unit_length:
                    lengths = np.sqrt(np.square(means).sum(axis=1))
                    some, means = some[lengths > 0], means[lengths > 0] / lengths[lengths > 0, None]
                centers[some] = means

        in_parts(renew, len(chosen), previous.shape[1], self._shard.n_threads)
        return centers

    def freeze(self, label: int) -> None:
        """Leave this cluster's centre as it is at the next `centers`."""
        self._stale[label] = False

    def overall_mean(self) -> np.ndarray:
        """(1, d), over all rows."""
        total = self._row_format.to_floats(self._total_limbs())
        return mean_rows(total, np.array([self.total_weight()]), self._shard)

    def total_weight(self) -> float:
        if not self._shard.weighted:
            return self._shard.n_samples
        return self._weight_format.to_floats(self.weight_limbs.sum(axis=0, keepdims=True)).item()

    def _move_rows(self, own: np.ndarray, block: Block, labels: np.ndarray, moves: Moves) -> None:
        sums.move_rows(own, block.rows, block.weights, labels, *moves, self._row_format.magic)

    def _reduce_rows(self, touched: np.ndarray) -> None:
        self._combine([it.rows for it in self._deltas.values()], self.row_limbs, touched)

    def _total_limbs(self) -> np.ndarray:
        return self.row_limbs.sum(axis=0, keepdims=True)

    def _combine(self, changes: list[np.ndarray], limbs: np.ndarray, chosen: np.ndarray) -> None:
        """Collective. Move all threads' and ranks' changes of the chosen clusters into `limbs`."""
        group = self._shard.group
        if group.size == 1:
            for own in changes:
                carry(own, chosen, limbs, chosen)
            return
        step = min(len(chosen), max(1, _MESSAGE_BYTES // limbs[0].nbytes))
        message, lines = np.zeros((step, *limbs.shape[1:]), np.int64), np.arange(step)
        for start in range(0, len(chosen), step):
            some = chosen[start : start + step]
            for own in changes:
                carry(own, some, message, lines)
            group.sum(message[: len(some)])
            carry(message, lines[: len(some)], limbs, some)


class Counts(Means):
    """Sizes and weights alone."""

    def __init__(self, shard: Shard, metric: Metric, k: int) -> None:
        super().__init__(shard, metric, k, sums_rows=False)

    def _move_rows(self, own: np.ndarray, block: Block, labels: np.ndarray, moves: Moves) -> None:
        pass

    def _reduce_rows(self, touched: np.ndarray) -> None:
        pass
