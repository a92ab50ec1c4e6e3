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
from hpcluster.kernels.base.compile import bare, inline, kernel
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.search.packing import add_products, load_coordinates
from hpcluster.kernels.search.panel import Panel, aligned
from hpcluster.kernels.search.shortlists import SCAN, list_bits, settle, take_winner
from hpcluster.kernels.search.steps import PRODUCTS, ROWS, STEP, step_sums
from hpcluster.kernels.search.strips import fetch_code, list_rows, multiply, round_into, shift_of
from hpcluster.kernels.search.tiles import Changes

SQUARE, SKETCH_SQUARE, SHIFT, ERROR = range(4)  # what `sketch` notes of each point
_BATCH = 16  # rows that go through each stage together
# So many rows meet a chunk of the centres, whose sketches meanwhile stay in the second cache.
_SWEEP, _CHUNK_WORDS = 2048, 1 << 17
_MOST_CHUNK = 1 << 16  # places in it have 16 bits
_CACHED_WORDS = 1 << 21  # of all the centres; more are fetched before they are measured
_FEW_LEFT = 6  # for more, it pays to measure the likeliest first
# A *gap* is half the square between two sketches, and a little more so that it is at least 2. Its
# *key* is 16 bits of it as a float32: five of the exponent, and the first eleven of the mantissa.
_LIFT, _DROPPED_BITS, _FIRST_EXPONENT, _NO_KEY = 3, 12, 128 << 23, 0xFFFF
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
    handicaps: np.ndarray  # float32, a guess at what the sketches leave out of a gap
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


class _Lists(NamedTuple):
    """Scratch space for a batch of rows and a chunk of centres."""

    rows: np.ndarray
    keys: np.ndarray  # a line for each row
    masks: np.ndarray  # of one row, each followed by its first centre
    found: np.ndarray  # the centres that the rows have yet to rule out
    ends: np.ndarray  # of each row's, after a zero
    squares: np.ndarray  # to one row's


@inline
def _keys_of(gaps: Any) -> Any:
    """No key falls as its gap grows."""
    bits = simd.reinterpret(simd.convert(gaps, np.float32), np.int32)
    return simd.convert(bits >> _DROPPED_BITS, np.uint16)


@inline
def _put_keys(keys: np.ndarray, at: int, half_squares: Any, lift: Any, products: Any) -> None:
    simd.store(keys, at, _keys_of(half_squares + lift - simd.reinterpret(products, np.int32)))


@bare
def _fill_keys(
    points: Points, count: int, targets: Targets, start: int, stop: int, lists: _Lists
) -> None:
    """Of the first `count` listed rows with the centres start to stop."""
    codes, strips, keys, stride = points.sketches, targets.strips, lists.keys, lists.keys.shape[1]
    n_words, lifts = codes.shape[1], lists.found
    for line in range(_BATCH):
        at = 4 * get(lists.rows, line)
        half_square = np.int64(get(points.notes, at + SKETCH_SQUARE)) >> 1
        put(lifts, line, half_square + np.int64(get(points.notes, at + SHIFT)) + _LIFT)
    for center in range(start, stop, ROWS):
        at = center * n_words
        ahead = simd.location(strips, at + n_words * ROWS)
        for line in range(0, count, STEP):
            sums = step_sums(strips, at, n_words, codes, lists.rows, line, PRODUCTS, ahead)
            half_squares = simd.load(targets.half_squares, center, ROWS)
            for step in range(STEP):
                place = (line + step) * stride + center - start
                _put_keys(keys, place, half_squares, get(lifts, line + step), sums[step])
    for line in range(count):
        simd.store(keys, line * stride + stop - start, simd.splat(np.uint16(_NO_KEY), SCAN))


@inline
def _least_place(keys: np.ndarray, at: int, count: int) -> int:
    """Of the least among `count` keys."""
    least, places = simd.load(keys, at, SCAN), simd.zeros(np.uint16, SCAN)
    for place in range(SCAN, count, SCAN):
        some = simd.load(keys, at + place, SCAN)
        places, least = simd.where(some < least, place, places), simd.minimum(some, least)
    lane = simd.lowest_bit(simd.bits(least == simd.least(least)))
    return np.int64(simd.lane(places, lane)) + lane


