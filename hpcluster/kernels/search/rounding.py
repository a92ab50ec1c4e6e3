"""Points rounded to 8 or 16 bits, each on a scale of its own, and the distances between them.

Each point notes how far rounding has moved it. By the triangle inequality, the distance between
two points is within the sum of their two errors of that between their codes.

That distance comes from X + C - 2·product, where X and C are the squared lengths. The product is
exact, and float32 then errs by at most 7u(X + C), with u = 2⁻²⁴. The root therefore errs by at most
√(7u) times the sum of the lengths, and each point's error includes its share.

A second code of the same kind holds what rounding took off, on a finer scale. Near-ties are
measured with both, which reads far less than the points themselves would.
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
_FINER = 254  # the second code, than the first


class Coded(NamedTuple):
    codes: np.ndarray  # (n, words padded to LANES) int32 or uint32
    notes: np.ndarray  # (n, 4) float32
    rests: np.ndarray  # the second codes
    fine_notes: np.ndarray  # (n, 2) float64: the squared length with both, and the second's shift


@inline
def _limit(codes: np.ndarray) -> Any:
    return np.float32(127 if per_word(codes) == 4 else LARGEST_COORDINATE)


@inline
def fine_error(codes: np.ndarray) -> float:
    """How far a point may lie from its two codes, in its unit, with what arithmetic adds."""
    return (0.501 / _FINER + 8 * 2.0**-24 * _limit(codes)) * np.sqrt(
        codes.shape[1] * per_word(codes)
    )


@kernel
def encode(points: np.ndarray, origin: np.ndarray, scale: float, coded: Coded) -> None:
    """Round (points - origin) × scale. One that overflows gets a square that is not finite."""
    codes, notes, rests, fine_notes = coded
    width, limit = codes.shape[1] * per_word(codes), _limit(codes)
    values = aligned(width, notes)
    values[:] = 0
    for point in range(len(points)):
        stage_row(points, point, min(point + 3, len(points) - 1), origin, scale, values, 0)
        largest = squares = simd.zeros(np.float32, ROWS)
        for column in range(0, width, ROWS):
            some = simd.load(values, column, ROWS)
            largest = simd.maximum(largest, simd.absolute(some))
            squares = simd.fma(some, some, squares)
        unit = max(simd.greatest(largest) / limit, np.sqrt(simd.total(squares)) / LARGEST_LENGTH)
        unit = np.float32(max(unit, 1e-9))
        sums = rest_sums = whole = mixed = small = simd.zeros(np.int32, ROWS)
        at, factor = point * codes.shape[1], np.float32(1) / unit
        for column in range(0, width, ROWS):
            some = simd.load(values, column, ROWS) * factor
            rounded, added = round_into(codes, at, column, some, limit + np.float32(0.25))
            rest = round_into(rests, at, column, added * -_FINER, 127)[0]
            sums, rest_sums, whole = sums + rounded, rest_sums + rest, whole + rounded * rounded
            mixed, small = mixed + rounded * rest, small + rest * rest
        squares_whole, squares_small = np.float64(simd.total(whole)), np.float64(simd.total(small))
        square = np.float64(unit) ** 2 * squares_whole
        error = unit * (
            np.sqrt(squares_small) / _FINER + fine_error(codes)
        ) + _ROOT_ERROR * np.sqrt(square)
        shift = np.int32(simd.total(sums) * shift_of(codes))
        further = (2 * simd.total(mixed) + squares_small / _FINER) / _FINER
        put(fine_notes, 2 * point, np.float64(unit) ** 2 * (squares_whole + further))
        put(fine_notes, 2 * point + 1, simd.total(rest_sums) * shift_of(codes))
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
def measure_finely(rows: Coded, row: int, centers: Coded, center: int) -> tuple[float, float]:
    """The distance between two points by both their codes, and its error."""
    width, first = rows.codes.shape[1], simd.zeros(rows.codes, LANES)
    second = third = fourth = first
    word, step = 0, simd.opaque(LANES)
    while word < width:
        values, at = simd.load(rows.codes, row * width + word, LANES), center * width + word
        first, second = (
            _add(first, centers.codes, at, values),
            _add(second, centers.rests, at, values),
        )
        values = simd.load(rows.rests, row * width + word, LANES)
        third, fourth = (
            _add(third, centers.codes, at, values),
            _add(fourth, centers.rests, at, values),
        )
        word += step
    sums = simd.reinterpret(four_totals((first, second, third, fourth)), np.int32)
    shift = np.float64(simd.reinterpret(get(rows.notes, 4 * row + SHIFT), np.int32))
    rest_shift = get(rows.fine_notes, 2 * row + 1)
    whole = simd.lane(sums, 0) - shift + (simd.lane(sums, 1) - shift) * (1 / _FINER)
    rest = simd.lane(sums, 2) - rest_shift + (simd.lane(sums, 3) - rest_shift) * (1 / _FINER)
    ours, theirs = (
        np.float64(get(rows.notes, 4 * row + UNIT)),
        get(centers.notes, 4 * center + UNIT),
    )
    square = get(rows.fine_notes, 2 * row) + get(centers.fine_notes, 2 * center)
    square -= 2 * ours * theirs * (whole + rest * (1 / _FINER))
    return np.sqrt(max(square, 0.0)), (ours + theirs) * fine_error(rows.codes)
