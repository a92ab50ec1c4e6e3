"""The few rows that lie far from all others, and would otherwise decide the number of clusters.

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
from hpcluster.exact import Bins
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.model import Model
from hpcluster.selection.peaks import has_peaks
from hpcluster.selection.pilot import Pilot, about, affordable_rows
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import Choice, costliest, thinning, total_weight
from hpcluster.shard.shard import Shard
from hpcluster.shard.subset import subset

MOST_GROUPS = 32  # of strays that get a centre
_CORE_SHARE = 0.95  # of the weight; its radius is the yardstick
_FAR = 5  # a stray lies this many radii from the middle
_TRIMMINGS = 4  # means of the core, each taken about the one before
_INFLUENCE = 0.01  # strays matter if they add this share to the scatter of the other rows
_GROUP_RADIUS = 1 / 3  # as a share of the group's distance from the middle
_MORE_THAN_A_FEW = 25  # rows; so many far ones with a peak of their own are a true cluster
_MOST_DRAG = 0.1  # of the way from a centre to the next
_PILOT_ROWS, _STRAYS_DRAWN = 2000, 1000
# The sample of the other rows on which k is chosen.
_ORDINARY_ROWS, _ORDINARY_VALUES, _ORDINARY_ROWS_PER_CLUSTER = 1 << 18, 1 << 24, 256


class Strays(NamedTuple):
    """Replicated. Costs are squared Euclidean distances."""

    middle: np.ndarray  # (1, d)
    limit: float  # a stray's cost at the middle is greater
    n_rows: int
    least_gain: float  # what a centre for some strays must save
    centers: np.ndarray  # of the groups that they form
    weights: np.ndarray  # of those groups
    sizes: np.ndarray  # the groups' rows in the sample that formed them

    def ordinary_rows(self, shard: Shard, options: KMeansOptions) -> Shard:
        """Collective. The other rows, or a weighted sample of very many. `close` the result."""
        count = min(_ORDINARY_ROWS, _ORDINARY_VALUES // shard.capacity.source.values_per_row)
        count += _ORDINARY_ROWS_PER_CLUSTER * options.n_clusters
        choose = about(shard, count, stream_key(options.seed, "ordinary"))

        def ordinary(block: Block) -> Choice:
            places, weights = choose(block)
            near = Costs(self.middle).own(block.take(places)) <= self.limit
            return places[near], weights[near]

        return subset(shard, ordinary)

    def are_clusters(self, shard: Shard, options: KMeansOptions) -> bool:
        """Collective. Whether some are too many, and too close together, to be accidents."""
        centers = np.vstack([self.middle, self.centers[self.sizes >= _MORE_THAN_A_FEW]])
        return has_peaks(shard, centers, 0, options)

    def fit_beside(
        self,
        shard: Shard,
        centers: np.ndarray,
        counts: range,
        options: KMeansOptions,
        monitor: Monitor,
    ) -> Model:
        """Collective. k-means on all rows, from the other rows' `centers` and some for the strays.

        The number of clusters is among `counts`. Where that leaves some strays without a centre,
        and they would drag another away, all centres stay where they start.
        """
        gains = self.weights * Costs(centers).all(self.centers).min(axis=1)
        k = int(np.clip(len(centers) + (gains > self.least_gain).sum(), counts[0], counts[-1]))
        own = self.centers[np.argsort(-gains, kind="stable")[: k - len(centers)]]
        start = np.vstack([centers, own])
        given = dataclasses.replace(options, n_clusters=len(start), init=start)
        model = fit_kmeans(shard, given, monitor, "strays/free")
        note = f"{self.describe()}, and had no part in the choice of k"
        if len(own):
            last = "cluster holds" if len(own) == 1 else f"{len(own)} clusters hold"
            note += f"; the last {last} such rows"
        near = np.flatnonzero(Costs(self.middle).own(centers) <= self.limit)
        if _are_dragged(centers[near], model.centers[near]):
            fixed = dataclasses.replace(given, max_iter=0)
            model = fit_kmeans(shard, fixed, monitor, "strays/fixed")
            note += ". Far rows in the other clusters do not count in their centres"
        model.attributes["n_strays"] = self.n_rows
        model.notes.append(note)
        return model

    def describe(self) -> str:
        verb = "lies" if self.n_rows == 1 else "lie"
        return f"{plural(self.n_rows, 'row')} {verb} far from all others"


def find_strays(shard: Shard, seed: int) -> Strays | None:
    """Collective. None unless there are some, and they weigh enough to change a clustering."""
    key, group = stream_key(seed, "strays"), shard.group
    pilot = Pilot.of(shard, about(shard, affordable_rows(shard.capacity.source, _PILOT_ROWS), key))
    middle, limit, typical = group.on_root(lambda: _core(pilot))
    if not limit:  # nearly all rows are the same, so the few others are all there is to cluster
        return None
    costs_at = Costs(middle)

    def add(block: Block, bins: np.ndarray) -> None:
        costs = costs_at.own(block.rows)
        far = costs > limit
        if len(block.weights):
            far &= block.weights > 0
        if far.any():
            Bins.add(bins[:1], costs * far, block.weights)
            Bins.add(bins[1:], far.astype(np.float64))

    cost, n_rows = Bins.to_floats(shard.sum(lambda: Bins.zeros(2), add))
    least_gain = _INFLUENCE * typical * total_weight(shard)
    if cost <= least_gain:
        return None

    drawn = _draw_strays(shard, costs_at, limit, int(n_rows), stream_key(key, "far"))
    groups = group.on_root(lambda: _groups(drawn, middle, shard.monitor or Monitor()))
    return Strays(middle, limit, int(n_rows), least_gain, *groups)


def _draw_strays(shard: Shard, costs_at: Costs, limit: float, n_rows: int, key: int) -> Pilot:
    """Collective. All strays, or a sample of many that holds the farthest too."""

    def far_costs(block: Block) -> np.ndarray:
        costs = costs_at.own(block.rows)
        return np.where(costs > limit, costs, 0)

    count = affordable_rows(shard.source, _STRAYS_DRAWN)
    wanted = 2 * count if n_rows > count else None  # half of these are drawn among all rows
    choose = thinning(shard, wanted, key, lambda block: np.sign(far_costs(block)))
    farthest = costliest(shard, 2 * MOST_GROUPS, far_costs) if wanted else np.empty(0, np.int64)

    def strays_of(block: Block) -> Choice:
        weights, (places, drawn) = np.zeros(block.n_rows), choose(block)
        weights[places] = drawn
        own = farthest[(farthest >= block.first) & (farthest < block.first + block.n_rows)]
        weights[own - block.first] = block.weights[own - block.first] if len(block.weights) else 1
        places = np.flatnonzero((weights > 0) & (far_costs(block) > 0))
        return places, weights[places]

    return Pilot.of(shard, strays_of)


def _core(pilot: Pilot) -> tuple[np.ndarray, float, float]:
    """The middle of the rows, the cost there beyond which a row is a stray, and the mean cost."""
    core = np.arange(len(pilot.weights)) == 0
    for _ in range(_TRIMMINGS + 1):
        middle = pilot.mean(core)
        costs = Costs(middle).own(pilot.rows)
        edge = pilot.quantile(costs, _CORE_SHARE)
        core = costs <= edge
    limit = _FAR**2 * edge
    ordinary = costs <= limit
    return middle, limit, float(np.average(costs[ordinary], weights=pilot.weights[ordinary]))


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
