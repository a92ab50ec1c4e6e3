"""Which search to use."""

from __future__ import annotations

import numpy as np

from hpcluster.kmeans.search.bounded import BoundedSearch
from hpcluster.kmeans.search.full import FullSearch, count_tiles
from hpcluster.kmeans.search.grid import GridSearch, bytes_per_row
from hpcluster.kmeans.search.schedule import TileCosts
from hpcluster.kmeans.search.sparse import SparseSearch
from hpcluster.metrics import Metric
from hpcluster.shard.shard import Shard

_FEW_ROWS = 2000  # keeping state for these costs more than it saves
_FEW_PAIRS = 1e7  # of a row and a centre; nor are these worth building cells for
_USUAL_PASSES = 25


def make_search(
    shard: Shard, metric: Metric, centers: np.ndarray, name: str = "auto", n_passes: int = 1
) -> FullSearch | SparseSearch:
    """The search called `name`, or the best one for about `n_passes` over the shard."""
    if shard.sparse:
        return SparseSearch(shard, centers, bounded=n_passes > 1 and name != "full")
    if name == "grid" or (name == "auto" and _grid_wins(shard, metric, len(centers), n_passes)):
        return GridSearch(shard, metric, centers)
    if n_passes == 1 or (name == "auto" and shard.n_samples < _FEW_ROWS):
        return FullSearch(shard, metric, centers)
    pruning = {"auto": "auto", "full": "never", "bounds": "always"}[name]
    return BoundedSearch(shard, metric, centers, pruning, n_passes)


def _grid_wins(shard: Shard, metric: Metric, k: int, n_passes: int) -> bool:
    """By the cost model. Ranks may choose differently, as the labels are the same."""
    d, n_passes = shard.n_features, min(n_passes, _USUAL_PASSES)
    if shard.n_samples * k * n_passes < _FEW_PAIRS or not metric.suits_grid or d > 8:
        return False
    n_tiles = max(map(count_tiles, shard.blocks), default=0)
    if not n_tiles or bytes_per_row(d) > shard.spare_bytes_per_row():
        return False
    costs = TileCosts(k, -(-d // 2), d * shard.dtype.itemsize, packed=True)
    return costs.with_grid(d, n_tiles, n_passes) < costs.without_grid(n_passes)
