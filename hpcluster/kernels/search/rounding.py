"""Points rounded to 8 or 16 bits, each on a scale of its own, and the distances between them.

Each point notes how far rounding has moved it. By the triangle inequality, the distance between
two points is within the sum of their two errors of that between their codes.

That distance comes from X + C - 2·product, where X and C are the squared lengths. The product is
exact, and float32 then errs by at most 7u(X + C), with u = 2⁻²⁴. The root therefore errs by at most
√(7u) times the sum of the lengths, and each point's error includes its share.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.base.squares import four_totals, transpose_four
from hpcluster.kernels.search.packing import add_products, per_word
from hpcluster.kernels.search.panel import LARGEST_COORDINATE, LARGEST_LENGTH, aligned, stage_row
from hpcluster.kernels.search.steps import ROWS
from hpcluster.kernels.search.strips import round_into, shift_of

# What is noted of a point. The last is the bits of an int32, and its owner may use it otherwise.
UNIT, SQUARE, ERROR, SHIFT = range(4)
_ROOT_ERROR = 7e-4  # √(7u), with room for all the errors that are a few u of a length
_LEAST_ERROR = 0.01  # against underflow


class Coded(NamedTuple):
    codes: np.ndarray  # (n, words padded to LANES) int32 or uint32
    notes: np.ndarray  # (n, 4) float32


@kernel
def encode(points: np.ndarray, origin: np.ndarray, scale: float, coded: Coded) -> None:
    """Round (points - origin) × scale, whose squared lengths must be finite in float32."""
    codes, notes = coded
    width = codes.shape[1] * per_word(codes)
    limit = np.float32(127 if per_word(codes) == 4 else LARGEST_COORDINATE)
    values = aligned(width, notes)
    values[:] = 0
    for point in range(len(points)):
        stage_row(points, point, min(point + 3, len(points) - 1), origin, scale, values, 0)
        largest = squares = errors = simd.zeros(np.float32, ROWS)
        for column in range(0, width, ROWS):
            some = simd.load(values, column, ROWS)
            largest = simd.maximum(largest, simd.absolute(some))
            squares = simd.fma(some, some, squares)
        unit = max(simd.greatest(largest) / limit, np.sqrt(simd.total(squares)) / LARGEST_LENGTH)
        unit = np.float32(max(unit, 1e-9))
        sums = whole_squares = simd.zeros(np.int32, ROWS)
        for column in range(0, width, ROWS):
            some = simd.load(values, column, ROWS) * (1 / unit)
            rounded, error = round_into(codes, point * codes.shape[1], column, some, limit + 0.25)
            sums, whole_squares = sums + rounded, whole_squares + rounded * rounded
            errors = simd.fma(error, error, errors)
        square = np.float64(unit) ** 2 * simd.total(whole_squares)
        error = 1.002 * unit * np.sqrt(simd.total(errors)) + _ROOT_ERROR * np.sqrt(square)
        shift = np.int32(simd.total(sums) * shift_of(codes))
        put(notes, 4 * point + UNIT, unit)
        put(notes, 4 * point + SQUARE, square)
        put(notes, 4 * point + ERROR, error + _LEAST_ERROR)
        put(notes, 4 * point + SHIFT, simd.reinterpret(shift, np.float32))


@inline
def distances(
    rows: Coded, row: int, products: Any, units: Any, squares: Any, errors: Any
) -> tuple[Any, Any]:
    """From a row to points with these products and notes, and their errors."""
    notes, at = rows.notes, 4 * row
    products = products - simd.reinterpret(get(notes, at + SHIFT), np.int32)
    factors = units * (np.float32(-2) * get(notes, at + UNIT))
    squares = squares + get(notes, at + SQUARE)
    squares = simd.fma(simd.convert(products, np.float32), factors, squares)
    return simd.sqrt(simd.maximum(squares, 0)), errors + get(notes, at + ERROR)


@inline
def _add(total: Any, codes: np.ndarray, at: int, values: Any) -> Any:
    return add_products(total, simd.load(codes, at, LANES), values)


@inline
def four_products(rows: Coded, row: int, centers: Coded, listed: np.ndarray, at: int) -> Any:
    """Of a row with the centres listed[at:][:4], whose bytes are unsigned, as in strips."""
    width, codes = rows.codes.shape[1], centers.codes
    a, b, c, d = get(listed, at), get(listed, at + 1), get(listed, at + 2), get(listed, at + 3)
    first = second = third = fourth = simd.zeros(codes, LANES)
    word, step = 0, simd.opaque(LANES)
    while True:
        values = simd.load(rows.codes, row * width + word, LANES)
        first = _add(first, codes, a * width + word, values)
        second = _add(second, codes, b * width + word, values)
        third = _add(third, codes, c * width + word, values)
        fourth = _add(fourth, codes, d * width + word, values)
        word += step
        if word >= width:
            break
    return simd.reinterpret(four_totals((first, second, third, fourth)), np.int32)


@inline
def four_notes(notes: np.ndarray, listed: np.ndarray, at: int) -> tuple[Any, Any, Any, Any]:
    """Each note of the points listed[at:][:4]."""
    a, b, c, d = get(listed, at), get(listed, at + 1), get(listed, at + 2), get(listed, at + 3)
    first, second = simd.load(notes, 4 * a, 4), simd.load(notes, 4 * b, 4)
    return transpose_four((first, second, simd.load(notes, 4 * c, 4), simd.load(notes, 4 * d, 4)))


@inline
def measure_finely(values: np.ndarray, floats: np.ndarray, center: int) -> Any:
    """The distance between a staged row and a centre, in float32."""
    width, squares = floats.shape[1], simd.zeros(np.float32, ROWS)
    for column in range(0, width, ROWS):
        deltas = simd.load(values, column, ROWS) - simd.load(floats, center * width + column, ROWS)
        squares = simd.fma(deltas, deltas, squares)
    return np.sqrt(simd.total(squares))


@inline
def fine_share(floats: np.ndarray) -> Any:
    """The error of `measure_finely` is at most this share of the two points' noted errors."""
    return np.float32((floats.shape[1] / ROWS + 16) * 2.0**-24 / _ROOT_ERROR)
