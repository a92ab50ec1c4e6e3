"""A balanced k-d tree, and exact nearest neighbours by it.

Node 1 is the root, and node i has the children 2i and 2i + 1. Of m leaves, which are the nodes m
to 2m - 1, leaf j holds the places n j / m to n (j + 1) / m of the tree's order.
"""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel

LEAF = 2 * simd.LANES  # points that are measured at once
MOST_LEVELS = 64


@bare
def _select(values: np.ndarray, order: np.ndarray, first: int, last: int, middle: int) -> None:
    """Hoare's selection: no value before `middle` ends above it, and none after it below."""
    while first < last:
        pivot, left, right = values[middle], first, last
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                order[left], order[right] = order[right], order[left]
                left, right = left + 1, right - 1
        if right < middle:
            first = left
        if middle < left:
            last = right


@kernel
def build_tree(points: np.ndarray, order: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Put `order` in the tree's order, and each node's bounds in `low` and `high`.

    These are (2m, r), and start as +inf and -inf.
    """
    n, r = points.shape
    values, width = np.empty(n), 1
    for node in range(1, len(low)):
        if node == 2 * width:
            width = node
        start, stop = n * (node - width) // width, n * (node - width + 1) // width
        for place in range(start, stop):
            row = order[place]
            for axis in range(np.uint64(r)):
                low[node, axis] = min(low[node, axis], points[row, axis])
                high[node, axis] = max(high[node, axis], points[row, axis])
        if 2 * node < len(low):
            widest = 0
            for other in range(r):
                if high[node, other] - low[node, other] > high[node, widest] - low[node, widest]:
                    widest = other
            for place in range(start, stop):
                values[place] = points[order[place], widest]
            _select(values, order, start, stop - 1, n * (2 * (node - width) + 1) // (2 * width))


@inline
def _distance_to(
    low: np.ndarray, high: np.ndarray, node: int, points: np.ndarray, row: int
) -> float:
    squared, box, at = 0.0, np.uint64(node), np.uint64(row)
    for axis in range(np.uint64(points.shape[1])):
        gap = max(low[box, axis] - points[at, axis], points[at, axis] - high[box, axis], 0.0)
        squared += gap * gap
    return squared


@kernel
def find_neighbours(
    points: np.ndarray,
    leaves: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    first: int,
    neighbours: np.ndarray,
    squares: np.ndarray,
) -> None:
    """The nearest others of the points from `first` on, and their squared distances, ascending.

    `points` are in the tree's order, and `leaves` (m, r, size) holds them again, padded with inf.
    Of equally near points the first in that order wins. `squares` starts as inf.
    """
    (n, r), (m, _, size), last = points.shape, leaves.shape, neighbours.shape[1] - 1
    nodes, bounds, found = np.empty(MOST_LEVELS, np.int64), np.empty(MOST_LEVELS), np.empty(LEAF)
    for query in range(np.uint64(len(neighbours))):
        row, depth = first + np.int64(query), 1
        nodes[0], bounds[0] = 1, 0.0
        while depth:
            depth -= 1
            node = nodes[depth]
            if bounds[depth] > squares[query, last]:
                continue
            if node < m:
                left = _distance_to(low, high, 2 * node, points, row)
                right = _distance_to(low, high, 2 * node + 1, points, row)
                nodes[depth], bounds[depth] = 2 * node + (left <= right), max(left, right)
                nodes[depth + 1], bounds[depth + 1] = 2 * node + (left > right), min(left, right)
                depth += 2
                continue
            for part in range(0, size, LEAF):
                total = simd.splat(0.0, LEAF)
                for axis in range(r):
                    values = simd.load(leaves, ((node - m) * r + axis) * size + part, LEAF)
                    delta = values - points[np.uint64(row), np.uint64(axis)]
                    total += delta * delta
                lanes = simd.bits((total <= squares[query, last]) & (total < np.inf))
                simd.store(found, 0, total)
                while lanes:
                    lane = simd.lowest_bit(lanes)
                    lanes &= lanes - 1
                    other = n * (node - m) // m + part + lane
                    if other != row:
                        _insert(neighbours, squares, query, other, found[lane])


@inline
def _insert(
    neighbours: np.ndarray, squares: np.ndarray, query: int, other: int, square: float
) -> None:
    at, one = np.uint64(neighbours.shape[1]), np.uint64(1)
    while at and (
        squares[query, at - one] > square
        or (squares[query, at - one] == square and neighbours[query, at - one] > other)
    ):
        at -= one
        if at + one < neighbours.shape[1]:
            squares[query, at + one] = squares[query, at]
            neighbours[query, at + one] = neighbours[query, at]
    if at < neighbours.shape[1]:
        squares[query, at], neighbours[query, at] = square, other
