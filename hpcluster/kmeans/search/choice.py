"""Which search to use."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.search.steps import ROWS
from hpcluster.kmeans.search import elkan
from hpcluster.kmeans.search.axes import AxesSearch
from hpcluster.kmeans.search.bounded import BoundedSearch
from hpcluster.kmeans.search.elkan import ElkanSearch
from hpcluster.kmeans.search.filtering import crowding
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
_FEW_PRODUCTS = 5e9  # of coordinates, which the tiles do in a few hundredths of a second
_CENTERS_PER_COLUMN = 4  # with more, a row's bounds take longer to read than a sketch to test
_CROWDED = 0.5
_LEAST_GAIN = 1.15  # over the tiles
_PRODUCTS_TO_PLAN = 2e10  # finding the axes takes about a quarter of the time of so many

Search = FullSearch | AxesSearch | ElkanSearch | SparseSearch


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
    if name in ("full", "bounds") or not _can_filter(tiles):
        return tiles
    return _wide_search(tiles, centers, name, min(n_passes, _USUAL_PASSES))


def _wide_search(tiles: FullSearch, centers: np.ndarray, name: str, n_passes: int) -> Search:
    shard, (k, d) = tiles.shard, centers.shape
    keeps = n_passes > 1 and elkan.bytes_per_row(d, k) <= shard.spare_bytes_per_row()
    if name == "elkan":
        return ElkanSearch(tiles, centers, keeps)
    if name == "axes":
        return AxesSearch(tiles, n_passes, math.inf)
    n_products = sum(block.n_rows for block in shard.blocks) * k * d * n_passes
    if k < _FEW_CENTERS or d < _FEW_COLUMNS or n_products < _FEW_PRODUCTS:
        return tiles
    crowded = crowding(shard, centers)
    costs = TileCosts(k, tiles.frame.n_words, d * shard.dtype.itemsize, n_passes > 1)
    cycles = costs.average_pass(crowded, n_passes) / ROWS
    may_sketch = n_products > _PRODUCTS_TO_PLAN * max(1, d / 512) ** 2
    # Without bounds, sketches are better wherever few centres are near a row.
    suits = k <= _CENTERS_PER_COLUMN * d and (keeps or crowded > _CROWDED or not may_sketch)
    if suits and elkan.cycles(d, k, cycles if keeps else None) < cycles / _LEAST_GAIN:
        return ElkanSearch(tiles, centers, keeps)
    return AxesSearch(tiles, n_passes, cycles / _LEAST_GAIN) if may_sketch else tiles


def _can_filter(tiles: FullSearch) -> bool:
    shard, is_euclidean = tiles.shard, tiles.metric.is_euclidean
    suits = is_euclidean and tiles.frame.pairs and shard.n_features >= _LEAST_WIDTH
    return suits and any(block.n_rows for block in shard.blocks)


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
