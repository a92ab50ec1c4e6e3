"""Grid search: nested cells of a block's rows, each of which knows the centres that can own it.

A cell that keeps its one owner costs nothing per row. Cells are tested as in Kanungo et al.,
"An efficient k-means clustering algorithm" (IEEE TPAMI 24, 2002).
"""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.compile import inline, kernel, routine
from hpcluster.kernels.distance import MANHATTAN, MSD, cost
from hpcluster.kernels.simd import get, put
from hpcluster.kernels.tiles import ROWS, STEP

_MOST_BITS = 13  # of a cell number; the counts of one sort stay in the first cache
_MOST_DEPTH = 64  # below this, cells are halved by count
# Cells lie in depth-first order, each followed by its two parts. Each has a span of tiles, a depth,
# and the centre that owns all of it or -1. With t tiles, its parts end 2t - 1 cells on.
START, STOP, DEPTH, OWNER = range(4)


@inline
def _bound(
    rows: np.ndarray, order: np.ndarray, start: int, stop: int, boxes: np.ndarray, cell: int
) -> None:
    d = rows.shape[1]
    for column in range(d):
        low = high = get(rows, get(order, start) * d + column)
        for at in range(start + 1, stop):
            value = get(rows, get(order, at) * d + column)
            low, high = min(low, value), max(high, value)
        boxes[cell, 0, column], boxes[cell, 1, column] = low, high


@routine
def _sort_by_cell(
    rows: np.ndarray, order: np.ndarray, codes: np.ndarray, start: int, stop: int, n_bits: int
) -> None:
    """Sort a span by cell number, each bit of which halves the longest side."""
    d, count = rows.shape[1], stop - start
    box = np.empty((1, 2, d))
    _bound(rows, order, start, stop, box, 0)
    sides, axes, n_halvings = np.empty(d), np.empty(n_bits, np.int64), np.zeros(d, np.int64)
    for column in range(d):
        sides[column] = box[0, 1, column] - box[0, 0, column]
    for bit in range(n_bits):
        axis = 0
        for column in range(d):
            axis = column if sides[column] > sides[axis] else axis
        if sides[axis] < 1e-300:
            return
        axes[bit] = axis
        sides[axis] /= 2
        n_halvings[axis] += 1

    unsorted, numbers = np.empty(count, np.int32), np.zeros(count, np.uint16)
    for at in range(count):
        put(unsorted, at, get(order, start + at))
    for column in range(d):
        if not n_halvings[column]:
            continue
        spread, filled = np.zeros(1 << n_halvings[column], np.uint16), 1
        for bit in range(n_bits - 1, -1, -1):
            if axes[bit] == column:
                for lower in range(filled):
                    spread[filled + lower] = spread[lower] | (1 << (n_bits - 1 - bit))
                filled *= 2
        low, density = box[0, 0, column], 1 / sides[column]
        for at in range(count):
            position = np.int64((get(rows, get(unsorted, at) * d + column) - low) * density)
            put(numbers, at, get(numbers, at) | get(spread, min(position, filled - 1)))

    ends = np.zeros((1 << n_bits) + 1, np.int32)
    for at in range(count):
        put(ends, get(numbers, at) + 1, get(ends, get(numbers, at) + 1) + 1)
    ends[0] = start
    for number in range(1 << n_bits):
        ends[number + 1] += ends[number]
    for at in range(count):
        number = get(numbers, at)
        place = get(ends, number)
        put(ends, number, place + 1)
        put(order, place, get(unsorted, at))
        put(codes, place, number)


@inline
def _middle(codes: np.ndarray, start: int, stop: int) -> int:
    """Where in a sorted span the highest bit that differs turns on."""
    last, shift = np.int64(get(codes, stop - 1)), 0
    while (get(codes, start) ^ last) >> shift > 1:
        shift += 1
    low, high = start, stop - 1
    while high - low > 1:
        probe = (low + high) >> 1
        low, high = (low, probe) if get(codes, probe) >> shift == last >> shift else (probe, high)
    return high


