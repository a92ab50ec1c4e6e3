"""What the owner of a cluster does with its rounded rows: add them up, and cut them in two.

Vectors here have 16 lanes on every processor, and nothing is fused, so the bits are the same.
"""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.search.packing import load_coordinates, per_word
from hpcluster.kernels.search.strips import fetch_code

_LINE = 64  # bytes in a line of the cache
_MOST_SWEEPS = 4
_LEAST_PROGRESS = 1.02  # of a cut's gain in a sweep


@kernel
def stable_order(labels: np.ndarray) -> np.ndarray:
    """What sorts small labels that are not negative, by counting them."""
    most = 0
    for label in labels:
        most = max(most, label)
    starts, order = np.zeros(most + 2, np.int64), np.empty(len(labels), np.int64)
    for label in labels:
        put(starts, label + 1, get(starts, label + 1) + 1)
    for label in range(most):
        put(starts, label + 1, get(starts, label + 1) + get(starts, label))
    for place in range(len(labels)):
        label = get(labels, place)
        put(order, get(starts, label), place)
        put(starts, label, get(starts, label) + 1)
    return order


@kernel
def copy_rows(source: np.ndarray, places: np.ndarray, rows: np.ndarray, lines: np.ndarray) -> None:
    """Set rows[line] = source[places[line]] for each of the `lines`. Both arrays are of bytes."""
    width = rows.shape[1]
    whole, lead = width & -_LINE, 2 + 4096 // (width + _LINE)
    for index in range(len(lines)):
        line = get(lines, index)
        ahead = get(places, get(lines, min(index + lead, len(lines) - 1))) * width
        out_of, into = get(places, line) * width, line * width
        for column in range(0, whole, _LINE):
            simd.prefetch(source, ahead + column)
            simd.store(rows, into + column, simd.load(source, out_of + column, _LINE))
        simd.prefetch(source, ahead + width - 1)
        for column in range(whole, width):
            put(rows, into + column, get(source, out_of + column))


@kernel
def add_codes(
    sums: np.ndarray, codes: np.ndarray, rows: np.ndarray, clusters: np.ndarray, masses: np.ndarray
) -> None:
    """Add masses[i] × codes[rows[i]] to the integer sums[clusters[i]], for each i."""
    width = sums.shape[1]
    for index in range(len(rows)):
        row, ahead = get(rows, index), min(index + 4, len(rows) - 1)
        fetch_code(codes, get(rows, ahead))
        at, later = get(clusters, index) * width, get(clusters, ahead) * width
        mass = get(masses, index)
        for column in range(0, width, LANES):
            simd.prefetch(sums, later + column)
            values = simd.convert(load_coordinates(codes, row * codes.shape[1], column), sums)
            simd.store(sums, at + column, simd.load(sums, at + column, LANES) + values * mass)


@inline
def _dot(left: np.ndarray, at: int, right: np.ndarray) -> float:
    even = odd = simd.zeros(np.float32, 16)
    for column in range(0, len(right) - 16, 32):
        even += simd.load(left, at + column, 16) * simd.load(right, column, 16)
        odd += simd.load(left, at + column + 16, 16) * simd.load(right, column + 16, 16)
    if len(right) & 16:
        even += simd.load(left, at + len(right) - 16, 16) * simd.load(right, len(right) - 16, 16)
    return np.float64(simd.total(even + odd))


@inline
def _add(total: np.ndarray, rows: np.ndarray, at: int, factor: float) -> None:
    for column in range(0, len(total), 16):
        values = simd.load(rows, at + column, 16) * np.float32(factor)
        simd.store(total, column, simd.load(total, column, 16) + values)


@inline
def _clear(vector: np.ndarray) -> None:
    for column in range(0, len(vector), 16):
        simd.store(vector, column, simd.zeros(np.float32, 16))


