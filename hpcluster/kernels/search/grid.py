"""Grid search: nested cells of a block's rows, each of which knows the centres that can own it.

A cell that keeps its one owner costs nothing per row. Cells are tested as in Kanungo et al.,
"An efficient k-means clustering algorithm" (IEEE TPAMI 24, 2002).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.cost_codes import MANHATTAN, MSD
from hpcluster.kernels.base.distance import cost
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.search.steps import ROWS, STEP

_MOST_BUCKETS = 2048
_HALVINGS = 3  # of a cell, after each sort along its longest side
_SIDES = 4  # columns in a vector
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
    n_levels = 0
    while 1 << n_levels < cells[0, STOP]:
        n_levels += 1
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


@inline
def _possible_owners(
    boxes: np.ndarray,
    cell: int,
    centers: np.ndarray,
    metric: int,
    middle: np.ndarray,
    lists: np.ndarray,
    first: int,
    target: int,
    scores: np.ndarray,
) -> int:
    """Copy from lists[first:target] to lists[target:] the centres that could own a row of the
    cell: those that the centre nearest its middle does not beat everywhere in it.
    """
    d, count, diagonal = boxes.shape[2], target - first, 0.0
    for column in range(0, d, _SIDES):
        low, high = _sides(boxes, 2 * cell, column), _sides(boxes, 2 * cell + 1, column)
        halfway = (low + high) * 0.5
        simd.store_first(middle, column, d - column, halfway)
        sides = high - low + simd.absolute(halfway) * 1e-15  # the middle is rounded
        diagonal += simd.total(_parts(sides, metric))
        for at in range(count):
            deltas = _sides(centers, get(lists, first + at), column) - halfway
            put(scores, at, simd.total(deltas * deltas) + (get(scores, at) if column else 0.0))
    nearest, least = 0, np.inf
    for at in range(count):
        nearest, least = at if get(scores, at) < least else nearest, min(get(scores, at), least)
    leader, n_kept = get(lists, first + nearest), 0

    if metric == MSD:
        # MSD is no metric, but it lies between once and twice the Euclidean distance, and changes
        # by at most 2 + 2√d times the length of a move.
        radius = np.sqrt(diagonal) / 2
        sway = (2 + 2 * np.sqrt(d)) * radius
        reach = np.sqrt(cost(middle, 0, centers, leader, MSD)) + sway
        reach = min(reach, 2 * (np.sqrt(get(scores, nearest)) + radius)) * (1 + 1e-9) + 1e-140
        for at in range(count):
            center = get(lists, first + at)
            least = np.sqrt(cost(middle, 0, centers, center, MSD)) - sway
            put(lists, target + n_kept, center)
            n_kept += max(least, np.sqrt(get(scores, at)) - radius) <= reach
        return n_kept

    # The leader's advantage is least at the corner that lies towards the rival.
    rounding = 1e-14 * d
    for column in range(0, d, _SIDES):
        low, high = _sides(boxes, 2 * cell, column), _sides(boxes, 2 * cell + 1, column)
        led = _sides(centers, leader, column)
        for at in range(count):
            rival = _sides(centers, get(lists, first + at), column)
            corner = simd.where(rival > led, high, low)
            lead = _parts(corner - rival, metric) * (1 - rounding)
            lead -= _parts(corner - led, metric) * (1 + rounding)
            put(scores, at, simd.total(lead) + (get(scores, at) if column else 0.0))
    for at in range(count):
        put(lists, target + n_kept, get(lists, first + at))
        n_kept += get(scores, at) <= rounding * diagonal + 1e-280
    return n_kept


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
    k, deepest = len(centers), 0
    for cell in range(len(cells)):
        deepest = max(deepest, get(cells, 4 * cell + DEPTH))
    lists = np.empty((deepest + 2) * k, np.int32)  # the possible owners of each open cell
    ends, middle = np.zeros(deepest + 3, np.int64), np.empty((1, centers.shape[1]))
    for center in range(k):
        lists[center] = center
    ends[1], scores = k, np.empty(k)
    cell, n_todo, n_listed = 0, 0, k + STEP
    while cell < len(cells):
        start, stop, depth = cells[cell, START], cells[cell, STOP], cells[cell, DEPTH]
        first, target = ends[depth], ends[depth + 1]
        count = _possible_owners(boxes, cell, centers, metric, middle, lists, first, target, scores)
        ends[depth + 2] = target + count
        owner, after = lists[target] if count == 1 else -1, cell + 2 * (stop - start) - 1
        if count > 1 and stop - start > (2 if count <= STEP else 1):
            cells[cell, OWNER] = -1
            cell += 1
            continue
        run, n_before = 0, n_todo
        if n_listed + count + STEP <= len(listed):
            run = n_listed
            for at in range(count + STEP):
                put(listed, run + at, get(lists, target + at) if at < count else k)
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
