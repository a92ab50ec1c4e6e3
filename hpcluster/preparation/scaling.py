"""Scaling columns, and scaling rows to length 1."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.exact import NO_LABELS
from hpcluster.kernels.base.cost_codes import EUCLIDEAN
from hpcluster.kernels.base.distance import own_costs
from hpcluster.kernels.preparation import rows as kernels
from hpcluster.preparation.entries import as_entries, copied, values_of
from hpcluster.source import Csr, Rows


class Scaling(NamedTuple):
    """Rows are clustered as (row - offset) / spread. Sparse rows must store any offset column."""

    offset: np.ndarray
    spread: np.ndarray

    def overwrite(self, rows: Rows) -> None:
        """A stray too large for the rows' type becomes the largest value that it has."""
        largest = float(np.finfo(values_of(rows).dtype).max)
        kernels.rescale(as_entries(rows), self.offset, self.spread, largest)


def overwrite_with_directions(rows: Rows) -> np.ndarray:
    """Scale float rows to length 1. Returns which have a direction; the others are unchanged."""
    lengths = np.empty(rows.shape[0])
    if isinstance(rows, Csr):
        kernels.sparse_to_unit_length(rows, lengths)
    else:
        kernels.to_unit_length(rows, np.zeros((1, rows.shape[1])), lengths)
    return lengths > 0


def to_unit_length(rows: Rows) -> Rows:
    """Rows of length 1, in float64. A zero row stays zero."""
    rows = copied(rows, np.dtype(np.float64))
    overwrite_with_directions(rows)
    return rows


def row_divisors(rows: np.ndarray) -> np.ndarray:
    """The float64 length of each dense row, or 1 for a zero row."""
    lengths = np.sqrt(own_costs(rows, NO_LABELS, np.zeros((1, rows.shape[1])), EUCLIDEAN))
    return np.where(lengths > 0, lengths, 1)
