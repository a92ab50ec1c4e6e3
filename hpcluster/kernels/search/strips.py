"""Exact integer products of rows with many points, such as centres or axes.

Rows and points are *codes*: coordinates rounded to 8 or 16 bits, and packed into words. The points
lie transposed in *strips* of ROWS, so that each lane of a vector follows one point, while the rows
stay as they are and can be met in any order. Integers add exactly, so the products are the same on
every processor.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.search.packing import ROUNDER, per_word, store_coordinates
from hpcluster.kernels.search.steps import PRODUCTS, ROWS, STEP, step_sums

PADDING = 16  # a code has a multiple of this many coordinates, whatever the vector width
_BYTE_SHIFT = 128  # bytes in strips are unsigned
UNSIGNED = 0x80808080  # flipping these bits makes them so


@inline
def shift_of(codes: np.ndarray) -> int:
    """A product with a point in a strip is too large by this times the sum of the row's code."""
    return _BYTE_SHIFT if per_word(codes) == 4 else 0


@inline
def round_into(codes: np.ndarray, at: int, column: int, values: Any, limit: Any) -> tuple[Any, Any]:
    """Store float32 `values`, clipped to ±limit. Returns them rounded, and what rounding added."""
    clipped = simd.minimum(simd.maximum(values, -limit), limit)
    store_coordinates(codes, at, column, clipped)
    rounded = (clipped + ROUNDER) - ROUNDER
    return simd.convert(rounded, np.int32), rounded - clipped


@kernel
def put_in_strips(
    codes: np.ndarray, chosen: np.ndarray, places: np.ndarray, strips: np.ndarray
) -> None:
    """Write codes[chosen[i]] into lane places[i] % ROWS of strip places[i] // ROWS."""
    n_words, flip = codes.shape[1], np.uint32(UNSIGNED if per_word(codes) == 4 else 0)
    for point in range(len(places)):
        fetch_code(codes, get(chosen, min(point + 4, len(places) - 1)))
        place = np.int64(get(places, point))
        at = (place & -ROWS) * n_words + (place & (ROWS - 1))
        for word in range(n_words):
            put(strips, at + word * ROWS, get(codes, get(chosen, point) * n_words + word) ^ flip)


@bare
def multiply(
    strips: np.ndarray,
    start: int,
    stop: int,
    codes: np.ndarray,
    listed: np.ndarray,
    first: int,
    count: int,
    products: np.ndarray,
    stride: int,
) -> None:
    """Multiply the points start to stop, in whole strips, with the rows listed[first:][:count].

    Each row gets a line of `products`. The list, and the lines, must reach to a multiple of STEP.
    """
    n_words = codes.shape[1]
    for point in range(start, stop, ROWS):
        at = point * n_words
        ahead = simd.location(strips, at + n_words * ROWS)
        for line in range(0, count, STEP):
            sums = step_sums(strips, at, n_words, codes, listed, first + line, PRODUCTS, ahead)
            for step in range(STEP):
                place = (line + step) * stride + point - start
                simd.store(products, place, simd.reinterpret(sums[step], np.int32))


@inline
def list_rows(listed: np.ndarray, start: int, count: int) -> None:
    """List consecutive rows for `multiply`. The last one fills the list."""
    for line in range(len(listed)):
        put(listed, line, start + min(line, count - 1))


@inline
def fetch_code(codes: np.ndarray, row: int) -> None:
    for word in range(0, codes.shape[1], 16):
        simd.prefetch(codes, row * codes.shape[1] + word)


assert PADDING % LANES == 0
