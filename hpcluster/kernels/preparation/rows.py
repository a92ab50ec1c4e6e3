"""Scaling rows in place. The arithmetic is float64, whatever type holds the values.

Where a kernel takes a `Csr` with no `indices`, the rows are dense; see `entries.as_entries`.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.cost_codes import EUCLIDEAN
from hpcluster.kernels.base.distance import cost
from hpcluster.kernels.base.simd import get
from hpcluster.source import Csr


@inline
def column_of(rows: Csr, row: int, entry: int) -> np.uint64:
    return np.uint64(get(rows.indices, entry) if len(rows.indices) else entry - rows.indptr[row])


@inline
def entries_of(rows: Csr, row: int) -> range:
    """Unsigned, so that indexing makes no test for a negative number."""
    return range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1]))


@kernel
def rescale(rows: Csr, offset: np.ndarray, spread: np.ndarray, largest: float) -> None:
    """Make each value (value - offset) / spread, held within ±`largest`."""
    for row in range(rows.shape[0]):
        for entry in entries_of(rows, row):
            column = column_of(rows, row, np.int64(entry))
            value = (rows.data[entry] - offset[column]) / spread[column]
            rows.data[entry] = math.copysign(largest, value) if abs(value) > largest else value


@kernel
def normalize(rows: Csr, total: float) -> None:
    """Make each row sum to `total`. Zeros stay; other values are NaN unless the sum is positive."""
    for row in range(rows.shape[0]):
        found = 0.0
        for entry in entries_of(rows, row):
            found += rows.data[entry]
        factor = total / found if found > 0 else np.nan
        for entry in entries_of(rows, row):
            rows.data[entry] = rows.data[entry] * factor if rows.data[entry] else 0.0


@kernel
def to_unit_length(rows: np.ndarray, origin: np.ndarray, lengths: np.ndarray) -> None:
    """Divide dense rows by their `lengths`, which are set, from a (1, d) `origin` of zeros."""
    for row in range(len(rows)):
        length = lengths[row] = math.sqrt(cost(rows, row, origin, 0, EUCLIDEAN))
        for column in range(np.uint64(rows.shape[1] if length > 0 else 0)):
            rows[row, column] /= length


@kernel
def sparse_to_unit_length(rows: Csr, lengths: np.ndarray) -> None:
    for row in range(rows.shape[0]):
        squares = 0.0
        for entry in entries_of(rows, row):
            squares += np.float64(rows.data[entry]) * rows.data[entry]
        length = lengths[row] = math.sqrt(squares)
        if length > 0:
            for entry in entries_of(rows, row):
                rows.data[entry] /= length
