"""Maximum-distance seeding, from SMGK-means (Wang Quanmin and Hu Decheng)."""

from __future__ import annotations

import numpy as np

from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.seeding.cover import Cover, Seeding
from hpcluster.shard.sampling import costliest, random_rows

_PILOT_ROWS = 64
_NEAR_THE_EDGE = 0.8, 0.95  # quantiles of the distance from the middle


def farthest_rows(seeding: Seeding) -> np.ndarray:
    """Collective. Up to k rows, each the farthest from those before it.

    Once none lies further out than θ times the distance between the first two, the paper has no
    more centres to give. The rest are then drawn by their cost, as in k-means++.
    """
    shard, metric, k, key = seeding.shard, seeding.metric, seeding.k, seeding.key
    theta, listener = seeding.options.theta, seeding.monitor.listener

    def reach(chosen: np.ndarray, row: np.ndarray) -> float:
        return metric.distances(Costs(row, metric).own(chosen)).min()

    with seeding.cover() as cover:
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
    pilot = cover.shard.take(random_rows(cover.shard, _PILOT_ROWS, key))
    costs = Costs(pilot.mean(axis=0, keepdims=True), cover.metric).own(pilot)
    place = int(np.random.default_rng(key).uniform(*_NEAR_THE_EDGE) * (len(pilot) - 1))
    return pilot[[np.argsort(costs, kind="stable")[place]]]
