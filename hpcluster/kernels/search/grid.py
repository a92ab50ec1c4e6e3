"""Grid search: nested cells of a block's rows, each of which knows the centres that can own it.

A cell that keeps its one owner costs nothing per row. Cells are tested as in Kanungo et al.,
"An efficient k-means clustering algorithm" (IEEE TPAMI 24, 2002).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel
from hpcluster.kernels.base.cost_codes import MANHATTAN, MSD
from hpcluster.kernels.base.distance import cost
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.search.steps import ROWS, STEP

_MOST_BUCKETS = 2048
_HALVINGS = 3  # of a cell, after each sort along its longest side
_SIDES = 4  # columns in a vector
_RIVALS = STEP  # centres in a vector
_ROUNDING = 1e-14  # of a cost, for each column
# Cells lie in depth-first order, each followed by its two halves. Each has a span of tiles, a
# depth, and the centre that owns all of it or -1. With t tiles, its parts end 2t - 1 cells on.
START, STOP, DEPTH, OWNER = range(4)


@inline
def _sides(values: np.ndarray, line: int, column: int) -> Any:
    d = values.shape[-1]
    return simd.convert(simd.load_first(values, line * d + column, d - column, _SIDES), np.float64)


@inline
def _bound(
    rows: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    step: int,
    boxes: np.ndarray,
    cell: int,
) -> None:
    d = rows.shape[1]
    for column in range(0, d, _SIDES):
        low = high = _sides(rows, get(order, start), column)
        at = start + step
        while at < stop:
            values = _sides(rows, get(order, at), column)
            low, high, at = simd.minimum(low, values), simd.maximum(high, values), at + step
        simd.store_first(boxes, 2 * cell * d + column, d - column, low)
        simd.store_first(boxes, (2 * cell + 1) * d + column, d - column, high)


@inline
def _sort_span(
    rows: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    box: np.ndarray,
    tagged: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Sort rows, nearly, along the longest side of the box around a few of them."""
    d, count, axis = rows.shape[1], stop - start, 0
    _bound(rows, order, start, stop, 1 + count // 32, box, 0)
    for column in range(d):
        if box[0, 1, column] - box[0, 0, column] > box[0, 1, axis] - box[0, 0, axis]:
            axis = column
    n_buckets, low = min(count // 2, _MOST_BUCKETS), box[0, 0, axis]
    density = 0.8 * n_buckets / max(box[0, 1, axis] - low, 1e-300)
    for bucket in range(n_buckets + 1):
        put(ends, bucket, 0)
    for at in range(count):
        row = get(order, start + at)
        position = (get(rows, row * d + axis) - low) * density + 0.1 * n_buckets
        bucket = int(min(max(position, 0.0), n_buckets - 1.0))
        put(tagged, at, (bucket << 32) | row)
        put(ends, bucket + 1, get(ends, bucket + 1) + 1)
    for bucket in range(n_buckets):
        put(ends, bucket + 1, get(ends, bucket + 1) + get(ends, bucket))
    for at in range(count):
        bucket = get(tagged, at) >> 32
        put(order, start + get(ends, bucket), get(tagged, at) & 0xFFFFFFFF)
        put(ends, bucket, get(ends, bucket) + 1)


@inline
def _count_levels(n_tiles: int) -> int:
    """The depth of the deepest cell."""
    n_levels = 0
    while 1 << n_levels < n_tiles:
        n_levels += 1
    return n_levels


@kernel
def build_grid(rows: np.ndarray, order: np.ndarray, cells: np.ndarray, boxes: np.ndarray) -> None:
    """Order the rows cell after cell, halving cells down to single tiles.

    Fills in (2 × tiles - 1, 4) `cells`, and their (…, 2, d) `boxes`, tight around their rows.
    """
    n, d = rows.shape
    tagged, ends = np.empty(n, np.int64), np.empty(_MOST_BUCKETS + 1, np.int32)
    for row in range(n):
        put(order, row, row)
    cells[0, START], cells[0, STOP], cells[0, DEPTH] = 0, (len(cells) + 1) // 2, 0
    n_levels = _count_levels(cells[0, STOP])
    for cell in range(len(cells)):
        first, after, depth = cells[cell, START], cells[cell, STOP], cells[cell, DEPTH]
        cells[cell, OWNER] = -1
        if after - first == 1:
            continue
        if not depth or (n_levels - depth) % _HALVINGS == _HALVINGS - 1:
            _sort_span(rows, order, first * ROWS, min(after * ROWS, n), boxes, tagged, ends)
        middle = (first + after) >> 1
        second = cell + 2 * (middle - first)
        cells[cell + 1, START], cells[cell + 1, STOP] = first, middle
        cells[second, START], cells[second, STOP] = middle, after
        cells[cell + 1, DEPTH] = cells[second, DEPTH] = depth + 1

    for cell in range(len(cells) - 1, -1, -1):
        first, after = cells[cell, START], cells[cell, STOP]
        if after - first == 1:
            _bound(rows, order, first * ROWS, min(after * ROWS, n), 1, boxes, cell)
            continue
        second = cell + 2 * (cells[cell + 1, STOP] - first)
        for column in range(d):
            boxes[cell, 0, column] = min(boxes[cell + 1, 0, column], boxes[second, 0, column])
            boxes[cell, 1, column] = max(boxes[cell + 1, 1, column], boxes[second, 1, column])


@inline
def _parts(deltas: Any, metric: int) -> Any:
    return simd.absolute(deltas) if metric == MANHATTAN else deltas * deltas


class _Lists(NamedTuple):
    """The possible owners of each open cell, one list after another."""

    centers: np.ndarray  # int32
    columns: np.ndarray  # (d, as many) float64: their coordinates
    middle: np.ndarray  # (1, d), of the cell that is being tested
    squares: np.ndarray  # from there to its parent's possible owners


@inline
def _measure_cell(boxes: np.ndarray, cell: int, metric: int, middle: np.ndarray) -> float:
    """Set its `middle`, and return the cost of its diagonal."""
    d, diagonal = boxes.shape[2], 0.0
    for column in range(d):
        low, high = get(boxes, 2 * cell * d + column), get(boxes, (2 * cell + 1) * d + column)
        put(middle, column, (low + high) * 0.5)
        side = high - low + abs(get(middle, column)) * 1e-15  # the middle is rounded
        diagonal += side if metric == MANHATTAN else side * side
    return diagonal


@inline
def _nearest_to_middle(lists: _Lists, first: int, count: int) -> int:
    """Its place after `first`. It fills in `squares`."""
    d, room = lists.columns.shape
    least, places = simd.splat(np.inf, _RIVALS), simd.zeros(np.int64, _RIVALS)
    at, step = 0, simd.opaque(_RIVALS)
    while at < count:
        squares, column = simd.splat(0.0, _RIVALS), 0
        while column < d:
            deltas = simd.load(lists.columns, column * room + first + at, _RIVALS)
            deltas -= get(lists.middle, column)
            squares, column = simd.fma(deltas, deltas, squares), column + simd.opaque(1)
        simd.store(lists.squares, at, squares)
        squares = simd.where(simd.first_lanes(count - at, _RIVALS), squares, np.inf)
        places, least = simd.where(squares < least, at, places), simd.minimum(squares, least)
        at += step
    lane = simd.lowest_bit(simd.bits(least == simd.least(least)))
    return simd.lane(places, lane) + lane


@inline
def _keep(lists: _Lists, at: int, kept: Any, end: int) -> int:
    """Copy the `kept` ones of the centres from `at` to the `end` of a list. Returns its new end."""
    (d, room), column = lists.columns.shape, 0
    simd.store(lists.centers, end, simd.compress(kept, simd.load(lists.centers, at, _RIVALS)))
    while column < d:
        values = simd.load(lists.columns, column * room + at, _RIVALS)
        simd.store(lists.columns, column * room + end, simd.compress(kept, values))
        column += simd.opaque(1)
    return end + simd.count_bits(simd.bits(kept))


@bare
def _leads_by_msd(
    centers: np.ndarray, lists: _Lists, first: int, count: int, nearest: int, diagonal: float
) -> None:
    """Replace `squares` by how much further each centre is, at least, than the `nearest` can be.

    MSD is no metric, but it lies between once and twice the Euclidean distance, and changes by at
    most 2 + 2√d times the length of a move.
    """
    radius, squares = np.sqrt(diagonal) / 2, lists.squares
    sway = (2 + 2 * np.sqrt(centers.shape[1])) * radius
    reach = np.sqrt(cost(lists.middle, 0, centers, get(lists.centers, first + nearest), MSD)) + sway
    reach = min(reach, 2 * (np.sqrt(get(squares, nearest)) + radius)) * (1 + 1e-9) + 1e-140
    for at in range(count):
        least = np.sqrt(cost(lists.middle, 0, centers, get(lists.centers, first + at), MSD)) - sway
        put(squares, at, max(least, np.sqrt(get(squares, at)) - radius) - reach)


@inline
def _leads_at_corners(
    boxes: np.ndarray, cell: int, metric: int, lists: _Lists, at: int, leader: int
) -> Any:
    """Of the listed `leader` over the centres from `at`, less what rounding may add.

    A lead is least at the corner of the cell that lies towards the rival.
    """
    (d, room), leads, column = lists.columns.shape, simd.splat(0.0, _RIVALS), 0
    while column < d:
        low, high = get(boxes, 2 * cell * d + column), get(boxes, (2 * cell + 1) * d + column)
        rivals = simd.load(lists.columns, column * room + at, _RIVALS)
        led = get(lists.columns, column * room + leader)
        corners = simd.where(rivals > led, simd.splat(high, _RIVALS), low)
        theirs = _parts(corners - rivals, metric) * (1 - _ROUNDING * d)
        leads += theirs - _parts(corners - led, metric) * (1 + _ROUNDING * d)
        column += simd.opaque(1)
    return leads


@inline
def _possible_owners(
    boxes: np.ndarray,
    cell: int,
    centers: np.ndarray,
    metric: int,
    lists: _Lists,
    first: int,
    target: int,
) -> int:
    """Copy from lists[first:target] to lists[target:] the centres that could own a row of the
    cell: those that the centre nearest its middle does not beat everywhere in it.
    """
    count, diagonal = target - first, _measure_cell(boxes, cell, metric, lists.middle)
    nearest, at, end = _nearest_to_middle(lists, first, count), 0, target
    if metric == MSD:
        _leads_by_msd(centers, lists, first, count, nearest, diagonal)
    while at < count:
        if metric == MSD:
            kept = simd.load(lists.squares, at, _RIVALS) <= 0
        else:
            leads = _leads_at_corners(boxes, cell, metric, lists, first + at, first + nearest)
            kept = leads <= _ROUNDING * boxes.shape[2] * diagonal + 1e-280
        end = _keep(lists, first + at, kept & simd.first_lanes(count - at, _RIVALS), end)
        at += simd.opaque(_RIVALS)
    return end - target


@kernel
def visit_cells(
    cells: np.ndarray,
    boxes: np.ndarray,
    centers: np.ndarray,
    metric: int,
    todo: np.ndarray,
    given: np.ndarray,
    listed: np.ndarray,
) -> int:
    """List the tiles whose labels may change, with their possible owners as
    `search_tiles` takes them. Returns the number of tiles.
    """
    (k, d), deepest = centers.shape, _count_levels(cells[0, STOP])
    room = (deepest + 2) * k + _RIVALS
    lists = _Lists(
        np.empty(room, np.int32), np.empty((d, room)), np.empty((1, d)), np.empty(k + _RIVALS)
    )
    for center in range(k):
        lists.centers[center] = center
        for column in range(d):
            lists.columns[column, center] = centers[center, column]
    ends = np.zeros(deepest + 3, np.int64)
    ends[1], cell, n_todo, n_listed = k, 0, 0, k + STEP
    while cell < len(cells):
        start, stop, depth = cells[cell, START], cells[cell, STOP], cells[cell, DEPTH]
        first, target = ends[depth], ends[depth + 1]
        count = _possible_owners(boxes, cell, centers, metric, lists, first, target)
        ends[depth + 2] = target + count
        owner, after = lists.centers[target] if count == 1 else -1, cell + 2 * (stop - start) - 1
        if count > 1 and stop - start > (2 if count <= STEP else 1):
            cells[cell, OWNER] = -1
            cell += 1
            continue
        run, n_before = 0, n_todo
        if n_listed + count + STEP <= len(listed):
            run = n_listed
            for at in range(0, count, _RIVALS):
                simd.store(listed, run + at, simd.load(lists.centers, target + at, _RIVALS))
            simd.store(listed, run + count, simd.splat(np.int32(k), STEP))
        while cell < after:
            start, stop = cells[cell, START], cells[cell, STOP]
            if count == 1 and cells[cell, OWNER] == owner:
                cell += 2 * (stop - start) - 1
                continue
            if stop - start == 1:
                todo[n_todo], given[n_todo, 0], given[n_todo, 1] = start, run, count if run else k
                n_todo += 1
            cells[cell, OWNER] = owner
            cell += 1
        if run and n_todo > n_before:
            n_listed += (count + STEP - 1) & -STEP
    return n_todo
