"""Nearest centres from slices: the ranks add up estimates, and the definition settles near-ties."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from hpcluster.core.threads import in_parts
from hpcluster.kernels.search.panel import choose_frame
from hpcluster.kernels.search.slices import TERMS, add_estimates
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.split.columns.slices import Slice

# How far an estimated distance r can be from the root of the definition's cost, both scaled. With
# u = 2⁻²⁴, and X and C the row and the centre as seen from the origin:
# - Rounding them to float32 moves them by u|X| + u|C| at most, and |X| ≤ r + |C|.
# - A square has two roundings from its difference, one of its own, under TERMS in its lane and
#   four across the lanes. No term is negative, so r is off by (TERMS + 7)u r / 2 at most.
# - The float64 sums, here and in the definition, add under d 2⁻⁵² r.
# - Underflow loses under 2⁻¹²⁵ for each column, even where it is flushed to zero.
# Each constant is about twice what is needed, which covers the terms of second order.
_PER_DISTANCE, _PER_LENGTH, _PER_ROOT_COLUMN = (TERMS + 10) * 2.0**-24, 2.0**-22, 2.0**-61
_PER_COLUMN = 2.0**-51
_LONGEST_SIDE = 2.0**50  # of the rows' box, scaled; squares then stay far from overflow
_LARGEST_SCALE = 2.0**400  # keeps the definition's own underflow below that of the estimates
_BATCH_PAIRS = 1 << 19  # of a row and a centre, that a thread adds to one message
_BATCH_PRODUCTS = 1 << 33  # for a thread, between two looks for a signal


class SliceSearch:
    """Collective throughout. Each rank keeps the estimates for every `size`-th row, and decides it.

    Sums of floats may differ between ranks, so no two ranks decide the same row.
    """

    def __init__(self, part: Slice, centers: np.ndarray) -> None:
        self._part, self._group = part, part.group
        low, high = part.shard.survey.low, part.shard.survey.high
        power = _LONGEST_SIDE * 2.0 ** -max(math.frexp((high - low).max())[1], -900)
        self._scale = min(power, _LARGEST_SCALE)
        self._mine = np.arange(part.group.rank, len(part.rows), part.group.size)
        self._last: np.ndarray | None = None
        with self._group.together():
            self._origin = np.zeros(part.width)
            choose_frame(centers, self._origin)
            self._origin.clip(low[part.columns], high[part.columns], out=self._origin)
            self._distances = np.empty((len(self._mine), len(centers)))

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        """The replicated labels of all rows. The caller then leaves these centres unchanged."""
        part, group = self._part, self._group
        self._estimate(centers, self._moved(centers))
        lengths = np.sqrt(group.sum(Costs(self._origin[None]).own(centers))) * self._scale
        labels = np.empty(len(part.rows), np.int32)
        step = max(1, _BATCH_PAIRS // len(centers) // group.size)
        for start in range(0, -(-len(labels) // group.size), step):
            places, numbers = np.nonzero(self._may_win(self._distances[start:][:step], lengths))
            found = group.gather_all((self._mine[start + places], numbers))
            rows, numbers = map(np.concatenate, zip(*found, strict=True))
            labels[rows] = numbers
            same_row = rows[1:] == rows[:-1]
            if same_row.any():
                tied = np.append(same_row, False) | np.append(False, same_row)
                rows, numbers = rows[tied], numbers[tied]
                order = np.lexsort((numbers, part.costs(part.rows, rows, centers, numbers), rows))
                best = order[np.unique(rows[order], return_index=True)[1]]
                labels[rows[best]] = numbers[best]
        return labels

    def _moved(self, centers: np.ndarray) -> np.ndarray:
        """The numbers of the centres whose estimates are out of date."""
        last, self._last = self._last, centers
        if last is None:
            return np.arange(len(centers))
        moved = [not np.array_equal(old, new) for old, new in zip(last, centers, strict=True)]
        return np.flatnonzero(self._group.union(np.array(moved, np.uint8)))

    def _estimate(self, centers: np.ndarray, chosen: np.ndarray) -> None:
        part, group, n = self._part, self._group, len(self._part.rows)
        if not len(chosen):
            return
        n_pairs = part.n_threads * min(_BATCH_PAIRS, _BATCH_PRODUCTS // part.widest)
        step = max(1, n_pairs // len(chosen) // group.size) * group.size

        def add(table: np.ndarray, rows: np.ndarray, ends: tuple[int, int]) -> None:
            at = slice(*ends)
            add_estimates(table[at], rows[at], centers, chosen, self._origin, self._scale)

        for start in range(0, n, step):
            with group.together():
                part.shard.heed_signals()
                if part.shard.monitor:
                    part.shard.monitor.listener.advance("iterating pass", start, n)
                rows = part.rows[start : start + step]
                table, effort = np.zeros((len(rows), len(chosen))), len(chosen) * part.width
                in_parts(partial(add, table, rows), len(rows), effort, part.shard.n_threads)
            mine = group.sum(table)[group.rank :: group.size]
            self._distances[start // group.size :][: len(mine), chosen] = np.sqrt(mine)

    def _may_win(self, distances: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """For each row, the centres that the estimates cannot rule out: at least one."""
        d = self._part.shard.n_features
        relative = _PER_DISTANCE + _PER_COLUMN * d
        absolute = _PER_LENGTH * lengths + _PER_ROOT_COLUMN * math.sqrt(d)
        upper = (distances * (1 + relative) + absolute).min(axis=1, keepdims=True)
        # A given centre can be so far out that its estimate overflows, which bounds nothing.
        return np.isinf(distances) | (distances * (1 - relative) <= upper + absolute)