@bare
def _halve(
    rows: np.ndarray, weights: np.ndarray, squares: np.ndarray, chance: float, total: np.ndarray,
    sides: np.ndarray,
) -> float:  # fmt: skip
    """Hartigan's 2-means on centred rows, from a row that `chance` draws by its cost.

    Sets `sides`, and returns the cost that the cut saves. One side's sum is minus the other's.
    """
    n, width, whole, cost = len(weights), len(total), 0.0, 0.0
    for row in range(n):
        whole, cost = whole + get(weights, row), cost + get(weights, row) * get(squares, row)
    seed, left = 0, chance * cost
    while seed < n - 1 and left >= get(weights, seed) * get(squares, seed):
        seed, left = seed + 1, left - get(weights, seed) * get(squares, seed)
    _clear(total)
    _add(total, rows, seed * width, 1.0)
    for row in range(n):
        put(sides, row, _dot(rows, row * width, total) > 0)
    _clear(total)
    mass = 0.0
    for row in range(n):
        if get(sides, row):
            _add(total, rows, row * width, get(weights, row))
            mass += get(weights, row)
    if not 0 < mass < whole:
        return 0.0
    square = _dot(total, 0, total)
    for _ in range(_MOST_SWEEPS):
        before = square / (mass * (whole - mass))
        for row in range(n):
            step = -get(weights, row) if get(sides, row) else get(weights, row)
            moved = square + step * (2 * _dot(rows, row * width, total) + step * get(squares, row))
            spread = (mass + step) * (whole - mass - step)
            if spread > 0 and moved * mass * (whole - mass) > square * spread:
                _add(total, rows, row * width, step)
                put(sides, row, step > 0)
                square, mass = moved, mass + step
        if square / (mass * (whole - mass)) < before * _LEAST_PROGRESS:
            break
    return square * whole / (mass * (whole - mass))


@kernel
def halve_clusters(
    codes: np.ndarray,
    masses: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    chances: np.ndarray,
    gains: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Cut each cluster in two. The rows of the ith are order[starts[i] : starts[i + 1]].

    Sets the cost that each cut saves, and for each row whether it `leaves` with the smaller part.
    Its `chance` draws the row from which the cut starts.
    """
    width, longest = codes.shape[1] * per_word(codes), 0
    for cluster in range(len(gains)):
        longest = max(longest, starts[cluster + 1] - starts[cluster])
    rows, total = np.empty(longest * width, np.float32), np.empty(width, np.float32)
    weights, squares, sides = np.empty(longest), np.empty(longest), np.empty(longest, np.uint8)
    for cluster in range(len(gains)):
        first, n, whole = starts[cluster], starts[cluster + 1] - starts[cluster], 0.0
        _clear(total)
        for line in range(n):
            row = get(order, first + line)
            fetch_code(codes, get(order, min(first + line + 6, len(order) - 1)))
            for column in range(0, width, LANES):
                values = load_coordinates(codes, row * codes.shape[1], column)
                simd.store(rows, line * width + column, simd.convert(values, np.float32))
            put(weights, line, get(masses, row))
            _add(total, rows, line * width, get(weights, line))
            whole += get(weights, line)
        for line in range(n):
            centred = rows[line * width : (line + 1) * width]
            _add(centred, total, 0, -1 / whole)
            put(squares, line, _dot(centred, 0, centred))
        gains[cluster], n_on_one = (
            _halve(rows, weights[:n], squares, chances[cluster], total, sides),
            0,
        )
        for line in range(n):
            n_on_one += get(sides, line)
        for line in range(n):
            leaves[get(order, first + line)] = get(sides, line) == (2 * n_on_one <= n)


@kernel
def means_of(
    sums: np.ndarray, clusters: np.ndarray, weights: np.ndarray, means: np.ndarray
) -> None:
    for line in range(len(clusters)):
        share = 1 / max(weights[line], 1)
        for column in range(0, sums.shape[1], 8):
            values = simd.load(sums, clusters[line] * sums.shape[1] + column, 8)
            simd.store(
                means, line * sums.shape[1] + column, simd.convert(values, np.float64) * share
            )
