"""Which split to use."""

from __future__ import annotations

import numpy as np

from hpcluster.core.costs import SHARED_DENSE_VALUE, SHARED_ROW, SHARED_SPARSE_VALUE
from hpcluster.kmeans.memory import center_bytes
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.split.centers import CenterSplit
from hpcluster.kmeans.split.columns.split import ColumnSplit
from hpcluster.kmeans.split.names import possible_parts
from hpcluster.kmeans.split.rows import RowSplit
from hpcluster.shard.shard import Shard

_FEW_VALUES = 1 << 20  # in all centres; fewer are not worth dividing


def open_split(shard: Shard, options: KMeansOptions, centers: np.ndarray) -> RowSplit:
    """Collective. The split that `options.split` asks for."""
    if options.split == "columns" and shard.group.size > 1:
        return ColumnSplit(shard, options, centers)
    n_parts = _quickest_parts(shard, options) if shard.group.size > 1 else 1
    if n_parts == 1:
        return RowSplit(shard, options, centers)
    return CenterSplit(shard, options, centers, n_parts)


def _quickest_parts(shard: Shard, options: KMeansOptions) -> int:
    """Collective. The quickest C, among those whose centres fit in memory."""
    source, k, n_ranks = shard.capacity.source, options.n_clusters, shard.group.size
    possible, n_values = possible_parts(options.split, n_ranks), k * shard.n_features
    if len(possible) == 1 or n_values < _FEW_VALUES:
        return possible[0]
    budget = shard.capacity.budget
    n_entries = (
        source.n_nonzero if shard.sparse else source.n_samples * shard.n_features
    ) / n_ranks
    sharing = n_entries * (SHARED_SPARSE_VALUE if shard.sparse else SHARED_DENSE_VALUE)
    sharing += SHARED_ROW * shard.n_samples / n_ranks

    def drawback(parts: int) -> tuple[float, float]:
        need = center_bytes(source, k, shard.n_threads, parts)
        rows = (
            0 if parts == 1 else (parts + 1) * n_entries * (shard.dtype.itemsize + 4 * shard.sparse)
        )
        crowded = need > budget.n_bytes or (parts > 1 and need + rows > budget.n_bytes)
        return need * crowded, n_values / min(parts, k) + sharing * (parts - 1)

    return shard.group.broadcast(min(possible, key=drawback))
