"""Dense and sparse rows, treated alike as their stored values."""

from __future__ import annotations

import numpy as np

from hpcluster.source import Csr, Rows

_NO_INDICES = np.empty(0, np.int32)


def values_of(rows: Rows) -> np.ndarray:
    return rows.data if isinstance(rows, Csr) else rows


def as_entries(rows: Rows) -> Csr:
    """The same memory, for a kernel that takes both kinds. Dense rows get no `indices`."""
    if isinstance(rows, Csr):
        return rows
    n, d = rows.shape
    return Csr(rows.reshape(-1), _NO_INDICES, np.arange(n + 1) * d, (n, d))


def copied(rows: Rows, dtype: np.dtype) -> Rows:
    """Rows whose values may be overwritten."""
    if isinstance(rows, Csr):
        return rows._replace(data=rows.data.astype(dtype))
    return rows.astype(dtype, order="C")


def storing(rows: Csr, columns: np.ndarray) -> Csr:
    """The same rows, each of which stores these ascending columns, as zeros if it lacked them."""
    (n, d), wanted = rows.shape, np.zeros(rows.shape[1], bool)
    wanted[columns] = True
    if not len(columns) or np.count_nonzero(wanted[rows.indices]) == n * len(columns):
        return rows
    cells = rows.row_of_entries() * d + rows.indices
    lacking = np.setdiff1d(np.add.outer(np.arange(n) * d, columns).ravel(), cells, True)
    places, indptr = np.searchsorted(cells, lacking), np.searchsorted(lacking, np.arange(n + 1) * d)
    data, indices = np.insert(rows.data, places, 0), np.insert(rows.indices, places, lacking % d)
    return Csr(data, indices, rows.indptr + indptr, rows.shape)


def rows_where(rows: Rows, flagged: np.ndarray) -> np.ndarray:
    """Which rows hold a flagged value, given one flag for each of `values_of(rows)`."""
    if isinstance(rows, Csr):
        return np.bincount(rows.row_of_entries()[flagged], minlength=rows.shape[0]) > 0
    return np.asarray(flagged.any(axis=1))


def first_flagged(rows: Rows, flagged: np.ndarray) -> tuple[int, int]:
    """The row and column of the first flagged value."""
    entry = int(np.argmax(flagged))
    if isinstance(rows, Csr):
        return int(np.searchsorted(rows.indptr, entry, "right")) - 1, int(rows.indices[entry])
    return divmod(entry, rows.shape[1])


def span_of(rows: Rows, start: int, stop: int) -> Rows:
    return rows.span(start, min(stop, rows.shape[0])) if isinstance(rows, Csr) else rows[start:stop]
