"""Matrix products whose bits, unlike those of BLAS, depend on no processor and no thread count.

A float64 result adds its terms in order. An int64 result rounds each term to a whole number, so
that rows may be added in any order and on any rank; each term must then lie within ±2^51.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel, routine
from hpcluster.kernels.base.simd import get
from hpcluster.source import Csr

PADDING = 32  # the right factor and the result have a multiple of this many columns
_W = simd.LANES // 2
_TERMS = 192  # added at a time, so that their part of the right factor stays in the first cache
_STRIP_BYTES = 1 << 18  # of the dense matrix that a strip of sparse columns touches
_LEAST_RUN = 16  # entries of a row in each strip, on average
_ROWS_AHEAD = 3
_LINE = 8  # values in a line of the cache
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a number's nearest integer in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


def _plus(total: Any, term: Any) -> Any:
    """A vector of sums with one more term. Only compiled code calls it."""


@overload(_plus, jit_options={"forceinline": True})
def _choose_plus(total, term):  # type: ignore[no-untyped-def]
    if isinstance(total.dtype, types.Float):
        return lambda total, term: total + term
    return lambda total, term: total + (simd.reinterpret(term + _ROUNDER, np.int64) - _ROUNDER_BITS)


@kernel
def add_product(
    out: np.ndarray, left: np.ndarray, right: np.ndarray, transposed: bool, upper: bool
) -> None:
    """out += left @ right, or left.T @ right. If `upper`, only from the diagonal up."""
    (n, width), n_terms = out.shape, len(right)
    across, along = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    for first in range(0, n_terms, _TERMS):
        for column in range(0, width, 2 * _W):
            for a in range(0, min(n, column + 2 * _W) if upper else n, 4):
                b, c, e = min(a + 1, n - 1), min(a + 2, n - 1), min(a + 3, n - 1)
                a0, a1 = _load_pair(out, a * width + column)
                b0, b1 = _load_pair(out, b * width + column)
                c0, c1 = _load_pair(out, c * width + column)
                e0, e1 = _load_pair(out, e * width + column)
                for term in range(first, min(first + _TERMS, n_terms)):
                    r0, r1 = _load_pair(right, term * width + column)
                    factor = get(left, a * across + term * along)
                    a0, a1 = _plus(a0, r0 * factor), _plus(a1, r1 * factor)
                    factor = get(left, b * across + term * along)
                    b0, b1 = _plus(b0, r0 * factor), _plus(b1, r1 * factor)
                    factor = get(left, c * across + term * along)
                    c0, c1 = _plus(c0, r0 * factor), _plus(c1, r1 * factor)
                    factor = get(left, e * across + term * along)
                    e0, e1 = _plus(e0, r0 * factor), _plus(e1, r1 * factor)
                _store_pair(out, a * width + column, a0, a1)
                _store_pair(out, b * width + column, b0, b1)
                _store_pair(out, c * width + column, c0, c1)
                _store_pair(out, e * width + column, e0, e1)


@inline
def _load_pair(array: np.ndarray, offset: int) -> tuple[Any, Any]:
    return simd.load(array, offset, _W), simd.load(array, offset + _W, _W)


@inline
def _store_pair(array: np.ndarray, offset: int, first: Any, second: Any) -> None:
    simd.store(array, offset, first)
    simd.store(array, offset + _W, second)


@routine
def _strips(rows: Csr, width: int) -> list[range]:
    """Sparse rows are taken in strips of columns, whose part of the dense matrix stays in cache."""
    n, d = rows.shape
    size = max(_STRIP_BYTES // (8 * width), 1 + _LEAST_RUN * n * d // (1 + len(rows.data)))
    return [range(first, min(first + size, d)) for first in range(0, d, size)]


@inline
def _next_run(
    rows: Csr, reached: np.ndarray, row: int, strip: range, matrix: np.ndarray
) -> tuple[int, int]:
    """A row's entries from where it has `reached` to the end of a strip, which it then has reached.

    Meanwhile a later row's run is fetched, and this row's share of the next strip of `matrix`.
    """
    (n, d), width = rows.shape, matrix.shape[1]
    later = get(reached, min(row + _ROWS_AHEAD, n))
    for entry in range(later, later + 4 * _LEAST_RUN, _LEAST_RUN):
        simd.prefetch(rows.indices, entry)
        simd.prefetch(rows.data, entry)
    if len(rows.data) > d:  # or most of that strip would go unused
        share = (strip.stop - strip.start) // n + 1
        first = (strip.stop + row * share) * width
        for at in range(first, first + share * width, _LINE):
            simd.prefetch(matrix, at)
    start = stop = get(reached, row)
    end = get(rows.indptr, row + 1)
    while stop < end and get(rows.indices, stop) < strip.stop:
        stop += 1
    reached[row] = stop
    return start, stop


@kernel
def add_sparse_product(out: np.ndarray, rows: Csr, shift: np.ndarray, right: np.ndarray) -> None:
    """out += rows @ right, with each column's `shift` taken from its stored values."""
    width, reached = out.shape[1], rows.indptr.copy()
    for strip in _strips(rows, width):
        for row in range(rows.shape[0]):
            start, stop = _next_run(rows, reached, row, strip, right)
            for at in range(0, width, 4 * _W):
                a, b = _load_pair(out, row * width + at)
                c, e = _load_pair(out, row * width + at + 2 * _W)
                for entry in range(start, stop):
                    column = get(rows.indices, entry)
                    value = get(rows.data, entry) - get(shift, column)
                    r0, r1 = _load_pair(right, column * width + at)
                    r2, r3 = _load_pair(right, column * width + at + 2 * _W)
                    a, b, c, e = a + r0 * value, b + r1 * value, c + r2 * value, e + r3 * value
                _store_pair(out, row * width + at, a, b)
                _store_pair(out, row * width + at + 2 * _W, c, e)


@kernel
def add_transposed_sparse_product(
    out: np.ndarray, rows: Csr, shift: np.ndarray, scale: np.ndarray, right: np.ndarray
) -> None:
    """out += rows.T @ right, with each stored value taken as (value - shift) × scale."""
    width, reached = out.shape[1], rows.indptr.copy()
    for strip in _strips(rows, width):
        for row in range(rows.shape[0]):
            start, stop = _next_run(rows, reached, row, strip, out)
            for at in range(0, width, 4 * _W):
                r0, r1 = _load_pair(right, row * width + at)
                r2, r3 = _load_pair(right, row * width + at + 2 * _W)
                for entry in range(start, stop):
                    column = get(rows.indices, entry)
                    value = (get(rows.data, entry) - get(shift, column)) * get(scale, column)
                    place = column * width + at
                    a, b = _load_pair(out, place)
                    c, e = _load_pair(out, place + 2 * _W)
                    _store_pair(out, place, _plus(a, r0 * value), _plus(b, r1 * value))
                    _store_pair(out, place + 2 * _W, _plus(c, r2 * value), _plus(e, r3 * value))
