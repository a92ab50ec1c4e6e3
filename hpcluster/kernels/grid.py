"""Grid search: nested cells of a block's rows, each of which knows the centres that can own it.

A cell that keeps its one owner costs nothing per row. Cells are tested as in Kanungo et al.,
"An efficient k-means clustering algorithm" (IEEE TPAMI 24, 2002).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels.bounds import Changes, set_label
from hpcluster.kernels.compile import bare, inline, kernel, routine
from hpcluster.kernels.distance import MANHATTAN, MSD, cost
from hpcluster.kernels.simd import get, put
from hpcluster.kernels.tiles import ROWS, STEP, Panel, assign_tile, new_tile

_MOST_BITS = 13  # of a cell number; the counts of one sort stay in the first cache
_MOST_DEPTH = 96
START, STOP, AFTER, DEPTH, OWNER = range(5)


class Grid(NamedTuple):
    """Cells in depth-first order: a cell's first half follows it, and is followed by its second."""

    order: np.ndarray  # (n,) int32 rows, cell after cell
    cells: np.ndarray  # (m, 5) int32: its span in `order`, the cell after its last part, its
    # depth, and the centre that owns all of it or -1
    boxes: np.ndarray  # (m, 2, d) float64, tight around the cell's rows


@inline
def _bound(rows: np.ndarray, order: np.ndarray, start: int, stop: int, box: np.ndarray) -> None:
    d = rows.shape[1]
    for column in range(d):
        low = high = get(rows, get(order, start) * d + column)
        for at in range(start + 1, stop):
            value = get(rows, get(order, at) * d + column)
            low, high = min(low, value), max(high, value)
        box[0, column], box[1, column] = low, high


@routine
def _sort_by_cell(
    rows: np.ndarray, order: np.ndarray, codes: np.ndarray, start: int, stop: int, n_bits: int
) -> bool:
    """Sort a span by cell number, each bit of which halves the longest side. False if its rows
    are all equal.
    """
    d, count = rows.shape[1], stop - start
    box = np.empty((2, d))
    _bound(rows, order, start, stop, box)
    sides, axes, n_halvings = np.empty(d), np.empty(n_bits, np.int64), np.zeros(d, np.int64)
    for column in range(d):
        sides[column] = box[1, column] - box[0, column]
    for bit in range(n_bits):
        axis = 0
        for column in range(d):
            axis = column if sides[column] > sides[axis] else axis
        if sides[axis] < 1e-300:
            return False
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
        low, density = box[0, column], 1 / sides[column]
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
    return True


