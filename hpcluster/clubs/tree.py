"""The boxes that dividing makes, and the record of what then became of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from hpcluster.kernels.clubs import boxes as clubs_boxes

MERGED, HALVED, DROPPED, LINKED = range(4)


@dataclass
class Boxes:
    """A tree of boxes, cut across the axes. A box's children are numbered consecutively."""

    parent: np.ndarray  # -1 for a root
    axis: np.ndarray  # on which the box is cut; -1 for a leaf
    first_child: np.ndarray
    limit: np.ndarray  # on its parent's axis, the box holds values below this; NaN for the last
    size: np.ndarray
    low: np.ndarray  # (b, r)
    high: np.ndarray

    @classmethod
    def root(cls, low: np.ndarray, high: np.ndarray) -> Boxes:
        parent, axis, first_child = np.full((3, 1), -1)
        return cls(
            parent,
            axis,
            first_child,
            np.full(1, np.nan),
            np.zeros(1),
            np.array([low]),
            np.array([high]),
        )

    def __len__(self) -> int:
        return len(self.parent)

    def cut(self, cuts: list[tuple[int, int, np.ndarray]]) -> np.ndarray:
        """Cut each (box, axis, ascending positions), and return the new boxes' numbers."""
        start = len(self)
        if not cuts:
            return np.arange(0)
        boxes, axes, positions = zip(*cuts, strict=True)
        counts = np.array([len(places) + 1 for places in positions])
        self.axis[list(boxes)] = axes
        self.first_child[list(boxes)] = start + np.cumsum(counts) - counts
        parent, axis = np.repeat(boxes, counts), np.repeat(axes, counts)
        limit = np.concatenate([np.append(places, np.nan) for places in positions])
        low, high, new = self.low[parent], self.high[parent], np.arange(len(parent))
        low[new, axis] = np.fmax(low[new, axis], np.roll(limit, 1))
        high[new, axis] = np.fmin(high[new, axis], limit)
        leaves = np.full(len(new), -1)
        self._extend(Boxes(parent, leaves, leaves, limit, np.zeros(len(new)), low, high))
        return start + new

    def grafted(self, other: Boxes) -> Boxes:
        """With another tree, numbered after this one."""
        parent = np.where(other.parent < 0, -1, other.parent + len(self))
        first_child = np.where(other.axis < 0, -1, other.first_child + len(self))
        both = replace(self)
        both._extend(replace(other, parent=parent, first_child=first_child))
        return both

    def depth(self) -> int:
        """The number of levels, the root's included."""
        level, count = np.flatnonzero(self.axis < 0), 0
        while len(level):
            level, count = self.parent[level], count + 1
            level = level[level >= 0]
        return count

    def route(self, points: np.ndarray, boxes: np.ndarray) -> None:
        """Move each point's entry in `boxes` down to its leaf."""
        clubs_boxes.route(points, self.axis, self.first_child, self.limit, boxes)

    def slots(self, boxes: np.ndarray) -> np.ndarray:
        """Each box's place in `boxes`, or -1."""
        slots = np.full(len(self), -1, np.int32)
        slots[boxes] = np.arange(len(boxes))
        return slots

    def _extend(self, more: Boxes) -> None:
        for name, values in vars(more).items():
            setattr(self, name, np.concatenate([getattr(self, name), values]))


def _no_numbers() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass
class History:
    """Events between components, in order. A component has its leaf's number, or a later one."""

    kind: np.ndarray = field(default_factory=_no_numbers)
    kept: np.ndarray = field(default_factory=_no_numbers)  # -1 for the noise
    other: np.ndarray = field(default_factory=_no_numbers)
    gain: np.ndarray = field(default_factory=lambda: np.empty(0))  # by the rule that decided

    def add(
        self,
        kind: np.ndarray | int,
        kept: np.ndarray | int,
        other: np.ndarray,
        gain: np.ndarray | float = 0.0,
    ) -> None:
        for name, values in zip(vars(self), (kind, kept, other, gain), strict=True):
            old = getattr(self, name)
            setattr(
                self, name, np.append(old, np.broadcast_to(values, len(other))).astype(old.dtype)
            )

    def unused_numbers(self, count: int, n_boxes: int) -> np.ndarray:
        return np.arange(count) + max(n_boxes, self.other.max(initial=0) + 1)

    def without(self, kind: int) -> History:
        return History(*(values[self.kind != kind] for values in vars(self).values()))

    def without_undone_halvings(self) -> History:
        """Less each halving that the next event of both its halves undid."""
        latest: dict[int, int] = {}
        keep = np.ones(len(self.kind), bool)
        for at, (kind, kept, other) in enumerate(
            zip(self.kind, self.kept, self.other, strict=True)
        ):
            before = latest.get(other, -1)
            if kind == MERGED and before == latest.get(kept) and self.kind[before] == HALVED:
                keep[[before, at]] = False
            latest[kept] = latest[other] = at
        return History(*(values[keep] for values in vars(self).values()))

    def fates(self, n_boxes: int, components: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """The cluster that each box's component ended in, given the final components' clusters."""
        fate = dict(zip(components.tolist(), clusters.tolist(), strict=True))
        for at in np.flatnonzero(self.kind == MERGED)[::-1]:
            fate[int(self.other[at])] = fate.get(int(self.kept[at]), -1)
        return np.array([fate.get(box, -1) for box in range(n_boxes)], np.int32)
