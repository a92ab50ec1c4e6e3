"""The few rows that lie far from all others, and that k-means would spend its centres on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.core.randomness import stream_key
from hpcluster.core.wording import plural
from hpcluster.exact import Bins
from hpcluster.kmeans.nearest import Costs
from hpcluster.model import Model
from hpcluster.shard.block import Block
from hpcluster.shard.pilot import Pilot, about, affordable_rows
from hpcluster.shard.sampling import Choice, costliest, thinning, total_weight
from hpcluster.shard.shard import Shard
from hpcluster.shard.subset import subset

_CORE_SHARE = 0.95  # of the weight; its radius is the yardstick
_FEW_ROWS, _LEAST_CORE_SHARE = 3, 0.8  # so many may lie outside the core even of a small input
_FAR = 5  # a far row lies this many radii from the middle
_TRIMMINGS = 4  # means of the core, each taken about the one before
_INFLUENCE = 0.01  # far rows matter if they add this share to the scatter of the others
_PILOT_ROWS = 2000
_MOST_NAMED = 8  # clusters, in a note
# The sample that stands for very many other rows.
_OTHER_ROWS, _OTHER_VALUES, _OTHER_ROWS_PER_CLUSTER = 1 << 18, 1 << 24, 256


class FarRows(NamedTuple):
    """Replicated. Costs are squared Euclidean distances."""

    middle: np.ndarray  # (1, d)
    limit: float  # a far row's cost at the middle is greater
    n_rows: int
    least_gain: float  # a cost that is large enough to matter

    def others(self, shard: Shard, k: int, seed: int) -> Shard:
        """Collective. The other rows, or of very many a sample for k clusters. `close` it."""
        count = min(_OTHER_ROWS, _OTHER_VALUES // shard.capacity.source.values_per_row)
        choose = about(shard, count + _OTHER_ROWS_PER_CLUSTER * k, stream_key(seed, "ordinary"))

        def ordinary(block: Block) -> Choice:
            places, weights = choose(block)
            near = Costs(self.middle).own(block.take(places)) <= self.limit
            return places[near], weights[near]

        return subset(shard, ordinary)

    def sample(self, shard: Shard, count: int, n_farthest: int, key: int) -> Pilot:
        """Collective. All far rows, or about `count` of many, and the farthest too."""
        costs_at = Costs(self.middle)

        def far_costs(block: Block) -> np.ndarray:
            costs = costs_at.own(block.rows)
            return np.where(costs > self.limit, costs, 0)

        wanted = 2 * count if self.n_rows > count else None  # half are drawn among all rows
        choose = thinning(shard, wanted, key, lambda block: np.sign(far_costs(block)))
        farthest = np.empty(0, np.int64)
        if wanted and n_farthest:
            farthest = costliest(shard, n_farthest, far_costs)

        def far_rows_of(block: Block) -> Choice:
            weights, (places, drawn) = np.zeros(block.n_rows), choose(block)
            weights[places] = drawn
            own = farthest[(farthest >= block.first) & (farthest < block.first + block.n_rows)]
            own -= block.first
            weights[own] = block.weights[own] if len(block.weights) else 1
            places = np.flatnonzero((weights > 0) & (far_costs(block) > 0))
            return places, weights[places]

        return Pilot.of(shard, far_rows_of)


def find_far_rows(shard: Shard, key: int) -> FarRows | None:
    """Collective. None unless there are some, and they weigh enough to change a clustering."""
    pilot = Pilot.of(shard, about(shard, affordable_rows(shard.capacity.source, _PILOT_ROWS), key))
    middle, limit, typical = shard.group.on_root(lambda: _core(pilot))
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
    return FarRows(middle, limit, int(n_rows), least_gain) if cost > least_gain else None


def note_on_far_clusters(shard: Shard, model: Model, seed: int) -> str:
    """Collective. Says which centres far rows have drawn away from the others, if any."""
    sizes, k = model.sizes, len(model.sizes)
    if sizes.min() >= (1 - _CORE_SHARE) * sizes.max():
        return ""
    # The centres alone spare most fits a pass over the rows.
    costs = Costs(model.centers[[sizes.argmax()]]).own(model.centers)
    if costs.max() <= _FAR**2 * Pilot(model.centers, sizes).quantile(costs, _CORE_SHARE):
        return ""
    if not (far := find_far_rows(shard, stream_key(seed, "strays"))):
        return ""
    if not len(taken := np.flatnonzero(Costs(far.middle).own(model.centers) > far.limit)):
        return ""
    named = ", ".join(map(str, taken[:_MOST_NAMED])) + ", ..." * (len(taken) > _MOST_NAMED)
    return (
        f"{plural(far.n_rows, 'row')} far from all others drew away {len(taken):,} of the "
        f"{k:,} centres ({named}). If such rows are errors, remove them, or give a range for k or "
        "'auto', which set them aside"
    )


def _core(pilot: Pilot) -> tuple[np.ndarray, float, float]:
    """The middle of the rows, the cost there beyond which a row is far, and the mean cost."""
    # Half a row more, so that rounding cannot take one of them in.
    share = np.clip(1 - (_FEW_ROWS + 0.5) / len(pilot.weights), _LEAST_CORE_SHARE, _CORE_SHARE)
    costs = Costs(pilot.median()).own(pilot.rows)
    edge = pilot.quantile(costs, share)
    for _ in range(_TRIMMINGS):
        middle = pilot.mean(costs <= edge)
        costs = Costs(middle).own(pilot.rows)
        edge = pilot.quantile(costs, share)
    limit = _FAR**2 * edge
    ordinary = costs <= limit
    return middle, limit, float(np.average(costs[ordinary], weights=pilot.weights[ordinary]))
