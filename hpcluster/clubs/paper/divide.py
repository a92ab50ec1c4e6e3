"""The published first phase: cut the most spread box, while the Calinski-Harabasz index allows.

Every queued box is examined sooner or later, so one pass serves as many of them as fit.
"""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.clubs.components import Components
from hpcluster.clubs.domain import Domain, jitter
from hpcluster.clubs.labeling import batch_rows
from hpcluster.clubs.sample import deepest_dip
from hpcluster.clubs.space import Space
from hpcluster.clubs.tree import Boxes
from hpcluster.kernels.clubs import boxes as clubs_boxes
from hpcluster.shard.block import Block, Key
from hpcluster.shard.shard import Shard

BOX = Key("box of a row", np.int16)  # the deepest that it is known to lie in
N_CELLS = 2000  # on each axis
_MOST_BOXES = 4096
_INDEX_WITH_VALLEY = 0.7  # a cut at a valley needs only this share of the best index
_WINDOWS_ACROSS = 10  # the moving average spans a tenth of a box
_LEAST_DIP = 0.1  # of the mean count
_MARGINAL_BYTES = 16 << 20  # for each thread, in one pass


class WeightedRows:
    """All of a shard's rows as points. Each weighs a whole number, of which `unit` is one row.

    Points are jittered within `steps`, or each level of a rounded column would be a cluster.
    """

    def __init__(
        self, shard: Shard, space: Space, mean_weight: float, steps: np.ndarray, seed: int
    ) -> None:
        self.shard, self.space, self.steps, self._seed = shard, space, steps, seed
        self._heaviest = 2.0 ** min(16, 35 - shard.n_samples.bit_length())
        self.unit = self._heaviest * mean_weight / shard.survey.largest_weight

    def weights(self, block: Block, places: slice | np.ndarray, count: int) -> np.ndarray:
        if not len(block.weights):
            return np.full(count, self._heaviest)
        return np.ceil(block.weights[places] / self.shard.survey.largest_weight * self._heaviest)

    def unround(self, points: np.ndarray, block: Block, places: np.ndarray) -> np.ndarray:
        if self.steps.any():
            jitter(points, block.first + places, self.steps, self._seed)
        return points

    def within(
        self, block: Block, boxes: Boxes, wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The points, weights and slots of the rows that may lie in the wanted leaves.

        Each row remembers how far down the tree it has come, so the others are not touched.
        """
        above, slots = np.zeros(len(boxes), bool), boxes.slots(wanted)
        while len(wanted):
            above[wanted] = True
            wanted = boxes.parent[wanted[wanted > 0]]
        reached = block.state(BOX)
        needed, rows = np.flatnonzero(above.take(reached)), block.rows
        size = batch_rows(block)
        for start in range(0, len(needed), size):
            places = needed[start : start + size]
            points = self.unround(self.space.points_of(rows.take(places, axis=0)), block, places)
            leaves = reached[places].astype(np.int32)
            boxes.route(points, leaves)
            reached[places] = leaves
            yield points, self.weights(block, places, len(places)), slots[leaves]


class Examined(NamedTuple):
    """What a box's marginals say."""

    component: Components
    squares: float  # its within sum of squares
    axis: int  # of the best cut
    position: float
    gain: float  # what that cut takes off `squares`
    side_counts: np.ndarray
    side_squares: np.ndarray
    has_valley: bool


def calinski_harabasz(total: float, within: float, k: int, n: float) -> float:
    return (total - within) / (k - 1) / max(within, 1e-12 * total) * (n - k) if k > 1 else 0.0


def divide(rows: WeightedRows, domain: Domain) -> tuple[Boxes, Components]:
    """Collective. The tree of boxes, and each leaf's count, mean and variances."""
    boxes = Boxes.root(domain.low, domain.high)
    examiner = Examiner(rows, domain, boxes)
    examined = examiner.examine([0])
    total, n = examined[0].squares, examined[0].component.counts[0]
    boxes.size[0] = n
    queue, leaves, within, k, best = [(-total, 0)], [], total, 1, 0.0
    while queue:
        if queue[0][1] not in examined:
            waiting = [box for _, box in sorted(queue) if box not in examined]
            examined |= examiner.examine(waiting)
        box = heapq.heappop(queue)[1]
        found = examined.pop(box)
        index = calinski_harabasz(total, within - found.gain, k + 1, n) if found.gain else 0.0
        accepted = (index > best and k > 1) or (
            index >= _INDEX_WITH_VALLEY * best and found.has_valley
        )
        if accepted and index > 0 and len(boxes) < _MOST_BOXES:
            children = boxes.cut([(box, found.axis, np.array([found.position]))])
            boxes.size[children] = found.side_counts
            for child, squares in zip(children, found.side_squares, strict=True):
                heapq.heappush(queue, (-squares, int(child)))
            within, k, best = within - found.gain, k + 1, max(best, index)
        else:
            examiner.forget(box)
            leaves.append(found.component)
    return boxes, functools.reduce(Components.__add__, leaves)


class Examiner:
    """Finds the boxes' marginals: for each axis and cell, the count, sum and sum of squares.

    It keeps those of the largest boxes, since a side's are the whole's less the other side's.
    """

    def __init__(self, rows: WeightedRows, domain: Domain, boxes: Boxes) -> None:
        self.rows, self.domain, self.boxes = rows, domain, boxes
        r, steps = len(domain.low), domain.width / N_CELLS
        self._shape = r, N_CELLS, r + 2
        self._grid = domain.low, 1 / steps, np.square(steps / steps.max())
        self._at_once = max(1, _MARGINAL_BYTES // (8 * math.prod(self._shape)))
        self._kept: dict[int, np.ndarray] = {}

    def examine(self, waiting: list[int]) -> dict[int, Examined]:
        """Collective. One pass, for as many of these boxes as fit, from the first."""
        boxes = self.boxes
        counted: dict[int, int] = {}  # each box to count, and the sibling that follows from it
        for box in waiting:
            parent = int(boxes.parent[box])
            if len(counted) < self._at_once and parent in self._kept:
                sides = int(boxes.first_child[parent]), int(boxes.first_child[parent]) + 1
                smaller, larger = sorted(sides, key=boxes.size.__getitem__)
                counted[smaller] = larger
            elif len(counted) < self._at_once:
                counted[box] = -1

        def add(block: Block, marginals: np.ndarray) -> None:
            for found in self.rows.within(block, boxes, np.array(list(counted))):
                clubs_boxes.add_marginals(*found, *self._grid, marginals)

        sums = self.rows.shard.sum(lambda: np.zeros((len(counted), *self._shape), np.int64), add)
        found = {box: own.copy() for box, own in zip(counted, sums, strict=True)}
        del sums
        for smaller, larger in counted.items():
            if larger >= 0:
                found[larger] = self._kept.pop(int(boxes.parent[larger]))
                found[larger] -= found[smaller]
        both = self._kept | found
        largest = sorted(both, key=lambda box: -boxes.size[box])[: self._at_once]
        self._kept = {box: both[box] for box in largest}
        unit, domain = self.rows.unit, self.domain
        return self.rows.shard.group.on_root(
            lambda: {box: _read(box, own / unit, boxes, domain) for box, own in found.items()}
        )

    def forget(self, box: int) -> None:
        self._kept.pop(box, None)


def _read(box: int, marginals: np.ndarray, boxes: Boxes, domain: Domain) -> Examined:
    """Sums of squares are in units of the widest cell. Overwrites `marginals`."""
    r, steps = len(domain.low), domain.width / N_CELLS
    stretch = np.square(steps / steps.max())
    counts = marginals[:, :, r].copy()
    below = np.cumsum(marginals, axis=1, out=marginals)
    whole = below[0, -1]
    n = max(whole[r], 1e-9)
    mean = whole[:r] / n
    variances = (counts * np.square(np.arange(N_CELLS) - mean[:, None])).sum(axis=1) / n
    component = Components.from_variances(
        np.array([box]),
        np.array([n]),
        (domain.low + (mean + 0.5) * steps)[None],
        ((variances + 1 / 12) * np.square(steps))[None],
    )

    n_below, n_above = below[:, :, r], below[:, -1:, r] - below[:, :, r]
    deviations = (sums[:, :r] - sums[:, r, None] * mean for sums in below)
    excess = np.array([(np.square(deviation) * stretch).sum(axis=1) for deviation in deviations])
    gains = np.divide(
        excess * n, n_below * n_above, np.zeros_like(excess), where=n_below * n_above > 0
    )
    axis = int(gains.max(axis=1).argmax())
    tied = np.flatnonzero(gains[axis] == gains[axis].max())
    cell = tied[len(tied) // 2]  # the middle of an empty stretch
    sides = np.stack([below[axis, cell], whole - below[axis, cell]])
    squares = sides[:, r + 1] - (np.square(sides[:, :r]) * stretch).sum(axis=1) / np.maximum(
        sides[:, r], 1e-9
    )

    edges = np.rint((np.stack([boxes.low[box], boxes.high[box]]) - domain.low) / steps).astype(int)
    valley = any(_has_valley(counted[a:b]) for counted, a, b in zip(counts, *edges, strict=True))
    position = domain.low[axis] + (cell + 1) * steps[axis]
    total = n * float((variances * stretch).sum())
    return Examined(
        component, total, axis, position, float(gains[axis, cell]), sides[:, r], squares, valley
    )


def _has_valley(counts: np.ndarray) -> bool:
    """A dip in the moving average, of a tenth of the mean and of one count."""
    if len(counts) < 3:
        return False
    window, below = max(1, len(counts) // _WINDOWS_ACROSS), np.append(0, counts.cumsum())
    average = (below[window:] - below[:-window]) / window
    return bool(deepest_dip(average) >= max(_LEAST_DIP * counts.mean(), 1.0))
