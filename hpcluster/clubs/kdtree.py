"""The k-d tree that finds a point's neighbours, and its densest component among many."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels.clubs import neighbours as clubs_neighbours


class KdTree(NamedTuple):
    """See `kernels.clubs.neighbours` for how nodes are numbered."""

    order: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, leaf_size: int) -> KdTree:
        n_leaves = 1 << (max(len(points) - 1, 0) // leaf_size).bit_length()
        low = np.full((2 * n_leaves, points.shape[1]), np.inf)
        tree = cls(np.arange(len(points)), low, -low)
        clubs_neighbours.build_tree(np.ascontiguousarray(points, np.float64), *tree)
        return tree

    @property
    def leaf_starts(self) -> np.ndarray:
        """Where each leaf starts in `order`, and where the last one ends."""
        n_leaves = len(self.low) // 2
        return len(self.order) * np.arange(n_leaves + 1) // n_leaves

    def maxima(self, values: np.ndarray) -> np.ndarray:
        """The greatest of the points' values in each node."""
        levels = [np.maximum.reduceat(values[self.order], self.leaf_starts[:-1])]
        while len(levels[0]) > 1:
            levels.insert(0, np.maximum(levels[0][::2], levels[0][1::2]))
        return np.concatenate([levels[0], *levels])
