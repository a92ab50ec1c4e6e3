"""The distances, and what follows from each."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hpcluster.kernels.base import distance


@dataclass(frozen=True)
class Metric:
    name: str
    code: int  # as the kernels know it
    unit_centers: bool = False  # rows and centres have length 1
    inertia_per_cost: float = 1.0

    @property
    def can_cycle(self) -> bool:
        """Means need not lower MSD's cost, so Lloyd may come back to where it has been."""
        return self.code == distance.MSD

    def move_bounds(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """For each centre, the most that its move can change any row's distance to it."""
        deltas = new - old
        if self.code == distance.MANHATTAN:
            return np.abs(deltas).sum(axis=1)
        lengths = np.sqrt(np.einsum("ij,ij->i", deltas, deltas))
        # MSD has no triangle inequality, but its gradient is bounded.
        return lengths * (2 + 2 * math.sqrt(old.shape[1])) if self.code == distance.MSD else lengths

    def distances(self, costs: np.ndarray) -> np.ndarray:
        """Costs as users know distances; for cosine, one minus the cosine."""
        if self.unit_centers or self.code == distance.MANHATTAN:
            return costs * self.inertia_per_cost
        return np.sqrt(costs)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", distance.EUCLIDEAN),
        # Between unit vectors, half the squared chord is one minus the cosine.
        Metric("cosine", distance.EUCLIDEAN, unit_centers=True, inertia_per_cost=0.5),
        Metric("manhattan", distance.MANHATTAN),
        Metric("msd", distance.MSD),
    )
}
