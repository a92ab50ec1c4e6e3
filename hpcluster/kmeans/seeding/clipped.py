"""Centres for the strays that a fit on rounded rows could not tell apart, since it clips them."""

from __future__ import annotations

import numpy as np

from hpcluster.kmeans.far_rows import find_far_rows
from hpcluster.kmeans.levels.partition import CLUSTER
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.seeding.swaps import swapped_centers
from hpcluster.kmeans.update.rules import exact_means
from hpcluster.metrics import EUCLIDEAN
from hpcluster.shard.block import Block
from hpcluster.shard.pilot import Pilot
from hpcluster.shard.sampling import Choice, costliest
from hpcluster.shard.shard import Shard


def with_strays_apart(
    shard: Shard, centers: np.ndarray, weights: np.ndarray, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. Trade those of the clusters under `CLUSTER` that are missed least for strays that
    lie far from their centres. After any trade, the weights that come back are all 1.
    """
    if not (far := find_far_rows(shard, key)):
        return centers, weights
    at_middle, at_own = Costs(far.middle), Costs(centers)

    def costs_of_strays(block: Block) -> np.ndarray:
        labels = block.state(CLUSTER)
        costs = at_own.own(block.rows, np.maximum(labels, 0))
        return np.where(np.minimum(costs, at_middle.own(block.rows)) > far.limit, costs, 0)

    if not len(numbers := costliest(shard, len(centers), costs_of_strays)):
        return centers, weights

    def are_strays(block: Block) -> np.ndarray:
        return np.isin(block.first + np.arange(block.n_rows), numbers)

    def choose(block: Block) -> Choice:
        places = np.flatnonzero(are_strays(block))
        return places, block.weights[places] if shard.weighted else np.ones(len(places))

    strays = Pilot.of(shard, choose)
    means, masses = exact_means(
        shard, len(centers), lambda block: np.where(are_strays(block), -1, block.state(CLUSTER))
    )
    points = np.vstack([means[masses > 0], np.asarray(strays.rows)])
    given = points, np.append(masses[masses > 0], strays.weights), points[: len(centers)].copy()
    found = shard.group.on_root(lambda: swapped_centers(*given, EUCLIDEAN, key, shard.heed_signals))
    return found, np.ones(len(found))
