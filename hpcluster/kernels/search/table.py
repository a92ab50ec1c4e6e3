"""The Euclidean distance from every row to every centre, from differences in float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.simd import LANES, get


def in_strips(centers: np.ndarray) -> np.ndarray:
    """(strips, d, LANES): a vector holds one column of several centres."""
    padded = np.zeros((len(centers) + -len(centers) % LANES, centers.shape[1]))
    padded[: len(centers)] = centers
    return padded.reshape(-1, LANES, centers.shape[1]).transpose(0, 2, 1).copy()


@inline
def _add(squares: Any, value: float, lanes: Any) -> Any:
    deltas = lanes - value
    return simd.fma(deltas, deltas, squares)


@inline
def _store(table: np.ndarray, row: int, first: int, squares: Any) -> None:
    if row < len(table):
        k = table.shape[1]
        distances = simd.convert(simd.sqrt(squares), table)
        simd.store_first(table, row * k + first, min(k - first, LANES), distances)


@kernel
def fill_distances(rows: np.ndarray, strips: np.ndarray, table: np.ndarray) -> None:
    """Four rows meet a strip at a time, which keeps their sums in registers."""
    n, d = rows.shape
    four = np.zeros((4, d))
    for row in range(0, n, 4):
        for at in range(min(4, n - row) * d):
            simd.put(four, at, np.float64(get(rows, row * d + at)))
        for strip in range(len(strips)):
            first = second = third = fourth = simd.splat(0.0, LANES)
            for column in range(d):
                lanes = simd.load(strips, (strip * d + column) * LANES, LANES)
                first = _add(first, get(four, column), lanes)
                second = _add(second, get(four, d + column), lanes)
                third = _add(third, get(four, 2 * d + column), lanes)
                fourth = _add(fourth, get(four, 3 * d + column), lanes)
            _store(table, row, strip * LANES, first)
            _store(table, row + 1, strip * LANES, second)
            _store(table, row + 2, strip * LANES, third)
            _store(table, row + 3, strip * LANES, fourth)
