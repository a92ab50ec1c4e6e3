"""Costs and nearest centres of sparse rows.

A row's cost is Σ(x - c)² over its entries, plus the rest of the centre's squared length. All sums
run in column order, so the rest is never negative and a row costs exactly 0 at its own copy. A huge
column would round that rest away, so where a row has it too, the rest is taken among the others.

The filter keeps the centres term by term as 16-bit multiples of each centre's unit, so an entry
meets all of them in a cache line or a few. With n entries, its x·c is off by at most
|x|₁·unit/2 for the table and (n + 8)·2⁻²⁴·|x||c| for the float32 sum.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.base.squares import transpose
from hpcluster.source import Csr

NARROW, WIDE = LANES, 4 * LANES  # centres that meet an entry together
_TICKS = 32767
_MOST_ENTRIES = 1 << 16  # beyond this, and these sizes, float32 sums have no proven error
_SMALLEST, _LARGEST = 1e-25, 1e25
_AHEAD = 64  # entries
_STRIP = 256  # columns transposed at a time
_HUGE = 2.0**-20  # a coordinate with this share of its centre's squared length is not a lesser one
_MOST_HUGE_COLUMNS = 8


class Postings(NamedTuple):
    """Centres, prepared for the filter. The padding is never nearest."""

    exact: np.ndarray  # (k, d) float64
    terms: np.ndarray  # (d, k padded) int16
    units: np.ndarray  # (k padded,) float64
    squares: np.ndarray  # squared lengths
    lengths: np.ndarray
    lessers: np.ndarray  # see `_lesser_square`


@inline
def fetch_row(rows: Csr, row: int) -> None:
    """Ask for a row that will be needed soon."""
    for entry in range(get(rows.indptr, row), get(rows.indptr, row + 1) + 7, 8):
        simd.prefetch(rows.data, entry)
        simd.prefetch(rows.indices, entry)


@inline
def _cost(
    rows: Csr, row: int, centers: np.ndarray, center: int, square: float, lesser: float
) -> float:
    inside = covered = 0.0
    first = center * centers.shape[1]
    for entry in range(get(rows.indptr, row), get(rows.indptr, row + 1)):
        coordinate = get(centers, first + get(rows.indices, entry))
        delta = np.float64(get(rows.data, entry)) - coordinate
        inside += delta * delta
        covered += coordinate * coordinate
    cost = inside + (square - covered)
    if lesser < 0 or 2 * cost >= _HUGE * square:
        return cost
    covered = 0.0  # so low a cost means that the row stores every huge column
    for entry in range(get(rows.indptr, row), get(rows.indptr, row + 1)):
        coordinate = get(centers, first + get(rows.indices, entry))
        covered += coordinate * coordinate if coordinate * coordinate < _HUGE * square else 0.0
    return inside + (lesser - covered)


@inline
def _lesser_square(centers: np.ndarray, center: int, square: float, largest: float) -> float:
    """A centre's squared length without its huge columns, or -1 if a few do not make up most."""
    if _MOST_HUGE_COLUMNS * largest * largest < square:
        return -1.0
    lesser, d = 0.0, centers.shape[1]
    for at in range(center * d, (center + 1) * d):
        term = get(centers, at) * get(centers, at)
        lesser += term if term < _HUGE * square else 0.0
    return lesser


@kernel
def squared_lengths(centers: np.ndarray) -> np.ndarray:
    """(k, 2): each centre's, whole and as `_lesser_square` gives it."""
    k, d = centers.shape
    squares = np.empty((k, 2))
    for center in range(k):
        square = largest = 0.0
        for at in range(center * d, (center + 1) * d):
            square += get(centers, at) * get(centers, at)
            largest = max(largest, abs(get(centers, at)))
        squares[center, 0] = square
        squares[center, 1] = _lesser_square(centers, center, square, largest)
    return squares


