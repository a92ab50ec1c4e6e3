"""Squared distances over a slice of the columns: float32 estimates, and the definition's share."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel
from hpcluster.kernels.base.distance import STRANDS
from hpcluster.kernels.base.fetch import AHEAD
from hpcluster.kernels.base.simd import LANES, get
from hpcluster.kernels.search.panel import aligned

# So many terms go into one float32 sum, in each lane. The error bound grows with it.
TERMS = 64
_CHUNK = TERMS * LANES  # columns
_STRIDE = _CHUNK + 16  # so that staged rows fall into different sets of the cache
_TILE_ROWS, _TILE_CENTERS = 4, 3  # their sums and the centres fit in 16 registers
_STAGED_CENTERS = 32 * _TILE_CENTERS  # they stay in the second cache


@bare
def _stage(
    rows: np.ndarray,
    row: int,
    start: int,
    width: int,
    origin: np.ndarray,
    scale: float,
    staged: np.ndarray,
    line: int,
) -> None:
    """Write `width` columns of (row - origin) × scale as float32, and zeros up to a vector."""
    at, whole = row * rows.shape[1] + start, width & -LANES
    for column in range(0, whole, LANES):
        values = simd.convert(simd.load(rows, at + column, LANES), np.float64)
        values = (values - simd.load(origin, start + column, LANES)) * scale
        simd.store(staged, line * _STRIDE + column, simd.convert(values, np.float32))
    if whole < width:
        values = simd.convert(simd.load_first(rows, at + whole, width - whole, LANES), np.float64)
        values = (values - simd.load_first(origin, start + whole, width - whole, LANES)) * scale
        simd.store(staged, line * _STRIDE + whole, simd.convert(values, np.float32))


@inline
def _three(staged: np.ndarray, at: int) -> Any:
    return (
        simd.load(staged, at, LANES),
        simd.load(staged, at + _STRIDE, LANES),
        simd.load(staged, at + 2 * _STRIDE, LANES),
    )


@inline
def _add_squares(sums: Any, row: Any, centers: Any) -> Any:
    a, b, c = centers[0] - row, centers[1] - row, centers[2] - row
    return simd.fma(a, a, sums[0]), simd.fma(b, b, sums[1]), simd.fma(c, c, sums[2])


@inline
def _add_totals(table: np.ndarray, row: int, center: int, sums: Any) -> None:
    if row < table.shape[0]:
        table[row, center] += simd.total(sums[0])
        if center + 1 < table.shape[1]:
            table[row, center + 1] += simd.total(sums[1])
        if center + 2 < table.shape[1]:
            table[row, center + 2] += simd.total(sums[2])


@bare
def _meet(
    tile: np.ndarray,
    panel: np.ndarray,
    line: int,
    width: int,
    table: np.ndarray,
    row: int,
    center: int,
    ahead: int,
    step: int,
) -> None:
    """Add a tile's squares to the table, and meanwhile fetch from the address `ahead` on."""
    zero = simd.zeros(np.float32, LANES)
    first = second = third = fourth = (zero, zero, zero)
    for column in range(0, width, LANES):
        simd.prefetch_at(ahead + column * step)
        centers = _three(panel, line * _STRIDE + column)
        first = _add_squares(first, simd.load(tile, column, LANES), centers)
        second = _add_squares(second, simd.load(tile, _STRIDE + column, LANES), centers)
        third = _add_squares(third, simd.load(tile, 2 * _STRIDE + column, LANES), centers)
        fourth = _add_squares(fourth, simd.load(tile, 3 * _STRIDE + column, LANES), centers)
    _add_totals(table, row, center, first)
    _add_totals(table, row + 1, center, second)
    _add_totals(table, row + 2, center, third)
    _add_totals(table, row + 3, center, fourth)


@kernel
def add_estimates(
    table: np.ndarray,
    rows: np.ndarray,
    centers: np.ndarray,
    chosen: np.ndarray,
    origin: np.ndarray,
    scale: float,
) -> None:
    """Add to table[i, j] about the squared distance of rows[i] from centers[chosen[j]], scaled.

    Differences are squared, so that the error is relative to the distance and nothing cancels.
    """
    (n, d), like = rows.shape, np.empty(0, np.float32)
    tile, panel = aligned(_TILE_ROWS * _STRIDE, like), aligned(_STAGED_CENTERS * _STRIDE, like)
    tile[:], panel[: (len(chosen) + _TILE_CENTERS) * _STRIDE] = 0, 0
    for start in range(0, d, _CHUNK):
        width = min(_CHUNK, d - start)
        for first in range(0, len(chosen), _STAGED_CENTERS):
            count = min(_STAGED_CENTERS, len(chosen) - first)
            for line in range(count):
                _stage(centers, get(chosen, first + line), start, width, origin, scale, panel, line)
            for row in range(0, n, _TILE_ROWS):
                for line in range(min(_TILE_ROWS, n - row)):
                    _stage(rows, row + line, start, width, origin, scale, tile, line)
                for line in range(0, count, _TILE_CENTERS):
                    coming = row + _TILE_ROWS + line // _TILE_CENTERS % _TILE_ROWS
                    ahead = simd.location(rows, coming * d + start)
                    _meet(tile, panel, line, width, table, row, first + line, ahead, rows.itemsize)


@kernel
def continue_costs(
    strands: np.ndarray,
    costs: np.ndarray,
    rows: np.ndarray,
    row_numbers: np.ndarray,
    centers: np.ndarray,
    center_numbers: np.ndarray,
) -> None:
    """Carry the sums of `distance.cost` over a slice that starts at a multiple of STRANDS.

    `strands` (n_pairs, STRANDS) come from the slice before. After the last slice, which alone may
    end amid a step, `costs` has the definition's very bits.
    """
    d = rows.shape[1]
    whole = d - d % STRANDS
    for pair in range(len(strands)):
        row, center = get(row_numbers, pair) * d, get(center_numbers, pair) * d
        sums = simd.load(strands, pair * STRANDS, STRANDS)
        for column in range(0, whole, STRANDS):
            simd.prefetch(rows, row + column + AHEAD)
            values = simd.convert(simd.load(rows, row + column, STRANDS), np.float64)
            deltas = values - simd.load(centers, center + column, STRANDS)
            sums += deltas * deltas
        simd.store(strands, pair * STRANDS, sums)
        squares = simd.total_by_pairs(sums)
        for column in range(whole, d):
            delta = np.float64(get(rows, row + column)) - get(centers, center + column)
            squares += delta * delta
        costs[pair] = squares
