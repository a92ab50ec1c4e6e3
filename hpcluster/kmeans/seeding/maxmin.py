"""Maximum-distance seeding, from SMGK-means (Wang Quanmin and Hu Decheng)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hpcluster.core.monitor import Listener
from hpcluster.exact import NO_LABELS, NO_WEIGHTS
from hpcluster.kmeans.draw import costliest, draw
from hpcluster.kmeans.nearest import own_costs

if TYPE_CHECKING:
    from hpcluster.kmeans.seeding.start import Cover

_PILOT_ROWS = 64
_NEAR_THE_EDGE = 0.8, 0.95  # quantiles of the distance from the middle


def farthest_rows(cover: Cover, k: int, key: int, theta: float, listener: Listener) -> np.ndarray:
    """Collective. Up to k rows, each the farthest from those before it.

    Once none lies further out than θ times the distance between the first two, the paper has no
    more centres to give. The rest are then drawn by their cost, as in k-means++.
    """
    shard, metric = cover.shard, cover.metric

    def reach(chosen: np.ndarray, row: np.ndarray) -> float:
        return metric.distances(own_costs(chosen, NO_LABELS, row, metric)).min()

    with cover:
        cover.begin(lambda: _near_the_edge(cover, key))
        while cover.size < k and len(row := shard.take(costliest(shard, 1, cover.costs))):
            chosen = cover.chosen if theta else row
            if len(chosen) > 1 and reach(chosen, row) <= theta * reach(chosen[:1], chosen[1:2]):
                listener.note(f"only {cover.size} centres pass theta={theta:g}; the rest are drawn")
                break
            cover.add(row)
            listener.advance("seeding", cover.size, k)
        while cover.size < k and len(row := cover.draw(1, key)):
            cover.add(row)
        return cover.chosen


def _near_the_edge(cover: Cover, key: int) -> np.ndarray:
    """A random row that is further out than most, but is not the outermost."""
    pilot = cover.shard.take(draw(cover.shard, _PILOT_ROWS, key, lambda block: NO_WEIGHTS))
    costs = own_costs(pilot, NO_LABELS, pilot.mean(axis=0, keepdims=True), cover.metric)
    place = int(np.random.default_rng(key).uniform(*_NEAR_THE_EDGE) * (len(pilot) - 1))
    return pilot[[np.argsort(costs, kind="stable")[place]]]