@inline
def _limit(square: float, notes: np.ndarray, row: int, targets: Targets, doubt: float) -> Any:
    """The largest key of a centre that may be nearer to the row than one at this square."""
    reach = (np.sqrt(max(square, 0.0)) + doubt) * targets.scale
    reach += get(notes, 4 * row + ERROR) + targets.error
    gap = np.int32(min(reach * reach / 2 + _LIFT + 1, 2.0**31 - 1))
    return simd.lane(_keys_of(simd.splat(gap, 1)), 0)


@inline
def _list_within(lists: _Lists, line: int, start: int, stop: int, limit: Any) -> int:
    """List a row's centres whose keys are within the limit. Returns where the list ends."""
    masks, count, at = lists.masks, 0, line * lists.keys.shape[1] - start
    for center in range(start, stop, SCAN):  # most masks are empty, and a branch would be slow
        mask = simd.bits(simd.load(lists.keys, at + center, SCAN) <= limit)
        put(masks, count, mask)
        put(masks, count + 1, center)
        count += 2 * (mask != 0)
    end = get(lists.ends, line)
    for place in range(0, count, 2):
        end = list_bits(get(masks, place), get(masks, place + 1), lists.found, end)
    return end


@inline
def _likeliest(lists: _Lists, line: int, start: int, end: int, targets: Targets) -> int:
    """Of a row's listed centres, to be its nearest."""
    likeliest, least, at = 0, np.float32(np.inf), line * lists.keys.shape[1] - start
    for place in range(get(lists.ends, line), end):
        center = get(lists.found, place)
        bits = np.int32((np.int32(get(lists.keys, at + center)) << _DROPPED_BITS) + _FIRST_EXPONENT)
        gap = simd.reinterpret(bits, np.float32) + get(targets.handicaps, center)
        likeliest, least = center if gap < least else likeliest, min(gap, least)
    return likeliest


@inline
def _shorten(lists: _Lists, line: int, start: int, end: int, limit: Any) -> int:
    """As `_list_within`, for a lower limit."""
    kept, at = get(lists.ends, line), line * lists.keys.shape[1] - start
    for place in range(kept, end):
        center = get(lists.found, place)
        put(lists.found, kept, center)
        kept += get(lists.keys, at + center) <= limit
    return kept


@inline
def _square_to(points: Points, row: int, panel: Panel, targets: Targets, center: int) -> float:
    product = _product(points.packed, row, panel.words, center)
    return get(points.notes, 4 * row) + get(targets.squares, center) - 2 * panel.unit * product


@inline
def _fetch_center(panel: Panel, targets: Targets, center: int) -> None:
    fetch_code(panel.words, center)
    simd.prefetch(targets.squares, center)


