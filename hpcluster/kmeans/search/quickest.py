"""The search that the cost models expect to be quickest for some dense rows."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.search.steps import ROWS
from hpcluster.kmeans.search import elkan
from hpcluster.kmeans.search.axes import AxesSearch
from hpcluster.kmeans.search.bounded import by_tiles
from hpcluster.kmeans.search.elkan import ElkanSearch
from hpcluster.kmeans.search.filtering import Filter, crowding
from hpcluster.kmeans.search.full import FullSearch, count_tiles
from hpcluster.kmeans.search.grid import GridSearch, bytes_per_row
from hpcluster.kmeans.search.schedule import TileCosts
from hpcluster.metrics import Metric
from hpcluster.shard.shard import Shard

_FEW_ROWS = 2000  # keeping state for these costs more than it saves
_FEW_PAIRS = 1e7  # of a row and a centre; nor are these worth building cells for
_USUAL_PASSES = 25
_FEW_CENTERS, _FEW_COLUMNS = 48, 96  # sketching a row takes longer than meeting these
_FEW_PRODUCTS = 5e9  # of coordinates, which the tiles do in a few hundredths of a second
_CENTERS_PER_COLUMN = 4  # with more, a row's bounds take longer to read than a sketch to test
_LEAST_GAIN = 1.15  # over the tiles
_PRODUCTS_TO_PLAN = 2e10  # finding the axes takes about a quarter of the time of so many


def quickest_search(
    shard: Shard, metric: Metric, centers: np.ndarray, n_passes: int
) -> FullSearch | AxesSearch | ElkanSearch:
    if _grid_wins(shard, metric, len(centers), n_passes):
        return GridSearch(shard, metric, centers)
    tiles = by_tiles(shard, metric, centers, "auto", 1 if shard.n_samples < _FEW_ROWS else n_passes)
    (k, d), n_passes = centers.shape, min(n_passes, _USUAL_PASSES)
    n_products = shard.n_local_rows * k * d * n_passes
    if (
        k < _FEW_CENTERS
        or d < _FEW_COLUMNS
        or n_products < _FEW_PRODUCTS
        or not Filter.serves(tiles)
    ):
        return tiles
    crowded, keeps = crowding(shard, centers), elkan.keeps(shard, k, n_passes)
    costs = TileCosts(k, tiles.frame.n_words, d * shard.dtype.itemsize, n_passes > 1)
    cycles = costs.average_pass(crowded, n_passes) / ROWS
    may_sketch = n_products > _PRODUCTS_TO_PLAN * max(1, d / 512) ** 2
    # Without bounds sketches are better, once they are worth planning.
    suits = k <= _CENTERS_PER_COLUMN * d and (keeps or not may_sketch)
    if suits and elkan.cycles(d, k, cycles if keeps else None) < cycles / _LEAST_GAIN:
        return ElkanSearch(tiles, centers, n_passes)
    return AxesSearch(tiles, n_passes, cycles / _LEAST_GAIN) if may_sketch else tiles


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
