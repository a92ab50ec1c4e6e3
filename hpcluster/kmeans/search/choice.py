"""Which search to use."""

from __future__ import annotations

import numpy as np

from hpcluster.kmeans.search.bounded import BoundedSearch
from hpcluster.kmeans.search.full import FullSearch
from hpcluster.kmeans.search.grid import GridSearch
from hpcluster.kmeans.sparse.search import SparseSearch
from hpcluster.metrics import Metric
from hpcluster.shard import Shard


def make_search(
    shard: Shard, metric: Metric, centers: np.ndarray, name: str = "auto", n_passes: int = 1
) -> FullSearch | SparseSearch:
    """The search called `name`, or the best one for about `n_passes` over the shard."""
    if shard.sparse:
        return SparseSearch(shard, centers, bounded=n_passes > 1 and name != "full")
    if name == "grid":
        return GridSearch(shard, metric, centers)
    if n_passes == 1 or (name == "auto" and shard.n_samples < 2000):
        return FullSearch(shard, metric, centers)
    pruning = {"auto": "auto", "full": "never", "bounds": "always"}[name]
    return BoundedSearch(shard, metric, centers, pruning)
