"""Scaling columns, and scaling rows to length 1."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.source import Csr, Rows


class Scaling(NamedTuple):
    """Dense rows are clustered as (row - offset) / spread."""

    offset: np.ndarray
    spread: np.ndarray

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.offset) / self.spread


def to_unit_length(rows: Rows) -> Rows:
    """Rows of length 1, in float64. A zero row stays zero."""
    if isinstance(rows, Csr):
        data, owners = rows.data.astype(np.float64), rows.row_of_entries()
        lengths = np.sqrt(np.bincount(owners, data * data, rows.shape[0]))
        return rows._replace(data=data / np.where(lengths > 0, lengths, 1)[owners])
    return rows / row_divisors(rows)[:, None]


def row_divisors(rows: np.ndarray) -> np.ndarray:
    """The float64 length of each dense row, or 1 for a zero row."""
    lengths = np.sqrt(np.square(rows, dtype=np.float64).sum(axis=1))
    return np.where(lengths > 0, lengths, 1)