@kernel
def own_costs(
    rows: Csr, order: np.ndarray, labels: np.ndarray, centers: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """Each row's cost at its label's centre, visiting them in `order`. Empty labels are all 0."""
    costs = np.empty(len(order))
    for at in range(len(order)):
        simd.prefetch(rows.indptr, get(order, min(at + 8, len(order) - 1)))
        fetch_row(rows, get(order, min(at + 4, len(order) - 1)))
        row = get(order, at)
        label = get(labels, row) if len(labels) else 0
        square, lesser = get(squares, 2 * label), get(squares, 2 * label + 1)
        put(costs, row, _cost(rows, row, centers, label, square, lesser))
    return costs


@kernel
def measure_centers(
    table: Postings, previous: np.ndarray, moves: np.ndarray, chosen: tuple[int, int]
) -> None:
    """Renew the chosen centres' units and lengths, and note how far each is from `previous`."""
    centers, d = table.exact, table.exact.shape[1]
    for center in range(chosen[0], chosen[1]):
        square = largest = move = 0.0
        for at in range(center * d, (center + 1) * d):
            value = get(centers, at)
            delta = value - get(previous, at)
            square += value * value
            move += delta * delta
            largest = max(largest, abs(value))
        moves[center] = np.sqrt(move) + 1e-150  # covers moves whose squares underflow
        table.units[center] = max(largest / _TICKS, 1e-300)
        table.squares[center], table.lengths[center] = square, np.sqrt(square)
        table.lessers[center] = _lesser_square(centers, center, square, largest)


@kernel
def fill_terms(table: Postings, columns: tuple[int, int]) -> None:
    (k, d), width = table.exact.shape, table.terms.shape[1]
    strip, square = np.zeros(LANES * _STRIP, np.int32), np.empty(LANES * LANES, np.int32)
    for start in range(columns[0], columns[1], _STRIP):
        count = min(_STRIP, columns[1] - start)
        for first in range(0, k, LANES):
            for center in range(first, min(first + LANES, k)):
                scale = 1 / table.units[center]
                for at in range(0, count, 8):
                    values = simd.load_first(table.exact, center * d + start + at, count - at, 8)
                    rounded = simd.reinterpret(values * scale + 1.5 * 2.0**52, np.int64)
                    place = (center - first) * _STRIP + at
                    simd.store(strip, place, simd.convert(rounded, np.int32))
            for at in range(0, count, LANES):
                transpose(strip, at, _STRIP, square, 0, LANES)
                for line in range(min(LANES, count - at)):
                    ticks = simd.convert(simd.load(square, line * LANES, LANES), np.int16)
                    simd.store(table.terms, (start + at + line) * width + first, ticks)


@inline
def _add_entry(sums: Any, rows: Csr, entry: int, terms: np.ndarray, first: int, n: int) -> Any:
    width, value = terms.shape[1], np.float32(get(rows.data, entry))
    at = get(rows.indices, entry) * width + first
    s0, s1, s2, s3 = sums
    s0 = simd.fma(simd.convert(simd.load(terms, at, LANES), np.float32), value, s0)
    if n > 1:
        s1 = simd.fma(simd.convert(simd.load(terms, at + LANES, LANES), np.float32), value, s1)
    if n > 2:
        s2 = simd.fma(simd.convert(simd.load(terms, at + 2 * LANES, LANES), np.float32), value, s2)
        s3 = simd.fma(simd.convert(simd.load(terms, at + 3 * LANES, LANES), np.float32), value, s3)
    return s0, s1, s2, s3


@inline
def _products(
    rows: Csr, start: int, stop: int, terms: np.ndarray, products: np.ndarray, first: int, n: int
) -> None:
    """The row's products with n = 1, 2 or 4 vectors of centres, from centre `first`."""
    width, ahead = terms.shape[1], _AHEAD if stop + _AHEAD < len(rows.indices) else 0
    zero = simd.splat(np.float32(0), LANES)
    even = odd = zero, zero, zero, zero
    for entry in range(start, stop - 1, 2):
        for later in range(entry + ahead, entry + ahead + 2):
            if n <= 2:
                simd.prefetch_near(terms, get(rows.indices, later) * width + first)
            else:
                simd.prefetch(terms, get(rows.indices, later) * width + first)
                simd.prefetch(terms, get(rows.indices, later) * width + first + 2 * LANES)
        even = _add_entry(even, rows, entry, terms, first, n)
        odd = _add_entry(odd, rows, entry + 1, terms, first, n)
    if (stop - start) % 2:
        even = _add_entry(even, rows, stop - 1, terms, first, n)
    for which in range(n):
        simd.store(products, first + which * LANES, even[which] + odd[which])


@inline
def _norms(data: np.ndarray, start: int, stop: int) -> tuple[float, float]:
    """Σ|x| and Σx²."""
    magnitudes = squares = simd.splat(0.0, 8)
    for entry in range(start, stop, 8):
        values = simd.convert(simd.load_first(data, entry, min(stop - entry, 8), 8), np.float64)
        magnitudes += simd.absolute(values)
        squares = simd.fma(values, values, squares)
    return simd.total(magnitudes), simd.total(squares)


@inline
def _cost_in(rows: Csr, row: int, table: Postings, center: int) -> float:
    square, lesser = get(table.squares, center), get(table.lessers, center)
    return _cost(rows, row, table.exact, center, square, lesser)


@inline
def _nearest(
    rows: Csr, row: int, table: Postings, products: np.ndarray, lowers: np.ndarray
) -> tuple[int, float]:
    """The row's label, and a lower bound on how much further off every other centre is."""
    (k, d), width = table.exact.shape, table.terms.shape[1]
    start, stop = get(rows.indptr, row), get(rows.indptr, row + 1)
    magnitude, square = _norms(rows.data, start, stop)
    rounding = (d + 8) * 2.0**-50  # of the definition, relative to |x|² + |c|²
    upper = rival = np.inf
    if stop - start > _MOST_ENTRIES or (magnitude and not _SMALLEST < magnitude < _LARGEST):
        for center in range(k):
            put(lowers, center, 0.0)
    else:
        for first in range(0, width, WIDE):
            if width - first >= WIDE:  # constant counts give loops without branches
                _products(rows, start, stop, table.terms, products, first, 4)
            elif width - first > LANES:
                _products(rows, start, stop, table.terms, products, first, 2)
            else:
                _products(rows, start, stop, table.terms, products, first, 1)
        per_length = (stop - start + 8) * 2.0**-22 * np.sqrt(square)
        uppers = simd.splat(np.inf, 8)
        for first in range(0, k, 8):
            units, squares = simd.load(table.units, first, 8), simd.load(table.squares, first, 8)
            squares += square
            costs = squares - simd.convert(simd.load(products, first, 8), np.float64) * units * 2
            errors = units * (1.05 * magnitude) + simd.load(table.lengths, first, 8) * per_length
            errors += squares * rounding + 1e-300
            simd.store(lowers, first, costs - errors)
            uppers = simd.minimum(uppers, costs + errors)
        upper = simd.least(uppers)

    leader, least = -1, -1.0  # the cost is not worked out while the leader has no rival
    rivals = simd.splat(np.inf, 8)
    for first in range(0, k, 56):
        close = 0
        for at in range(0, min(k - first, 56), 8):
            bounds = simd.load(lowers, first + at, 8)
            rivals = simd.minimum(rivals, simd.where(bounds <= upper, np.inf, bounds))
            close |= simd.bits(bounds <= upper) << at
        close &= (1 << min(k - first, 56)) - 1
        while close:
            center, close = first + simd.lowest_bit(close), close & (close - 1)
            if leader < 0:
                leader = center
                continue
            if least < 0:
                least = _cost_in(rows, row, table, leader)
            exact = _cost_in(rows, row, table, center)
            if exact < least:
                leader, least = center, exact
    if least >= 0 or upper == np.inf:
        return leader, 0.0
    rival = np.sqrt(min(simd.least(rivals), 1e300))
    return leader, rival - np.sqrt(upper) - 8 * np.sqrt(rounding) * (np.sqrt(square) + rival)


@kernel
def search_rows(
    rows: Csr,
    table: Postings,
    labels: np.ndarray,
    gaps: np.ndarray,
    lost: np.ndarray,
    moved: np.ndarray,
    previous: np.ndarray,
) -> int:
    """Relabel the rows, list those that change, and count them.

    Unless `gaps` is empty, a row is skipped while its gap exceeds what its cluster has `lost`.
    """
    products = np.zeros(table.terms.shape[1] + WIDE, np.float32)
    lowers, n_moved = np.zeros(len(table.units)), 0
    for row in range(len(labels)):
        old = get(labels, row)
        if len(gaps) and old >= 0 and get(gaps, row) > get(lost, old):
            continue
        label, gap = _nearest(rows, row, table, products, lowers)
        if len(gaps):
            put(gaps, row, (gap + get(lost, label)) * (1 - 2.0**-50))
        if label != old:
            put(labels, row, label)
            put(moved, n_moved, row)
            put(previous, n_moved, old)
            n_moved += 1
    return n_moved
