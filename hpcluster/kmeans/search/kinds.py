"""The searches that users can name. Each imports its code late, so that options load quickly."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from hpcluster.core.registry import Registry

if TYPE_CHECKING:
    import numpy as np

    from hpcluster.kmeans.search.choice import Search
    from hpcluster.metrics import Metric
    from hpcluster.shard.shard import Shard


class SearchKind(ABC):
    name: str
    takes_sparse_rows = False
    prunes = True  # it may keep bounds between passes

    @abstractmethod
    def build(self, shard: Shard, metric: Metric, centers: np.ndarray, n_passes: int) -> Search:
        """For dense rows."""


class _Auto(SearchKind):
    name, takes_sparse_rows = "auto", True

    def build(self, shard: Shard, metric: Metric, centers: np.ndarray, n_passes: int) -> Search:
        from hpcluster.kmeans.search.quickest import quickest_search

        return quickest_search(shard, metric, centers, n_passes)


class _Tiles(SearchKind):
    takes_sparse_rows = True

    def __init__(self, name: str, prunes: bool) -> None:
        self.name, self.prunes = name, prunes

    def build(self, shard: Shard, metric: Metric, centers: np.ndarray, n_passes: int) -> Search:
        from hpcluster.kmeans.search.bounded import by_tiles

        return by_tiles(shard, metric, centers, "always" if self.prunes else "never", n_passes)


class _Grid(SearchKind):
    name = "grid"

    def build(self, shard: Shard, metric: Metric, centers: np.ndarray, n_passes: int) -> Search:
        from hpcluster.kmeans.search.grid import GridSearch

        return GridSearch(shard, metric, centers)


class _Axes(SearchKind):
    name = "axes"

    def build(self, shard: Shard, metric: Metric, centers: np.ndarray, n_passes: int) -> Search:
        from hpcluster.kmeans.search.axes import AxesSearch
        from hpcluster.kmeans.search.bounded import by_tiles

        tiles = by_tiles(shard, metric, centers, "auto", n_passes)
        return AxesSearch(tiles, n_passes, math.inf) if AxesSearch.serves(tiles) else tiles


class _Elkan(SearchKind):
    name = "elkan"

    def build(self, shard: Shard, metric: Metric, centers: np.ndarray, n_passes: int) -> Search:
        from hpcluster.kmeans.search.bounded import by_tiles
        from hpcluster.kmeans.search.elkan import ElkanSearch

        tiles = by_tiles(shard, metric, centers, "auto", n_passes)
        return ElkanSearch(tiles, centers, n_passes) if ElkanSearch.serves(tiles) else tiles


SEARCHES: Registry[SearchKind] = Registry(
    "search", _Auto(), _Tiles("full", False), _Tiles("bounds", True), _Grid(), _Axes(), _Elkan()
)
