"""Which search to use."""

from __future__ import annotations

import numpy as np

from hpcluster.kmeans.search.axes import AxesSearch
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
_LEAST_WIDTH = 24  # of rows that can be sketched
_FEW_CENTERS, _FEW_COLUMNS = 48, 96  # sketching a row takes longer than meeting these
_PRODUCTS_TO_PLAN = 2e10  # finding the axes takes about a quarter of the time of so many

Search = FullSearch | AxesSearch | SparseSearch


def make_search(
    shard: Shard,
    metric: Metric,
    centers: np.ndarray,
    name: str = "auto",
    n_passes: int = 1,
) -> Search:
    """The search called `name`, or the best one for about `n_passes` over the shard."""
    if shard.sparse:
        return SparseSearch(shard, centers, bounded=n_passes > 1 and name != "full")
    if name == "grid" or (name == "auto" and _grid_wins(shard, metric, len(centers), n_passes)):
        return GridSearch(shard, metric, centers)
    if n_passes == 1 or (name == "auto" and shard.n_samples < _FEW_ROWS):
        tiles = FullSearch(shard, metric, centers)
    else:
        pruning = {"full": "never", "bounds": "always"}.get(name, "auto")
        tiles = BoundedSearch(shard, metric, centers, pruning, n_passes)
    n_passes = min(n_passes, _USUAL_PASSES)
    wanted = name == "axes" or (name == "auto" and _axes_may_win(shard, len(centers), n_passes))
    if wanted and _can_sketch(tiles):
        return AxesSearch(tiles, n_passes, always=name == "axes")
    return tiles


def _can_sketch(tiles: FullSearch) -> bool:
    shard, is_euclidean = tiles.shard, tiles.metric.is_euclidean
    has_rows = any(block.n_rows for block in shard.blocks)
    return is_euclidean and tiles.frame.pairs and shard.n_features >= _LEAST_WIDTH and has_rows


def _axes_may_win(shard: Shard, k: int, n_passes: int) -> bool:
    d, n_rows = shard.n_features, sum(block.n_rows for block in shard.blocks)
    planning = _PRODUCTS_TO_PLAN * max(1, d / 512) ** 2
    return k >= _FEW_CENTERS and d >= _FEW_COLUMNS and n_rows * k * d * n_passes > planning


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
