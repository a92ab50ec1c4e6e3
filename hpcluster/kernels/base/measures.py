"""What the report says of dense clusters, in one read of their rows and in sums of any order."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.distance import cost
from hpcluster.kernels.base.fetch import AHEAD
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.base.sums import WIDTH, add_value

MOST_BITS = 50  # of a square
_TILE = 64  # rows, which stay in the cache between their two uses
_ROUNDER = 2.0**52  # adding it leaves a smaller number, rounded, in the low bits


@inline
def _add_squares(
    squares: np.ndarray, rows: np.ndarray, chosen: np.ndarray, middle: np.ndarray, gain: np.ndarray
) -> None:
    """A few columns at a time, so that their sums stay in a register."""
    d, zero = rows.shape[1], simd.reinterpret(_ROUNDER, np.int64)
    for at in range(0, d, WIDTH):
        origin, scale = (
            simd.load_first(middle, at, d - at, WIDTH),
            simd.load_first(gain, at, d - at, WIDTH),
        )
        sums = simd.load_first(squares, at, d - at, WIDTH)
        for row in chosen:
            values = simd.convert(simd.load_first(rows, row * d + at, d - at, WIDTH), np.float64)
            deltas = (values - origin) * scale
            sums += simd.reinterpret(deltas * deltas + _ROUNDER, np.int64) - zero
        simd.store_first(squares, at, d - at, sums)


@kernel
def measure_rows(
    rows: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    metric: tuple[int, bool, float],
    middle: np.ndarray,
    gain: np.ndarray,
    squares: np.ndarray,
    magic: np.ndarray,
    lengths: np.ndarray,
    limits: np.ndarray,
    near: np.ndarray,
    distances: np.ndarray,
) -> int:
    """Measure each row whose label is not -1.

    ((row - middle) × gain)² is rounded and added to `squares`, and the row's distance from its
    centre to its cluster's limbs in `lengths`. Rows within their cluster's limit are listed in
    `near` and `distances`, and counted. `metric` is a `Metric`'s code, `cost_is_square` and
    `inertia_per_cost`.
    """
    (code, is_square, factor), count = metric, 0
    chosen, costs = np.empty(_TILE, np.int64), np.empty(_TILE)
    for start in range(0, len(rows), _TILE):
        n = 0
        for row in range(start, min(start + _TILE, len(rows))):
            put(chosen, n, row)
            n += get(labels, row) >= 0
        for at in range(n):
            row = get(chosen, at)
            put(costs, at, cost(rows, row, centers, get(labels, row), code, AHEAD))
        _add_squares(squares, rows, chosen[:n], middle, gain)
        for at in range(n):
            row, own = get(chosen, at), get(costs, at)
            label, distance = get(labels, row), math.sqrt(own) if is_square else own * factor
            add_value(lengths, label * len(magic), 1, distance, magic)
            if distance <= get(limits, label):
                near[count], distances[count] = row, distance
                count += 1
    return count
