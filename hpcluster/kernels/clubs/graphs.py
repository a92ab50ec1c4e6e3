"""Work on a graph of nearest neighbours: its spanning forest, its gaps, and its communities.

`neighbours` and `distances` are (n, K), with each point's nearest first.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.base.compile import bare, inline, kernel

_MOST_SWEEPS = 32
# A small clump ends within a ball. Had it gone on, even along a curve, twice the radius would hold
# about twice the points.
_LEAST_GROWTH = 1.6


@inline
def _root(parents: np.ndarray, point: int) -> int:
    while parents[point] != point:
        parents[point] = parents[parents[point]]
        point = parents[point]
    return point


@kernel
def spanning_forest(
    neighbours: np.ndarray,
    distances: np.ndarray,
    cores: np.ndarray,
    parents: np.ndarray,
    ends: np.ndarray,
    lengths: np.ndarray,
) -> int:
    """Borůvka's method, under mutual reachability: no edge is shorter than its ends' `cores`.

    `parents` starts as 0 to n - 1. Fills `ends` (n, 2) and `lengths`, and counts the edges.
    """
    n, n_edges, before = len(cores), 0, -1
    shortest, chosen = np.empty(n), np.empty((n, 2), np.int64)
    while n_edges > before:
        before = n_edges
        for point in range(n):
            parents[point], shortest[point] = _root(parents, point), np.inf
        for point in range(n):
            own = parents[point]
            for rank in range(neighbours.shape[1]):
                other = np.int64(neighbours[point, rank])
                if parents[other] != own:
                    length = max(distances[point, rank], cores[point], cores[other])
                    for tree in own, parents[other]:
                        if length < shortest[tree]:
                            shortest[tree], chosen[tree, 0], chosen[tree, 1] = length, point, other
        for tree in range(n):
            if shortest[tree] < np.inf:
                first, second = _root(parents, chosen[tree, 0]), _root(parents, chosen[tree, 1])
                if first != second:
                    parents[first], lengths[n_edges] = second, shortest[tree]
                    ends[n_edges, 0], ends[n_edges, 1] = chosen[tree, 0], chosen[tree, 1]
                    n_edges += 1
    return n_edges


@bare
def _evidence(
    neighbours: np.ndarray,
    distances: np.ndarray,
    parents: np.ndarray,
    following: np.ndarray,
    side: int,
    other: int,
    length: float,
    in_gap: int,
    chance: float,
    histogram: np.ndarray,
) -> float:
    """The log likelihood ratio for `side` being denser than the gap between it and `other`.

    A ball of radius `length` holds `in_gap` points there, and a median count within the side.
    The Poisson deviance of the two, less `chance`, counts once for each ball along the border.
    """
    for count in range(len(histogram)):
        histogram[count] = 0
    size, n_border, point = 0, 0, side
    while point >= 0:
        count, n_close, borders = 0, 0, False
        for rank in range(neighbours.shape[1]):
            if distances[point, rank] > 2 * length:
                break
            count += distances[point, rank] <= length
            n_close += distances[point, rank] <= length / 2
            borders = borders or _root(parents, np.int64(neighbours[point, rank])) == other
        histogram[min(max(count, int(_LEAST_GROWTH * n_close)), len(histogram) - 1)] += 1
        size, n_border, point = size + 1, n_border + borders, following[point]
    median, below = 0, histogram[0]
    while 2 * below < size:
        median += 1
        below += histogram[median]
    if median <= in_gap:
        return 0.0
    # On a curve, a ball that is empty on one side only can be a gap.
    deviance = min(median - in_gap - in_gap * math.log(median / in_gap), median / 2)
    return max(n_border / median, 1.0) * (deviance - chance)


@kernel
def join_but_for_gaps(
    neighbours: np.ndarray,
    distances: np.ndarray,
    ends: np.ndarray,
    lengths: np.ndarray,
    limits: tuple[int, int, float, float],
    parents: np.ndarray,
    inner: np.ndarray,
) -> None:
    """Join along the edges, shortest first, unless both sides stand out from the gap between them.

    `limits` are the points in a ball at a gap, the least size of a side, what chance explains for
    each ball, and the evidence needed. `parents` starts as 0 to n - 1, and ends as each point's
    part. `inner` starts as True, and is cleared for what a part gains after it has stood out.
    """
    in_gap, least_size, chance, needed = limits
    n = len(parents)
    following, last, sizes = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    distinct, histogram = np.empty(n, np.bool_), np.empty(neighbours.shape[1] + 1, np.int64)
    for point in range(n):
        following[point], last[point], sizes[point], distinct[point] = -1, point, 1, False
    for edge in range(len(ends)):
        small, large = _root(parents, ends[edge, 0]), _root(parents, ends[edge, 1])
        if sizes[small] > sizes[large]:
            small, large = large, small
        apart = sizes[small] >= least_size
        for side, other in (small, large), (large, small):
            if apart and not distinct[side]:
                apart = needed < _evidence(
                    neighbours, distances, parents, following, side, other, lengths[edge], in_gap,
                    chance, histogram,
                )  # fmt: skip
        if apart:
            distinct[small] = distinct[large] = True
            continue
        if distinct[small] != distinct[large]:
            point = large if distinct[small] else small
            while point >= 0:
                inner[point], point = False, following[point]
        parents[small], following[last[large]], last[large] = large, small, last[small]
        sizes[large] += sizes[small]
        distinct[large] |= distinct[small]
    for point in range(n):
        parents[point] = _root(parents, point)


@inline
def _height(points: np.ndarray, point: int, normals: np.ndarray, cell: int) -> float:
    total = 0.0
    for axis in range(np.uint64(points.shape[1])):
        total += points[np.uint64(point), axis] * normals[np.uint64(cell), axis]
    return total


@kernel
def count_severed(
    points: np.ndarray,
    neighbours: np.ndarray,
    counted: np.ndarray,
    cells: np.ndarray,
    normals: np.ndarray,
    levels: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Count the edges from each cell's points that cross its plane, normal · x = level."""
    for point, cell in enumerate(cells):
        if cell >= 0:
            above = _height(points, point, normals, cell) > levels[cell]
            for rank in range(neighbours.shape[1]):
                other = _height(points, np.int64(neighbours[point, rank]), normals, cell)
                counts[cell] += counted[point, rank] and (other > levels[cell]) != above


