"""A weighted sample of bounded size, which every rank holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcluster.shard.block import Block
from hpcluster.shard.sampling import Choice, thinning
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr, Rows, Source, no_rows, stack_rows

MOST_VALUES = 1 << 21  # in a sample, unless it would be left with very few rows
_LEAST_ROWS = 256


def affordable_rows(source: Source, wanted: int) -> int:
    """The size of a sample of `wanted` rows, or of fewer where they are wide."""
    return min(wanted, max(_LEAST_ROWS, MOST_VALUES // max(source.values_per_row, 1)))


def about(shard: Shard, count: int, key: int) -> Callable[[Block], Choice]:
    """Collective. What keeps about `count` rows, or all of them if they are no more."""
    return thinning(shard, count if shard.survey.n_weighted > count else None, key)


class Pilot(NamedTuple):
    rows: Rows
    weights: np.ndarray  # of the rows that each stands for

    @classmethod
    def of(cls, shard: Shard, choose: Callable[[Block], Choice]) -> Pilot:
        """Collective."""

        def take(block: Block) -> tuple[Rows, np.ndarray]:
            places, weights = choose(block)
            return block.take(places), weights

        parts = [(no_rows(shard.n_features, shard.dtype, shard.sparse), np.empty(0))]
        parts += [part for parts in shard.group.gather_all(shard.map(take)) for part in parts]
        rows, weights = zip(*parts, strict=True)
        return cls(stack_rows(rows), np.concatenate(weights))

    def mean(self, chosen: np.ndarray) -> np.ndarray:
        """(1, d): the weighted mean of the rows where `chosen` is true."""
        places = np.flatnonzero(chosen)
        rows, shares = self.rows.take(places, axis=0), self.weights[places]
        shares = shares / shares.sum()
        if isinstance(rows, Csr):
            values = rows.data * shares[rows.row_of_entries()]
            return np.bincount(rows.indices, values, rows.shape[1]).astype(np.float64)[None]
        first = rows[:1].astype(np.float64)  # from here, so that a constant column stays exact
        return first + ((rows - first) * shares[:, None]).sum(axis=0)

    def quantile(self, values: np.ndarray, share: float) -> float:
        """The least of `values`, one for each row, that this share of the weight does not pass."""
        return float(np.quantile(values, share, method="inverted_cdf", weights=self.weights))
