"""Linear algebra with the same bits on any processor, in steps short enough to stop between."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hpcluster.core.aligned import aligned_zeros
from hpcluster.kernels.preparation import eigen
from hpcluster.kernels.preparation.products import PADDING, add_product

# Called between short steps of a long computation. It may raise, to stop it.
Pause = Callable[[], None]

_LINE_BYTES = 64  # of the cache; a vector that lies across two lines takes twice as long
_STEP_TERMS = 1 << 30  # of a product, between two pauses
_STRIP_VALUES = 1 << 18  # of its right factor, copied at a time
_STEP_ROWS = 256  # of its left factor, which then stay in cache


def no_pause() -> None:
    pass


def _suits_kernels(matrix: np.ndarray) -> bool:
    is_aligned = matrix.flags.c_contiguous and not matrix.ctypes.data % _LINE_BYTES
    return is_aligned and matrix.dtype == np.float64 and not matrix.shape[1] % PADDING


def padded(matrix: np.ndarray) -> np.ndarray:
    """As the kernels of products want it: float64, aligned, and with further columns of zeros."""
    if _suits_kernels(matrix):
        return matrix
    n, width = matrix.shape
    wider = aligned_zeros((n, width + -width % PADDING), np.float64)
    wider[:, :width] = matrix
    return wider


def repeated(row: np.ndarray, count: int) -> np.ndarray:
    """An aligned matrix, for a product to be added to."""
    rows = aligned_zeros((count, row.size), np.float64)
    rows[:] = row
    return rows


def product(left: np.ndarray, right: np.ndarray, pause: Pause = no_pause) -> np.ndarray:
    """left @ right. Each row of the result depends on its own row of `left` alone."""
    strip = PADDING * max(1, _STRIP_VALUES // PADDING // max(len(right), 1))
    if right.shape[1] > strip and not _suits_kernels(right):  # so as never to copy all of it
        out = np.empty((len(left), right.shape[1]))
        for first in range(0, right.shape[1], strip):
            out[:, first : first + strip] = product(left, right[:, first : first + strip], pause)
        return out
    wide = padded(right)
    out = aligned_zeros((len(left), wide.shape[1]), np.float64)
    step = min(_STEP_ROWS, max(4, _STEP_TERMS // max(wide.size, 1)))
    for start in range(0, len(left), step):
        pause()
        some = np.ascontiguousarray(left[start : start + step], np.float64)
        add_product(out[start : start + step], some, wide, False, False)
    return out[:, : right.shape[1]]


def power_of_two_above(size: float) -> float:
    """What scales numbers up to `size` to below 1, without rounding any."""
    return math.ldexp(1.0, max(math.frexp(size)[1], -1000))


def eigenpairs(
    symmetric: np.ndarray, pause: Pause = no_pause, with_vectors: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, from the greatest down, and the unit eigenvectors as rows."""
    n, unit = len(symmetric), power_of_two_above(float(np.abs(symmetric).max(initial=0)))
    # With the large entries first, small eigenvalues keep their digits beside huge ones.
    order = np.argsort(-np.abs(symmetric.diagonal()), kind="stable")
    matrix = np.ascontiguousarray(symmetric[np.ix_(order, order)] / unit, np.float64)
    vectors = np.eye(n)[order] if with_vectors else np.empty((n, 0))
    beside, work = np.zeros(n), np.empty(n)
    for row in range(n - 1):
        pause()
        beside[row] = eigen.reflect(matrix, vectors, row, work)
    # QL sweeps want the small entries first.
    values, beside = matrix.diagonal()[::-1].copy(), np.roll(beside[::-1], -1)
    del matrix
    vectors = vectors[::-1].copy()
    for row in range(n):
        pause()
        eigen.isolate(values, beside, vectors, row)
    order = np.argsort(-values, kind="stable")
    return values[order] * unit, vectors[order]


def orthonormal(vectors: np.ndarray, least: float, pause: Pause = no_pause) -> np.ndarray:
    """Orthonormal rows that span these, less any that adds a length of under `least`.

    It works in place, by the modified Gram-Schmidt process.
    """
    n_kept = 0
    for vector in vectors:
        pause()
        vectors[n_kept] = vector
        if (length := eigen.orthogonalize(vectors, n_kept)) > least:
            vectors[n_kept] /= length
            n_kept += 1
    return vectors[:n_kept]
