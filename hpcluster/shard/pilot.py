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
WELL_FILLED = 0.25  # sparse rows, or a column, with entries in this share of cells are as if dense


def affordable_rows(source: Source, wanted: int) -> int:
    """The size of a sample of `wanted` rows, or of fewer where they are wide."""
    return min(wanted, max(_LEAST_ROWS, MOST_VALUES // max(source.values_per_row, 1)))


def about(shard: Shard, count: int, key: int) -> Callable[[Block], Choice]:
    """Collective. What keeps about `count` rows, or all of them if they are no more."""
    return thinning(shard, count if shard.survey.n_weighted > count else None, key)


def without_offsets(rows: Csr) -> tuple[Csr, np.ndarray]:
    """Sparse rows measured from the median of each column that most of them fill, and that origin.

    A column such as a timestamp would otherwise drown the others in its rounding.
    """
    (n, d), origin = rows.shape, np.zeros(rows.shape[1])
    filled = np.flatnonzero(np.bincount(rows.indices, minlength=d) > n / 2)
    if not len(filled):
        return rows, origin
    owners, moves = rows.row_of_entries(), np.isin(rows.indices, filled)
    dense = np.zeros((n, len(filled)))
    dense[owners[moves], np.searchsorted(filled, rows.indices[moves])] = rows.data[moves]
    origin[filled] = np.quantile(dense, 0.5, axis=0, method="lower")
    cells = np.append(owners[~moves] * d + rows.indices[~moves], np.arange(n)[:, None] * d + filled)
    values = np.append(rows.data[~moves], dense - origin[filled])
    return csr_of_cells(cells, values, rows.shape), origin


def csr_of_cells(cells: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> Csr:
    """Cells are numbered row × d + column. One that is listed twice has its first value."""
    cells, entries = np.unique(cells, return_index=True)
    indptr = np.searchsorted(cells, np.arange(shape[0] + 1) * shape[1])
    return Csr(values[entries], (cells % shape[1]).astype(np.int32), indptr, shape)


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

    def where(self, chosen: np.ndarray) -> Pilot:
        places = np.flatnonzero(chosen)
        return Pilot(self.rows.take(places, axis=0), self.weights[places])

    def median(self) -> np.ndarray:
        """(1, d): each column's lower median, without the weights."""
        if isinstance(self.rows, Csr):
            return without_offsets(self.rows)[1][None]
        return np.quantile(self.rows, [0.5], axis=0, method="lower").astype(np.float64, order="C")

    def mean(self, chosen: np.ndarray) -> np.ndarray:
        """(1, d): the weighted mean of the rows where `chosen` is true."""
        rows, shares = self.where(chosen)
        shares = shares / shares.sum()
        if isinstance(rows, Csr):
            rows, origin = without_offsets(rows)
            values = rows.data * shares[rows.row_of_entries()]
            return origin[None] + np.bincount(rows.indices, values, rows.shape[1])
        first = rows[:1].astype(np.float64)  # from here, so that a constant column stays exact
        return first + ((rows - first) * shares[:, None]).sum(axis=0)

    def quantile(self, values: np.ndarray, share: float) -> float:
        """The least of `values`, one for each row, that this share of the weight does not pass."""
        return float(np.quantile(values, share, method="inverted_cdf", weights=self.weights))