@inline
def _choose(
    rows: np.ndarray,
    first: int,
    row: int,
    points: Points,
    panel: Panel,
    targets: Targets,
    found: np.ndarray,
    squares: np.ndarray,
    held: int,
    best: float,
    doubt: float,
) -> tuple[int, float]:
    """The nearest of the centres `found`, and the one `held` at the square `best`, and its square.

    `found` has a spare place at its end.
    """
    count, square = len(found) - 1, get(points.notes, 4 * row + SQUARE)
    following, winner, second = get(found, count), held, np.inf
    put(found, count, held)
    for place in range(0, count, 2):
        one, other = get(found, place), get(found, place + 1)
        dots = _products(points.packed, row, panel.words, one, other)
        put(squares, place, square + get(targets.squares, one) - 2 * panel.unit * dots[0])
        put(squares, place + 1, square + get(targets.squares, other) - 2 * panel.unit * dots[1])
    put(squares, count, best)
    for place in range(count):
        own = get(squares, place)
        second = min(second, max(best, own))
        winner, best = get(found, place) if own < best else winner, min(best, own)
    most = (np.sqrt(max(best, 0.0)) + doubt) ** 2
    if second <= most:
        winner = settle(rows, first + row, panel.exact, found, squares, count + 1, most)
        best = _square_to(points, row, panel, targets, winner)
    put(found, count, following)
    return winner, best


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
    # A row without a label must see most centres before it knows how near its own is.
    most = _CHUNK_WORDS // points.sketches.shape[1] if n and get(labels, first) >= 0 else k
    n_chunks = -(-k // min(max(most, SCAN), _MOST_CHUNK))
    chunk = -(-k // (n_chunks * SCAN)) * SCAN
    stride, listed = chunk + SCAN + SCAN // 2, np.empty(_BATCH, np.int32)
    lists = _Lists(
        listed,
        aligned(_BATCH * stride // 2, listed).view(np.uint16).reshape(_BATCH, stride),
        np.empty(2 * chunk // SCAN + 2, np.int64),
        np.empty(_BATCH * chunk + SCAN, np.int32),
        np.zeros(_BATCH + 1, np.int64),
        np.empty(chunk + 2),
    )
    winners, bests = np.empty(_SWEEP, np.int32), np.empty(_SWEEP)
    are_far = panel.words.size > _CACHED_WORDS
    # Twice the most by which rounding to 16 bits changes a distance, with room for float64's own.
    doubt = 2 * (0.51 * np.sqrt(panel.exact.shape[1]) + panel.rounding) + 0.01
    for sweep in range(0, n, _SWEEP):
        size = min(_SWEEP, n - sweep)
        for start in range(0, k, chunk):
            stop = min(start + chunk, k)
            for batch in range(0, size, _BATCH):
                count = min(_BATCH, size - batch)
                list_rows(listed, sweep + batch, count)
                for row in range(sweep + batch, sweep + batch + count):
                    fetch_code(points.sketches, min(row + _BATCH, n - 1))
                    if not start:
                        fetch_code(points.packed, row)
                        _fetch_center(panel, targets, max(get(labels, first + row), 0))
                _fill_keys(points, count, targets, start, stop, lists)
                for line in range(count if not start else 0):
                    winner = np.int64(get(labels, first + sweep + batch + line))
                    if winner < 0:
                        winner = _least_place(lists.keys, line * stride, stop)
                        _fetch_center(panel, targets, winner)
                    put(winners, batch + line, winner)
                for line in range(count):
                    winner = get(winners, batch + line)
                    if not start:
                        best = _square_to(points, get(listed, line), panel, targets, winner)
                        put(bests, batch + line, best)
                    place = winner - start if start <= winner < stop else stop - start
                    put(lists.keys, line * stride + place, _NO_KEY)
                for line in range(count):
                    row, best = get(listed, line), get(bests, batch + line)
                    limit = _limit(best, notes, row, targets, doubt)
                    end = _list_within(lists, line, start, stop, limit)
                    if end - get(lists.ends, line) > _FEW_LEFT:
                        guess = _likeliest(lists, line, start, end, targets)
                        best = min(best, _square_to(points, row, panel, targets, guess))
                        limit = _limit(best, notes, row, targets, doubt)
                        end = _shorten(lists, line, start, end, limit)
                    put(lists.ends, line + 1, end)
                    for place in range(get(lists.ends, line), end if are_far else 0):
                        _fetch_center(panel, targets, get(lists.found, place))
                for line in range(count):
                    low, high = get(lists.ends, line), get(lists.ends, line + 1)
                    if low < high:
                        winner, best = _choose(
                            rows, first, get(listed, line), points, panel, targets,
                            lists.found[low : high + 1], lists.squares,
                            get(winners, batch + line), get(bests, batch + line), doubt,
                        )  # fmt: skip
                        put(winners, batch + line, winner)
                        put(bests, batch + line, best)
        for at in range(size):
            n_changed = take_winner(
                labels, first + sweep + at, get(winners, at), changes, n_changed
            )
    return n_changed
