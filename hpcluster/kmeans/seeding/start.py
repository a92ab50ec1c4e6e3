"""The centres of a start, by whichever seeding was chosen."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.core.monitor import Monitor, State
from hpcluster.core.randomness import stream_key
from hpcluster.kmeans.levels.sizes import grows_by_levels
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.seeding.cover import Seeding
from hpcluster.kmeans.seeding.greedy import greedy_rows
from hpcluster.kmeans.seeding.levels import grown_centers
from hpcluster.kmeans.seeding.maxmin import farthest_rows
from hpcluster.kmeans.seeding.parallel import searched_centers
from hpcluster.metrics import METRICS
from hpcluster.preparation.scaling import to_unit_length
from hpcluster.shard.sampling import random_rows
from hpcluster.shard.shard import Shard

# Each is collective, and gives up to k replicated centres.
_SEEDINGS: dict[str, Callable[[Seeding], np.ndarray]] = {
    "parallel": searched_centers,
    "k-means++": greedy_rows,
    "random": lambda it: it.shard.take(random_rows(it.shard, it.k, it.key)),
    "maxmin": farthest_rows,
}


def seed_start(
    shard: Shard, options: KMeansOptions, start: int, monitor: Monitor, name: str = "seeding"
) -> State:
    """Collective. The "centers" of start number `start`, and whatever else its seeding knows.

    Some centres repeat if the distinct rows are too few.
    Checkpoint keys begin with `name`.
    """
    k, metric, init = options.n_clusters, METRICS[options.metric], options.init
    key, found = stream_key(options.seed, "seeding", start), {}
    seeding = Seeding(shard, options, k, metric, key, monitor, name)
    if grows_by_levels(options, shard.n_varying, shard.sparse):
        found = grown_centers(seeding)
        centers = found["centers"]
    elif isinstance(init, str):
        centers = _SEEDINGS[init](seeding)
    else:
        centers = shard.group.on_root(init) if callable(init) else np.asarray(init, np.float64)
    if len(centers) < k:
        centers = centers[np.minimum(np.arange(k), len(centers) - 1)]
    return found | {
        "centers": np.asarray(to_unit_length(centers)) if metric.unit_length else centers
    }
