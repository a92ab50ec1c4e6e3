"""Clusters that hold two peaks of density, and where to cut them.

Every score merges two clusters that lie much closer than the others, the more so under noise. So
each cluster is cut in two by k-means and tested for a dip.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.selection.peaks import SIGNIFICANCE, TUBE_SHARE, Density, measure_density
from hpcluster.shard.pilot import Pilot
from hpcluster.shard.shard import Shard

_MOST_ITERATIONS = 20  # of Lloyd's, for one cut
_LABELS_AT_ONCE = 64  # centres


def cut_centers(shard: Shard, centers: np.ndarray, most: int, options: KMeansOptions) -> np.ndarray:
    """Collective. Up to `most` centres: one for each cluster, or for each of its peaks."""

    def cut(density: Density, monitor: Monitor) -> np.ndarray:
        labels, found = _nearest(density.pilot, centers, monitor), list(centers)
        for at in monitor.paced("looking for peaks", range(len(centers))):
            if len(found) < most:
                cluster = density._replace(pilot=density.pilot.where(labels == at))
                if peaks := _peaks(cluster, SIGNIFICANCE / len(centers), most - len(found) + 1):
                    found[at] = peaks[0]
                    found += peaks[1:]
        return np.array(found)

    return measure_density(shard, options, cut) if len(centers) < most else centers


def _nearest(pilot: Pilot, centers: np.ndarray, monitor: Monitor) -> np.ndarray:
    labels, least = np.zeros(len(pilot.weights), np.int64), np.full(len(pilot.weights), np.inf)
    for start in monitor.paced("looking for peaks", range(0, len(centers), _LABELS_AT_ONCE)):
        costs = Costs(centers[start : start + _LABELS_AT_ONCE]).all(pilot.rows)
        labels = np.where(costs.min(axis=1) < least, start + costs.argmin(axis=1), labels)
        least = np.minimum(least, costs.min(axis=1))
    return labels


def _peaks(cluster: Density, significance: float, most: int) -> list[np.ndarray]:
    """The centres of up to `most` parts between which the density dips, or none.

    Two parts must also lie further apart than their radii add up to, unless one has such parts
    itself. That leaves whole a cluster whose rows differ more in other ways, as a topic's do.
    """
    rows = cluster.pilot
    if most < 2 or len(rows.weights) < 2:
        return []
    costs = Costs(rows.mean(rows.weights > 0)).own(rows.rows)
    core = rows.where(costs <= rows.quantile(costs, TUBE_SHARE))  # or strays would be one half
    if (cut := _halves(core)) is None:
        return []
    halves, radii = cut
    apart = math.sqrt(Costs(halves).own(halves[1:])[0])
    if apart <= max(radii) or not cluster.dips_between(halves, significance):
        return []
    sides = Costs(halves).all(rows.rows).argmin(axis=1)
    found: list[np.ndarray] = []
    for side, center in enumerate(halves):
        half = cluster._replace(pilot=rows.where(sides == side))
        found += _peaks(half, significance, most - max(len(found), 1)) or [center]
    return found if apart > sum(radii) or len(found) > 2 else []


def _halves(rows: Pilot) -> tuple[np.ndarray, list[float]] | None:
    """Two centres by Lloyd's iterations, from the outermost row and the mean, and their radii."""
    mean = rows.mean(rows.weights > 0)
    outermost = np.arange(len(rows.weights)) == Costs(mean).own(rows.rows).argmax()
    reach = Costs(np.vstack([mean, rows.mean(outermost)])).all(rows.rows) @ [1, -1]
    side = reach > np.average(reach, weights=rows.weights)  # the cut passes through the mean
    for _ in range(_MOST_ITERATIONS):
        if side.all() or not side.any():
            return None
        halves = np.vstack([rows.mean(~side), rows.mean(side)])
        costs, before = Costs(halves).all(rows.rows), side
        if np.array_equal(side := costs[:, 1] < costs[:, 0], before):
            break
    squares = [
        np.average(costs[members, half], weights=rows.weights[members])
        for half, members in enumerate((~before, before))
    ]
    return halves, np.sqrt(squares).tolist()