@kernel
def build_grid(rows: np.ndarray, order: np.ndarray, cells: np.ndarray, boxes: np.ndarray) -> None:
    """Order the rows cell after cell, with cells cut at whole tiles.

    Fills in (2 × tiles - 1, 4) `cells`, and their (…, 2, d) `boxes`, tight around their rows.
    """
    n, d = rows.shape
    codes = np.zeros(n, np.uint16)
    for row in range(n):
        put(order, row, row)
    cells[0, START], cells[0, STOP], cells[0, DEPTH] = 0, (len(cells) + 1) // 2, 0
    for cell in range(len(cells)):
        first, after, depth = cells[cell, START], cells[cell, STOP], cells[cell, DEPTH]
        cells[cell, OWNER] = -1
        if after - first == 1:
            continue
        # Rows that rounding to tiles has brought in from a neighbour do not decide the cut.
        start, stop = first * ROWS + ROWS // 2, min(after * ROWS - ROWS // 2, n)
        if codes[start] == codes[stop - 1] and depth < _MOST_DEPTH and after - first > 3:
            n_bits = 3
            while n_bits < _MOST_BITS and 1 << n_bits < 4 * (after - first):
                n_bits += 1
            _sort_by_cell(rows, order, codes, first * ROWS, min(after * ROWS, n), n_bits)
        middle = (first + after) >> 1
        if codes[start] != codes[stop - 1] and depth < _MOST_DEPTH:
            middle = (_middle(codes, start, stop) + ROWS // 2) // ROWS
            middle = min(max(middle, first + 1), after - 1)
        second = cell + 2 * (middle - first)
        cells[cell + 1, START], cells[cell + 1, STOP] = first, middle
        cells[second, START], cells[second, STOP] = middle, after
        cells[cell + 1, DEPTH] = cells[second, DEPTH] = depth + 1

    for cell in range(len(cells) - 1, -1, -1):
        first, after = cells[cell, START], cells[cell, STOP]
        if after - first == 1:
            _bound(rows, order, first * ROWS, min(after * ROWS, n), boxes, cell)
            continue
        second = cell + 2 * (cells[cell + 1, STOP] - first)
        for column in range(d):
            boxes[cell, 0, column] = min(boxes[cell + 1, 0, column], boxes[second, 0, column])
            boxes[cell, 1, column] = max(boxes[cell + 1, 1, column], boxes[second, 1, column])


@inline
def _possible_owners(
    boxes: np.ndarray,
    cell: int,
    centers: np.ndarray,
    metric: int,
    middle: np.ndarray,
    lists: np.ndarray,
    first: int,
    count: int,
    target: int,
) -> int:
    """Copy from lists[first:] to lists[target:] the centres that could own a row of the cell."""
    d = boxes.shape[2]
    lows, highs = 2 * cell * d, (2 * cell + 1) * d
    diagonal = 0.0
    for column in range(d):
        low, high = get(boxes, lows + column), get(boxes, highs + column)
        put(middle, column, (low + high) / 2)
        side = high - low + 1e-15 * abs(low + high)  # the middle is rounded
        diagonal += side if metric == MANHATTAN else side * side
    least, leader = np.inf, 0
    for at in range(first, first + count):
        square = 0.0
        for column in range(d):
            delta = get(middle, column) - get(centers, get(lists, at) * d + column)
            square += delta * delta
        leader = get(lists, at) if square < least else leader
        least = min(least, square)

    reach = 0.0
    if metric == MSD:
        # MSD is no metric, but it changes by at most 2 + 2√d times the length of a move, and
        # lies between once and twice the Euclidean distance.
        radius = np.sqrt(diagonal) / 2
        farthest = np.sqrt(cost(middle, 0, centers, leader, MSD)) + (2 + 2 * np.sqrt(d)) * radius
        reach = min(farthest, 2 * (np.sqrt(least) + radius)) * (1 + 1e-9)
    n_kept = 0
    for at in range(first, first + count):
        center = get(lists, at)
        if metric == MSD:
            outside = 0.0
            for column in range(d):
                value = get(centers, center * d + column)
                delta = value - min(
                    max(value, get(boxes, lows + column)), get(boxes, highs + column)
                )
                outside += delta * delta
            nearest = np.sqrt(cost(middle, 0, centers, center, MSD)) - (2 + 2 * np.sqrt(d)) * radius
            beaten = max(nearest, np.sqrt(outside)) > reach + 1e-140
        else:
            # The leader's advantage is least at the corner that lies towards the rival.
            to_rival = to_leader = 0.0
            for column in range(d):
                rival, led = get(centers, center * d + column), get(centers, leader * d + column)
                corner = get(boxes, (highs if rival > led else lows) + column)
                rival, led = corner - rival, corner - led
                to_rival += abs(rival) if metric == MANHATTAN else rival * rival
                to_leader += abs(led) if metric == MANHATTAN else led * led
            beaten = to_rival - to_leader > 1e-14 * d * (to_rival + to_leader + diagonal) + 1e-280
        put(lists, target + n_kept, center)
        n_kept += not beaten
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
    ends[1] = k
    cell, n_todo, n_listed = 0, 0, k + STEP
    while cell < len(cells):
        start, stop, depth = cells[cell, START], cells[cell, STOP], cells[cell, DEPTH]
        first, target = ends[depth], ends[depth + 1]
        count = _possible_owners(
            boxes, cell, centers, metric, middle, lists, first, target - first, target
        )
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
