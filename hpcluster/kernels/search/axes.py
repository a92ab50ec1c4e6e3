"""Nearest centres of wide rows, by three tests of rising cost. The answer is exact.

1. A row's *sketch* is its first few principal coordinates and the length of the rest, rounded to 8
   or 16 bits. The distance between two sketches is at most that between their points, so sketches
   rule out nearly all centres.
2. The row meets the centres that are left in all its columns, rounded to 16 bits.
3. Those that 16 bits cannot tell apart are settled by the definition.

Why the first test is sound. Let the axes A have no singular value above 1. Then I - AᵀA is positive
semidefinite, and r(x) = √(|x|² - |Ax|²) obeys the triangle inequality, so that
|x - c|² = |A(x - c)|² + r(x - c)² ≥ |Ax - Ac|² + (r(x) - r(c))². The axes need be neither
orthogonal nor the same on all ranks. Clipping sketches to a box only brings them closer together,
and the distance by which rounding moves each one is measured and allowed for.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.search.packing import add_products, load_coordinates
from hpcluster.kernels.search.panel import Panel, aligned
from hpcluster.kernels.search.shortlists import SCAN, list_masks, settle, take_winner
from hpcluster.kernels.search.steps import ROWS
from hpcluster.kernels.search.strips import fetch_code, list_rows, multiply, round_into, shift_of
from hpcluster.kernels.search.tiles import Changes

NEVER = 2**30  # as a half square, for the padding
SQUARE, SKETCH_SQUARE, SHIFT, ERROR = range(4)  # what `sketch` notes of each point
_LEAST_SCORE = -0.6 * NEVER  # every centre has more, and the padding has less
_BATCH = 16  # rows that meet the strips together
# Centres whose products with those rows are kept at once. A few stay in the second cache, but a
# row without a label must see most of them before it knows how near its centre is.
_CHUNK, _UNLABELLED_CHUNK = 4096, 65536
_SLACK = 0.25  # covers the float32 arithmetic of making a sketch, in its own units


class Sketcher(NamedTuple):
    """How a point in 16 bits becomes its sketch."""

    axes: np.ndarray  # int32 strips; with none, the sketch has the point's own columns
    per_product: float  # turns a product with an axis into a coordinate
    origin: np.ndarray  # float32, one for each coordinate of a sketch
    scale: float
    limit: float


class Points(NamedTuple):
    """Rows or centres, as the first two tests see them."""

    packed: np.ndarray  # (n, words) int32
    sketches: np.ndarray  # (n, words) int32 or uint32
    notes: np.ndarray  # (n, 4) float64


class Targets(NamedTuple):
    """The centres."""

    strips: np.ndarray  # of their sketches
    half_squares: np.ndarray  # int32, of the sketches, rounded down
    handicaps: np.ndarray  # int32; as those, with a guess at what the sketches leave out
    squares: np.ndarray  # float64, of the centres in 16 bits
    error: float  # the furthest that rounding has moved a sketch
    scale: float  # the sketcher's


@inline
def _products(left: np.ndarray, row: int, right: np.ndarray, one: int, other: int) -> Any:
    """Of left[row] with right[one] and with right[other], whose additions overlap."""
    width = left.shape[1]
    first = second = simd.zeros(np.int32, LANES)
    whole = width & -LANES
    for word in range(0, whole, LANES):
        values = simd.load(left, row * width + word, LANES)
        first = add_products(first, values, simd.load(right, one * width + word, LANES))
        second = add_products(second, values, simd.load(right, other * width + word, LANES))
    n_left = width - whole
    if n_left:
        values = simd.load_first(left, row * width + whole, n_left, LANES)
        tail = simd.load_first(right, one * width + whole, n_left, LANES)
        first = add_products(first, values, tail)
        tail = simd.load_first(right, other * width + whole, n_left, LANES)
        second = add_products(second, values, tail)
    return simd.total(first), simd.total(second)


@inline
def _product(left: np.ndarray, row: int, right: np.ndarray, other: int) -> int:
    return _products(left, row, right, other, other)[0]


@kernel
def sketch(points: Points, unit: float, sketcher: Sketcher) -> None:
    """Fill in the sketches and notes of points whose 16-bit coordinates count `unit` each."""
    packed, sketches, notes = points
    width, n_columns = len(sketcher.origin), 2 * packed.shape[1]
    n_axes = len(sketcher.axes) // packed.shape[1]
    products, listed = aligned(_BATCH * (n_axes + 16), packed), np.empty(_BATCH, np.int32)
    values, factor = np.zeros(max(width, n_axes), np.float32), sketcher.per_product * unit
    for start in range(0, len(packed), _BATCH):
        count = min(_BATCH, len(packed) - start)
        list_rows(listed, start, count)
        multiply(sketcher.axes, 0, n_axes, packed, listed, 0, count, products, n_axes + 16)
        for row in range(start, start + count):
            square = _product(packed, row, packed, row) * unit * unit
            kept = simd.splat(0.0, LANES)
            for column in range(0, width if n_axes else n_columns, LANES):
                if n_axes:
                    whole = simd.load(products, (row - start) * (n_axes + 16) + column, LANES)
                else:
                    whole = load_coordinates(packed, row * packed.shape[1], column)
                along = simd.convert(whole, np.float64) * factor
                kept = simd.fma(along, along, kept)
                simd.store(values, column, simd.convert(along, np.float32))
            if n_axes:  # the last axis is zero, and lends its place
                put(values, width - 1, np.sqrt(max(square - simd.total(kept), 0.0)))
            squares = sums = simd.zeros(np.int32, LANES)
            errors = simd.zeros(np.float32, LANES)
            for column in range(0, width, LANES):
                moved = simd.load(values, column, LANES) - simd.load(sketcher.origin, column, LANES)
                rounded, error = round_into(
                    sketches,
                    row * sketches.shape[1],
                    column,
                    moved * sketcher.scale,
                    sketcher.limit,
                )
                squares, sums = squares + rounded * rounded, sums + rounded
                errors = simd.fma(error, error, errors)
            put(notes, 4 * row + SQUARE, square)
            put(notes, 4 * row + SKETCH_SQUARE, simd.total(squares))
            put(notes, 4 * row + SHIFT, simd.total(sums) * shift_of(sketches))
            put(notes, 4 * row + ERROR, np.sqrt(simd.total(errors)) + _SLACK)


@inline
def _guesses(
    products: np.ndarray, at: int, targets: Targets, start: int, stop: int, guesses: np.ndarray
) -> tuple[int, int]:
    """Among the centres start to stop, the nearest by its sketch, and the likeliest to be nearest.

    `guesses` gets the likeliest in each lane.
    """
    nearest = likeliest = simd.splat(np.int32(-(2**31)), ROWS)
    nearest_at = likeliest_at = simd.zeros(np.int32, ROWS)
    for center in range(start, stop, ROWS):
        own = simd.load(products, at + center - start, ROWS)
        scores = own - simd.load(targets.half_squares, center, ROWS)
        nearest_at = simd.where(scores > nearest, center, nearest_at)
        nearest = simd.maximum(scores, nearest)
        scores = own - simd.load(targets.handicaps, center, ROWS)
        likeliest_at = simd.where(scores > likeliest, center, likeliest_at)
        likeliest = simd.maximum(scores, likeliest)
    simd.store(guesses, 0, likeliest_at)
    one = simd.lowest_bit(simd.bits(nearest == simd.greatest(nearest)))
    other = simd.lowest_bit(simd.bits(likeliest == simd.greatest(likeliest)))
    return simd.lane(nearest_at, one) + one, get(guesses, other) + other


@inline
def _least_score(square: float, notes: np.ndarray, row: int, targets: Targets, doubt: float) -> Any:
    """That of any centre which may be nearer to the row than one at this squared distance."""
    reach = (np.sqrt(max(square, 0.0)) + doubt) * targets.scale
    reach += get(notes, 4 * row + ERROR) + targets.error
    least = (get(notes, 4 * row + SKETCH_SQUARE) - reach * reach) / 2 + get(notes, 4 * row + SHIFT)
    return np.int32(max(least - 1, _LEAST_SCORE))


@inline
def _survivors(
    products: np.ndarray,
    at: int,
    targets: Targets,
    start: int,
    stop: int,
    least: int,
    masks: np.ndarray,
    found: np.ndarray,
) -> int:
    """List the centres whose score is at least `least`."""
    for center in range(start, stop, SCAN):
        scores = simd.load(products, at + center - start, SCAN)
        mask = simd.bits(scores - simd.load(targets.half_squares, center, SCAN) >= least)
        put(masks, (center - start) // SCAN, mask)
    return list_masks(masks, (stop - start) // SCAN, start, found, 0)


@inline
def _square_to(points: Points, row: int, panel: Panel, targets: Targets, center: int) -> float:
    product = _product(points.packed, row, panel.words, center)
    return get(points.notes, 4 * row) + get(targets.squares, center) - 2 * panel.unit * product


@kernel
def search_rows(
    rows: np.ndarray,
    labels: np.ndarray,
    first: int,
    points: Points,
    panel: Panel,
    targets: Targets,
    changes: Changes,
    n_changed: int,
) -> int:
    """Relabel the rows from `first`, which `points` stand for. Labels that they have speed it up.

    It adds to the `n_changed` changes listed so far, and returns their count.
    """
    k, n, notes = len(panel.exact), len(points.packed), points.notes
    chunk = _CHUNK if n and get(labels, first) >= 0 else _UNLABELLED_CHUNK
    chunk = min(chunk, len(targets.half_squares))
    stride, listed = chunk + 16, np.empty(_BATCH, np.int32)
    products, masks = aligned(_BATCH * stride, listed), np.empty(chunk // SCAN, np.int64)
    found, squares = np.empty(chunk + SCAN, np.int32), np.empty(chunk + 2)
    guesses = np.empty(ROWS, np.int32)
    winners, bests = np.empty(_BATCH, np.int32), np.empty(_BATCH)
    # Twice the most by which rounding to 16 bits changes a distance, with room for float64's own.
    doubt = 2 * (0.51 * np.sqrt(panel.exact.shape[1]) + panel.rounding) + 0.01
    for batch in range(0, n, _BATCH):
        count = min(_BATCH, n - batch)
        list_rows(listed, batch, count)
        for start in range(0, k, chunk):
            stop = min(start + chunk, len(targets.half_squares))
            multiply(
                targets.strips, start, stop, points.sketches, listed, 0, count, products, stride
            )
            for line in range(count):
                row, winner, best = batch + line, get(winners, line), get(bests, line)
                label = get(labels, first + row)
                if not start:
                    fetch_code(points.packed, min(row + _BATCH, n - 1))
                    fetch_code(points.sketches, min(row + _BATCH, n - 1))
                    winner, best = label, np.inf
                    if label >= 0:
                        best = _square_to(points, row, panel, targets, label)
                reach, at = best, line * stride
                if label < 0:
                    for guess in _guesses(products, at, targets, start, stop, guesses):
                        reach = min(reach, _square_to(points, row, panel, targets, guess))
                for _ in range(2):
                    least = _least_score(reach, notes, row, targets, doubt)
                    n_found = _survivors(products, at, targets, start, stop, least, masks, found)
                    if n_found < 3 * ROWS:
                        break
                    before = reach  # so many are left that a better guess will pay
                    _guesses(products, at, targets, start, stop, guesses)
                    for lane in range(ROWS):
                        guess = min(get(guesses, lane) + lane, k - 1)
                        reach = min(reach, _square_to(points, row, panel, targets, guess))
                    if reach >= before:
                        break
                put(found, n_found, max(winner, 0))
                square = get(notes, 4 * row + SQUARE)
                for place in range(0, n_found, 2):
                    one, other = get(found, place), get(found, place + 1)
                    dots = _products(points.packed, row, panel.words, one, other)
                    put(squares, place, get(targets.squares, one) - 2 * panel.unit * dots[0])
                    put(squares, place + 1, get(targets.squares, other) - 2 * panel.unit * dots[1])
                put(squares, n_found, best)
                held, second = winner, np.inf
                for place in range(n_found):
                    center = get(found, place)
                    own = np.inf if center == held else square + get(squares, place)
                    put(squares, place, own)
                    second = min(second, max(best, own))
                    winner, best = center if own < best else winner, min(best, own)
                most = (np.sqrt(max(best, 0.0)) + doubt) ** 2
                if second <= most:
                    winner = settle(
                        rows, first + row, panel.exact, found, squares, n_found + 1, most
                    )
                    best = _square_to(points, row, panel, targets, winner)
                put(winners, line, winner)
                put(bests, line, best)
        for line in range(count):
            n_changed = take_winner(
                labels, first + batch + line, get(winners, line), changes, n_changed
            )
    return n_changed
