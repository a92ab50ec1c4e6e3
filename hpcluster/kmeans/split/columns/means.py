"""Exact sums of a slice of the columns. A rank has all the rows, so it sends none of them."""

from __future__ import annotations

import copy
import dataclasses

import numpy as np

from hpcluster.core.threads import in_parts
from hpcluster.kmeans.split.columns.slices import Slice
from hpcluster.kmeans.update.means import Counts, mean_rows
from hpcluster.metrics import Metric

_BATCH_VALUES = 1 << 28  # that a thread adds between two looks for a signal


class SliceMeans(Counts):
    """Sizes and weights follow the shard's blocks as usual; `follow` moves the rows' slices."""

    def __init__(self, part: Slice, metric: Metric, k: int) -> None:
        super().__init__(part.shard, metric, k)
        self._part, self._limbs = part, self._row_format.zeros(k, part.width)
        survey, columns = part.shard.survey, part.columns
        self._sliced = copy.copy(part.shard)  # tells `mean_rows` which columns are constant
        self._sliced.survey = dataclasses.replace(
            survey, low=survey.low[columns], high=survey.high[columns]
        )

    def follow(self, previous: np.ndarray, labels: np.ndarray) -> None:
        """Move each row from its previous label's sum, unless that is -1. Not collective."""
        part, n_threads = self._part, self._shard.n_threads
        moved = labels != previous
        weights = part.weights if len(part.weights) else np.ones(len(labels))
        step = max(1, n_threads * _BATCH_VALUES // part.widest)

        def move(clusters: tuple[int, int]) -> None:  # no two threads add to the same sum
            for start in range(0, len(labels), step):
                self._shard.heed_signals()
                at = slice(start, start + step)
                for sign, side in (1, labels[at]), (-1, previous[at]):
                    own = moved[at] & (side >= clusters[0]) & (side < clusters[1])
                    signed, into = sign * weights[at], np.where(own, side, -1)
                    self._row_format.add(self._limbs, part.rows[at], signed, into)

        k = len(self.sizes)
        in_parts(move, k, np.count_nonzero(moved) * part.effort / k, n_threads)

    def centers(self, previous: np.ndarray) -> np.ndarray:
        chosen, centers = self._stale & (self.weights > 0), np.empty_like(previous)
        self._stale.fill(False)

        def divide(clusters: tuple[int, int]) -> None:
            for cluster in range(*clusters):  # one at a time, which stays in the cache
                at = slice(cluster, cluster + 1)
                if chosen[cluster]:
                    totals = self._row_format.to_floats(self._limbs[at])
                    centers[at] = mean_rows(totals, self.weights[at], self._sliced)
                else:
                    centers[at] = previous[at]

        in_parts(divide, len(centers), self._part.effort, self._shard.n_threads)
        return centers

    def _total_limbs(self) -> np.ndarray:
        return self._part.whole(self._limbs.sum(axis=0))[None]