@kernel
def add_up_edges(
    firsts: np.ndarray,
    seconds: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    sums: np.ndarray,
    degrees: np.ndarray,
) -> None:
    """A list of edges in CSR form, with repeats added up. `starts` and `degrees` start as 0."""
    n = len(degrees)
    ends, places = np.zeros(n + 1, np.int64), np.empty(n, np.int64)
    for first in firsts:
        ends[first + 1] += 1
    for node in range(n):
        ends[node + 1], places[node] = ends[node + 1] + ends[node], -1
    for edge, first in enumerate(firsts):
        others[ends[first]], sums[ends[first]] = seconds[edge], weights[edge]
        ends[first] += 1
    edge, count = 0, 0
    for node in range(n):
        while edge < ends[node]:
            other, weight = others[edge], sums[edge]
            if places[other] < starts[node]:
                places[other], others[count], sums[count] = count, other, 0
                count += 1
            sums[places[other]] += weight
            degrees[node] += weight
            edge += 1
        starts[node + 1] = count


@kernel
def move_nodes(
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    order: np.ndarray,
    communities: np.ndarray,
) -> None:
    """Louvain's local moves: each node in turn joins the community that adds most modularity.

    The graph is symmetric, in CSR form. All is in integers, so no rounding can decide a move.
    """
    volumes, links, total = np.zeros(len(degrees), np.int64), np.zeros(len(degrees), np.int64), 0
    waiting = np.zeros(len(degrees), np.int64)  # 0 until a visit, and after a neighbour moves
    for node in range(len(degrees)):
        volumes[communities[node]] += degrees[node]
        total += degrees[node]
    for _ in range(_MOST_SWEEPS):
        for node in order:
            if waiting[node]:
                continue
            waiting[node], best = 1, communities[node]
            for edge in range(starts[node], starts[node + 1]):
                if others[edge] != node:
                    links[communities[others[edge]]] += weights[edge]
            volumes[best] -= degrees[node]
            most = links[best] * total - volumes[best] * degrees[node]
            for edge in range(starts[node], starts[node + 1]):
                community = communities[others[edge]]
                gain = links[community] * total - volumes[community] * degrees[node]
                if links[community] and gain > most:
                    best, most = community, gain
                links[community] = 0
            volumes[best] += degrees[node]
            if best != communities[node]:
                communities[node] = best
                for edge in range(starts[node], starts[node + 1]):
                    if communities[others[edge]] != best:
                        waiting[others[edge]] = 0