@kernel
def build_grid(rows: np.ndarray, leaf_rows: int) -> Grid:
    n, d = rows.shape
    order, codes = np.empty(n, np.int32), np.zeros(n, np.uint16)
    for row in range(n):
        order[row] = row
    cells = np.empty((8 * n // leaf_rows + 2 * _MOST_DEPTH, 5), np.int32)
    waiting = np.empty((_MOST_DEPTH + 2, 3), np.int64)
    waiting[0, 0], waiting[0, 1], waiting[0, 2] = 0, n, 0
    n_cells, n_waiting = 0, 1
    while n_waiting:
        n_waiting -= 1
        start, stop, depth = waiting[n_waiting, 0], waiting[n_waiting, 1], waiting[n_waiting, 2]
        cell, n_cells = n_cells, n_cells + 1
        cells[cell, START], cells[cell, STOP], cells[cell, DEPTH] = start, stop, depth
        cells[cell, AFTER], cells[cell, OWNER] = n_cells, -1
        no_room = depth == _MOST_DEPTH or n_cells + n_waiting + 2 > len(cells)
        if stop - start <= leaf_rows or no_room:
            continue
        if codes[start] == codes[stop - 1]:
            n_bits = 1
            while n_bits < _MOST_BITS and leaf_rows << n_bits < 8 * (stop - start):
                n_bits += 1
            if not _sort_by_cell(rows, order, codes, start, stop, n_bits):
                continue
        # Split where the highest bit that differs turns on.
        differing, first_high = np.int64(codes[start] ^ codes[stop - 1]), np.int64(codes[stop - 1])
        shift = 0
        while differing >> shift > 1:
            shift += 1
        low, middle = start, stop - 1
        while middle - low > 1:
            probe = (low + middle) // 2
            if codes[probe] >> shift == first_high >> shift:
                middle = probe
            else:
                low = probe
        cells[cell, AFTER] = -1
        for span in ((middle, stop), (start, middle)):
            waiting[n_waiting, 0], waiting[n_waiting, 1] = span
            waiting[n_waiting, 2] = depth + 1
            n_waiting += 1

    boxes = np.empty((n_cells, 2, d))
    for cell in range(n_cells - 1, -1, -1):
        if cells[cell, AFTER] > 0:
            _bound(rows, order, cells[cell, START], cells[cell, STOP], boxes[cell])
            continue
        second = cells[cell + 1, AFTER]
        cells[cell, AFTER] = cells[second, AFTER]
        for column in range(d):
            boxes[cell, 0, column] = min(boxes[cell + 1, 0, column], boxes[second, 0, column])
            boxes[cell, 1, column] = max(boxes[cell + 1, 1, column], boxes[second, 1, column])
    return Grid(order, cells[:n_cells].copy(), boxes)


@bare
def _possible_owners(
    boxes: np.ndarray,
    cell: int,
    panel: Panel,
    middle: np.ndarray,
    lists: np.ndarray,
    first: int,
    count: int,
    target: int,
) -> int:
    """Copy from lists[first:] to lists[target:] the centres that could own a row of the cell."""
    centers, metric, d = panel.exact, panel.metric, boxes.shape[2]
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
def search_grid(
    rows: np.ndarray, grid: Grid, panel: Panel, labels: np.ndarray, changes: Changes
) -> tuple[int, int]:
    """Returns the count of changed labels, and of the rows that had to be measured."""
    order, cells, k = grid.order, grid.cells, len(panel.exact)
    deepest = 0
    for cell in range(len(cells)):
        deepest = max(deepest, cells[cell, DEPTH])
    lists = np.empty((deepest + 2) * k + STEP, np.int32)  # the owners of each open cell
    ends = np.zeros(deepest + 3, np.int64)
    for center in range(k):
        lists[center] = center
    ends[1] = k
    middle, tile = np.empty((1, rows.shape[1])), new_tile(len(panel.origin), k)
    cell = n_changed = n_measured = 0
    while cell < len(cells):
        start, stop, after = cells[cell, START], cells[cell, STOP], cells[cell, AFTER]
        depth = cells[cell, DEPTH]
        first, target = ends[depth], ends[depth + 1]
        count = _possible_owners(
            grid.boxes, cell, panel, middle, lists, first, target - first, target
        )
        ends[depth + 2] = target + count
        if count == 1:
            owner = lists[target]
            part = cell
            while cells[cell, OWNER] != owner and part < after:
                if cells[part, OWNER] == owner:
                    part = cells[part, AFTER]
                    continue
                if cells[part, AFTER] == part + 1:
                    for at in range(cells[part, START], cells[part, STOP]):
                        n_changed = set_label(labels, get(order, at), owner, changes, n_changed)
                if part > cell:
                    cells[part, OWNER] = owner
                part += 1
            cells[cell, OWNER], cell = owner, after
            continue
        cells[cell, OWNER] = -1
        if after == cell + 1:
            n_measured += stop - start
            for at in range(target + count, target + count + STEP):
                put(lists, at, k)
            for at in range(start, stop, ROWS):
                assign_tile(rows, order, at, stop, panel, lists, target, count, tile)
                for line in range(min(ROWS, stop - at)):
                    label = get(lists, target + get(tile.places, line))
                    n_changed = set_label(labels, get(order, at + line), label, changes, n_changed)
        cell += 1
    return n_changed, n_measured
