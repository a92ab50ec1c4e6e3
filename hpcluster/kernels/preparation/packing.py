"""Sparse counts in about two bytes an entry, without loss."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base.compile import kernel
from hpcluster.kernels.preparation.rows import entries_of
from hpcluster.source import Csr

_ESCAPE = 255  # stands for the next item of a list, where a byte is not enough


@kernel
def pack(rows: Csr, codes: np.ndarray, columns: np.ndarray, values: np.ndarray) -> tuple[int, int]:
    """Set the (entries, 2) bytes to each entry's step in columns, and its value.

    What fits no byte is listed in `columns` or `values`, whose counts are returned.
    """
    n_columns = n_values = 0
    for row in range(rows.shape[0]):
        previous = 0
        for entry in entries_of(rows, row):
            column, value = rows.indices[entry], rows.data[entry]
            step = min(column - previous, _ESCAPE)
            whole = np.int64(value) if 0 < value < _ESCAPE else _ESCAPE
            whole = whole if whole == value else _ESCAPE
            codes[entry, 0], codes[entry, 1], previous = step, whole, column
            columns[np.uint64(n_columns)], values[np.uint64(n_values)] = column, value
            n_columns += step == _ESCAPE
            n_values += whole == _ESCAPE
    return n_columns, n_values


@kernel
def unpack(rows: Csr, codes: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Fill the indices and data of `rows` from what `pack` made."""
    n_columns = n_values = 0
    for row in range(rows.shape[0]):
        column = 0
        for entry in entries_of(rows, row):
            step, whole = codes[entry, 0], codes[entry, 1]
            column += step
            if step == _ESCAPE:
                column, n_columns = columns[n_columns], n_columns + 1
            rows.indices[entry], rows.data[entry] = column, whole
            if whole == _ESCAPE:
                rows.data[entry], n_values = values[n_values], n_values + 1
