"""Centres and rows as the filter sees them: moved to one origin, scaled, and cut to words."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel, routine
from hpcluster.kernels.base.cost_codes import EUCLIDEAN
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.search.packing import per_word, store_coordinates

# In 16 bits, a coordinate and a length stay under these, so that products add up within int32.
LARGEST_COORDINATE, LARGEST_LENGTH = 32700.0, 46000.0
_LARGEST_SUM, _WORST_SUM = 2.1e9, 2**31 - 1  # of a base and a product
# In float32, centres are clamped against overflow. That only shortens distances, so lower bounds
# hold; an upper bound past TRUSTED is not used.
CLAMP, TRUSTED = 1e16, 1e9
NARROW = 8  # columns, which make four words of 16-bit pairs


class Panel(NamedTuple):
    """Centres, prepared for the filter. Centre k is padding that is never nearest."""

    exact: np.ndarray  # (k, d) float64
    words: np.ndarray  # (k + 1, padded) float32 or int32: (centre - origin) × scale / unit
    offsets: np.ndarray  # (k + 1,) float32: half the squared length
    bases: np.ndarray  # (k + 1,) words from which Euclid's sums start: offset / unit, or 0.0
    origin: np.ndarray  # (d padded to LANES,), float64 for float64 rows and otherwise float32
    scale: float
    metric: int
    unit: float  # centres near the origin get a finer grid than the rows'
    longest: float  # a bound on the centres' lengths, scaled
    rounding: float  # the furthest that cutting to 16 bits has moved a centre


@routine
def aligned(count: int, like: np.ndarray) -> np.ndarray:
    """Space for 32-bit values of the type of `like`, starting on a cache line."""
    space = np.empty(count + 16, like.dtype)
    start = (-simd.location(space, 0) & 63) >> 2
    return space[start : start + count]


@inline
def _stage(values: Any, origin: Any, scale: float, words: np.ndarray, at: int, column: int) -> None:
    values = (simd.convert(values, origin) - origin) * scale
    store_coordinates(words, at, column, simd.convert(values, np.float32))


@inline
def stage_row(
    rows: np.ndarray,
    row: int,
    ahead: int,
    origin: np.ndarray,
    scale: float,
    words: np.ndarray,
    at: int,
) -> None:
    """Write a row as words, from `at`, and meanwhile fetch row `ahead`."""
    d = rows.shape[1]
    whole = d & -LANES
    for column in range(0, whole, LANES):
        simd.prefetch(rows, ahead * d + column)
        if LANES * rows.itemsize > 64:  # two cache lines
            simd.prefetch(rows, ahead * d + column + LANES // 2)
        values = simd.load(rows, row * d + column, LANES)
        _stage(values, simd.load(origin, column, LANES), scale, words, at, column)
    simd.prefetch(rows, ahead * d + d - 1)
    if whole < d:
        values = simd.load_first(rows, row * d + whole, d - whole, LANES)
        _stage(values, simd.load(origin, whole, LANES), scale, words, at, whole)


@inline
def stage_narrow_row(
    rows: np.ndarray, row: int, ahead: int, origin: Any, scale: float, words: np.ndarray, at: int
) -> None:
    """As `stage_row`, for up to NARROW columns, whose `origin` is one vector."""
    d = rows.shape[1]
    simd.prefetch(rows, ahead * d + d - 1)
    _stage(simd.load_first(rows, row * d, d, NARROW), origin, scale, words, at, 0)


@kernel
def pack_rows(rows: np.ndarray, origin: np.ndarray, scale: float, packed: np.ndarray) -> None:
    for row in range(len(rows)):
        ahead = min(row + 3, len(rows) - 1)
        stage_row(rows, row, ahead, origin, scale, packed, row * packed.shape[1])


@inline
def _scaled(centers: np.ndarray, center: int, column: int, origin: np.ndarray, scale: float) -> Any:
    d = centers.shape[1]
    values = simd.load_first(centers, center * d + column, d - column, LANES)
    values = (values - simd.convert(simd.load(origin, column, LANES), np.float64)) * scale
    return simd.minimum(simd.maximum(values, -CLAMP), CLAMP)


@kernel
def fill_panel(
    centers: np.ndarray,
    origin: np.ndarray,
    scale: float,
    metric: int,
    words: np.ndarray,
    offsets: np.ndarray,
    bases: np.ndarray,
    sums: np.ndarray,
) -> tuple[float, float, float]:
    """Fill in the words, offsets, bases and coordinate sums. Returns unit, longest and rounding."""
    k, d = centers.shape
    rounded, unit, longest, rounding = per_word(words) == 2, 1.0, 0.0, 0.0
    if rounded:
        largest = simd.splat(0.0, LANES)
        for center in range(k):
            squares = simd.splat(0.0, LANES)
            for column in range(0, d, LANES):
                values = _scaled(centers, center, column, origin, scale)
                largest = simd.maximum(largest, simd.absolute(values))
                squares = simd.fma(values, values, squares)
            longest = max(longest, simd.total(squares))
        longest = np.sqrt(longest)
        unit = max(simd.greatest(largest) / LARGEST_COORDINATE, longest / LARGEST_LENGTH, 1e-3)
        if metric != EUCLIDEAN:  # these compare coordinates, so both need the one grid
            unit, rounding = 1.0, (0.0 if unit <= 1 else np.inf)
        else:
            unit = max(unit, longest * (LARGEST_LENGTH + longest / 2) / _LARGEST_SUM)
    for center in range(k):
        squares = total = errors = simd.splat(0.0, LANES)
        for column in range(0, d, LANES):
            values = wanted = _scaled(centers, center, column, origin, scale) * (1 / unit)
            if rounded:
                values = (wanted + 1.5 * 2.0**52) - 1.5 * 2.0**52
            errors = simd.fma(values - wanted, values - wanted, errors)
            squares, total = simd.fma(values, values, squares), total + values
            at = center * words.shape[1]
            store_coordinates(words, at, column, simd.convert(values, np.float32))
        rounding = max(rounding, simd.total(errors))
        sums[center] = simd.total(total)
        square = simd.total(squares)
        offsets[center], bases[center] = square * unit**2 / 2, 0
        if rounded and metric == EUCLIDEAN:
            base = square * unit / 2 + 0.5
            if base + LARGEST_LENGTH * np.sqrt(square) >= _WORST_SUM:
                base, rounding = 0.0, np.inf  # a centre so far out that rounding has lengthened it
            bases[center] = base
    for column in range(words.shape[1]):
        put(words, k * words.shape[1] + column, 0)
    offsets[k], bases[k], sums[k] = np.inf, _WORST_SUM if rounded else np.inf, 0
    rounding = np.sqrt(rounding) * unit * 1.001
    return unit, longest + rounding, rounding


@inline
def _median(values: np.ndarray, count: int) -> float:
    """Of 16 values, the first `count` of which are finite."""
    every, median = simd.load(values, 0, 16), -np.inf
    for at in range(count):
        if simd.count_bits(simd.bits(every < get(values, at))) <= count // 2:
            median = max(median, get(values, at))
    return median


@kernel
def measure_box(low: np.ndarray, high: np.ndarray, middle: np.ndarray) -> tuple[float, float]:
    """Set `middle`, and return how far the box reaches from it: along one column, and in all."""
    widest = square = 0.0
    for column in range(len(low)):
        middle[column] = (low[column] + high[column]) / 2
        side = max(high[column] - middle[column], middle[column] - low[column])
        widest, square = max(widest, side), square + side * side
    return widest, np.sqrt(square)


@kernel
def choose_frame(centers: np.ndarray, origin: np.ndarray) -> float:
    """Set `origin` amid the centres, and return their typical distance from it.

    Medians keep a few stray centres from spoiling the precision of the rest.
    """
    k, d = centers.shape
    count = min(k, 16)
    values, radii = np.full(16, np.inf), np.full(16, np.inf)
    radii[:count] = 0
    for column in range(d):
        for at in range(count):
            values[at] = centers[at * k // count, column]
        middle = _median(values, count)
        origin[column] = min(max(middle, -1e38), 1e38) if origin.itemsize == 4 else middle
        for at in range(count):
            radii[at] += (values[at] - origin[column]) ** 2
    return np.sqrt(_median(radii, count))
