"""Strays: the few rows far from all others, which would otherwise decide the number of clusters.

Every score prefers "the stray, and the rest" to the true clusters. So k is chosen without the
strays, and they are then given centres of their own, where they cannot drag another's away.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.core.wording import plural
from hpcluster.kmeans.far_rows import FarRows, find_far_rows
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.model import Model
from hpcluster.selection.peaks import has_peaks
from hpcluster.shard.pilot import Pilot, affordable_rows
from hpcluster.shard.shard import Shard

MOST_GROUPS = 32  # of strays that get a centre
_GROUP_RADIUS = 1 / 3  # as a share of the group's distance from the middle
_MORE_THAN_A_FEW = 25  # rows; so many far ones with a peak of their own are a true cluster
_MOST_DRAG = 0.1  # of the way from a centre to the next
_STRAYS_DRAWN = 1000


class Strays(NamedTuple):
    """Replicated. Costs are squared Euclidean distances."""

    far: FarRows
    centers: np.ndarray  # of the groups that they form
    weights: np.ndarray  # of those groups
    sizes: np.ndarray  # the groups' rows in the sample that formed them

    def are_clusters(self, shard: Shard, options: KMeansOptions) -> bool:
        """Collective. Whether some are too many, and too close together, to be accidents."""
        centers = np.vstack([self.far.middle, self.centers[self.sizes >= _MORE_THAN_A_FEW]])
        return has_peaks(shard, centers, 0, options)

    def fit_beside(
        self,
        shard: Shard,
        centers: np.ndarray,
        counts: range,
        options: KMeansOptions,
        monitor: Monitor,
        name: str,
    ) -> Model:
        """Collective. k-means on all rows, from the other rows' `centers` and some for the strays.

        The number of clusters is among `counts`. Where that leaves some strays without a centre,
        and they would drag another away, all centres stay where they start. Checkpoint keys begin
        with `name`.
        """
        gains = self.weights * Costs(centers).all(self.centers).min(axis=1)
        k = int(np.clip(len(centers) + (gains > self.far.least_gain).sum(), counts[0], counts[-1]))
        own = self.centers[np.argsort(-gains, kind="stable")[: k - len(centers)]]
        start = np.vstack([centers, own])
        given = dataclasses.replace(options, n_clusters=len(start), init=start)
        model = fit_kmeans(shard, given, monitor, f"{name}/free")
        note = f"{self.describe()}, and had no part in the choice of k"
        if len(own):
            last = "cluster holds" if len(own) == 1 else f"{len(own)} clusters hold"
            note += f"; the last {last} such rows"
        near = np.flatnonzero(Costs(self.far.middle).own(centers) <= self.far.limit)
        if _are_dragged(centers[near], model.centers[near]):
            fixed = dataclasses.replace(given, max_iter=0)
            model = fit_kmeans(shard, fixed, monitor, f"{name}/fixed")
            note += ". Far rows in the other clusters do not count in their centres"
        model.attributes["n_strays"] = self.far.n_rows
        model.notes.append(note)
        return model

    def describe(self) -> str:
        verb = "lies" if self.far.n_rows == 1 else "lie"
        return f"{plural(self.far.n_rows, 'row')} {verb} far from all others"


def find_strays(shard: Shard, seed: int) -> Strays | None:
    """Collective. None unless there are some, and they weigh enough to change a clustering."""
    key = stream_key(seed, "strays")
    if not (far := find_far_rows(shard, key)):
        return None
    count = affordable_rows(shard.source, _STRAYS_DRAWN)
    drawn = far.sample(shard, count, 2 * MOST_GROUPS, stream_key(key, "far"))
    groups = shard.group.on_root(lambda: _groups(drawn, far.middle, shard.monitor or Monitor()))
    return Strays(far, *groups)


def _groups(
    strays: Pilot, middle: np.ndarray, monitor: Monitor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centres, weights and sizes of groups. The costliest stray that is left founds each."""
    costs = Costs(middle).own(strays.rows)
    left, groups = np.ones(len(costs), bool), []
    founders = np.argsort(-costs * strays.weights, kind="stable")
    for founder in monitor.paced("grouping strays", founders.tolist()):
        if left[founder]:
            place = strays.mean(np.arange(len(costs)) == founder)
            near = Costs(place).own(strays.rows) <= _GROUP_RADIUS**2 * costs[founder]
            groups.append(left & near)
            left &= ~near
    weights = np.array([strays.weights[members].sum() for members in groups])
    heaviest = np.argsort([-(costs * strays.weights)[it].sum() for it in groups], kind="stable")
    kept = heaviest[:MOST_GROUPS]
    centers = np.vstack([strays.mean(groups[at]) for at in kept])
    return centers, weights[kept], np.array([groups[at].sum() for at in kept])


def _are_dragged(before: np.ndarray, after: np.ndarray) -> bool:
    if len(before) < 2:
        return False
    costs_at = Costs(before)
    moves = costs_at.own(after, np.arange(len(before), dtype=np.int32))
    spacings = [np.partition(costs_at.all(center[None])[0], 1)[1] for center in before]
    return bool((moves > _MOST_DRAG**2 * np.array(spacings)).any())
