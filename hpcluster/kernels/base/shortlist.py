"""Keeping the rows of each cluster that have the least keys."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base.compile import inline, kernel


@inline
def _precedes(key: float, row: int, other_key: float, other_row: int) -> bool:
    return key < other_key or (key == other_key and row < other_row)


@kernel
def offer_rows(
    keys: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    kept_keys: np.ndarray,
    kept_rows: np.ndarray,
) -> None:
    """Each row replaces the worst that its cluster keeps, if it is better. Label -1 is left out.

    Cluster c keeps the entries from starts[c] to starts[c + 1], as a heap with the worst on top.
    """
    for at in range(len(keys)):
        label, key, row = labels[at], keys[at], rows[at]
        if label < 0:
            continue
        top, size = starts[label], starts[label + 1] - starts[label]
        if size == 0 or not _precedes(key, row, kept_keys[top], kept_rows[top]):
            continue
        hole = top
        while 2 * (hole - top) + 1 < size:
            child = 2 * hole - top + 1
            other = min(child + 1, top + size - 1)
            if _precedes(kept_keys[child], kept_rows[child], kept_keys[other], kept_rows[other]):
                child = other
            if not _precedes(key, row, kept_keys[child], kept_rows[child]):
                break
            kept_keys[hole], kept_rows[hole] = kept_keys[child], kept_rows[child]
            hole = child
        kept_keys[hole], kept_rows[hole] = key, row
