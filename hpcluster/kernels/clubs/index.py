"""The densest of many Gaussian components at a point, found through a k-d tree of their means."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.clubs.assign import Gaussians
from hpcluster.kernels.clubs.neighbours import MOST_LEVELS


class Index(NamedTuple):
    """No component of a node has a log density above peak - |scale × gap to its box|² / 2."""

    members: np.ndarray  # components, in the tree's order
    low: np.ndarray  # (2m, r) the box of a node's means
    high: np.ndarray
    scales: np.ndarray  # (2m, r)
    peaks: np.ndarray  # (2m,)


@inline
def _bound(index: Index, node: int, point: np.ndarray) -> float:
    squared, box = 0.0, np.uint64(node)
    for axis in range(np.uint64(len(point))):
        gap = max(index.low[box, axis] - point[axis], point[axis] - index.high[box, axis], 0.0)
        squared += (gap * index.scales[box, axis]) ** 2
    return index.peaks[box] - squared / 2


@inline
def _log_density(components: Gaussians, number: int, point: np.ndarray, work: np.ndarray) -> float:
    """With the type, the steps and so the bits of `assign`'s. `work` is 0, -1/2 and scratch."""
    means, whiteners, own = components.means, components.whiteners, np.uint64(number)
    squared = work[0, 0]
    for axis in range(np.uint64(len(point))):
        delta = work[2, axis] = point[axis] - means[own, axis]
        z = delta * whiteners[own, axis, axis]
        if components.full[own]:
            for other in range(axis):
                z += work[2, other] * whiteners[own, axis, other]
        squared += z * z
    return squared * work[1, 0] + components.offsets[own]


@kernel
def find_densest(
    points: np.ndarray, components: Gaussians, index: Index, best: np.ndarray, owners: np.ndarray
) -> None:
    """Where a component's log density reaches `best`, raise that, and name it in `owners`.

    Ties go to the lowest component. `owners` starts above every component's number.
    """
    k, m = len(index.members), len(index.peaks) // 2
    nodes, bounds = np.empty(MOST_LEVELS, np.int64), np.empty(MOST_LEVELS)
    point = np.empty(points.shape[1], components.means.dtype)
    work = np.empty((3, points.shape[1]), components.means.dtype)
    work[0, 0], work[1, 0] = 0.0, -0.5
    for row in range(len(points)):
        for axis in range(len(point)):
            point[axis] = points[row, axis]
        nodes[0], bounds[0], depth = 1, np.inf, 1
        while depth:
            depth -= 1
            node = nodes[depth]
            if bounds[depth] < best[row]:
                continue
            if node < m:
                left, right = _bound(index, 2 * node, point), _bound(index, 2 * node + 1, point)
                nodes[depth], bounds[depth] = 2 * node + (left >= right), min(left, right)
                nodes[depth + 1], bounds[depth + 1] = 2 * node + (left < right), max(left, right)
                depth += 2
                continue
            for place in range(k * (node - m) // m, k * (node - m + 1) // m):
                component = index.members[place]
                density = _log_density(components, component, point, work)
                if density > best[row] or (density == best[row] and component < owners[row]):
                    best[row], owners[row] = density, component
