"""Which search to use."""

from __future__ import annotations

import os

import numpy as np

from hpcluster.kernels.distance import EUCLIDEAN
from hpcluster.kmeans.search.bounded import BoundedSearch, bounds_per_row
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
    k, d = centers.shape
    if name == "auto":
        name = "full" if n_passes == 1 or shard.n_samples < 2000 else "grid" if d < 4 else "bounds"
    if name == "full":
        return FullSearch(shard, metric, centers)
    if name == "grid":
        return GridSearch(shard, metric, centers)
    size = int(os.environ.get("GROUP", 1 if d >= 48 else 16 if k >= 128 else 0))
    if metric.code != EUCLIDEAN or (
        size and 2 * bounds_per_row(k, size) + 8 > shard.spare_bytes_per_row()
    ):
        size = 0
    most = int(float(os.environ.get("MOST", 0.25)) * k / max(size, 1)) + 2
    return BoundedSearch(shard, metric, centers, size, most)
