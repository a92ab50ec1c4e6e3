"""Which split to use."""

from __future__ import annotations

import numpy as np

from hpcluster.core.costs import SHARED_DENSE_VALUE, SHARED_ROW, SHARED_SPARSE_VALUE, SliceCosts
from hpcluster.kmeans.memory import center_bytes, slice_bytes
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.search.frame import TOO_WIDE_FOR_PAIRS
from hpcluster.kmeans.split.centers import CenterSplit
from hpcluster.kmeans.split.columns.split import ColumnSplit
from hpcluster.kmeans.split.names import can_divide_columns, possible_parts
from hpcluster.kmeans.split.rows import RowSplit
from hpcluster.shard.shard import Shard

_FEW_VALUES = 1 << 20  # in all centres; fewer are not worth dividing

_Drawback = tuple[float, float]  # the bytes needed, or 0 if they fit; the cost of an iteration


def open_split(shard: Shard, options: KMeansOptions, centers: np.ndarray) -> RowSplit:
    """Collective. The split that `options.split` asks for."""
    if shard.group.size == 1:
        return RowSplit(shard, options, centers)
    if options.split == "columns":
        return ColumnSplit(shard, options, centers)
    n_parts, drawback = _quickest_parts(shard, options)
    if options.split == "auto" and _columns_win(shard, options, drawback):
        return ColumnSplit(shard, options, centers)
    if n_parts == 1:
        return RowSplit(shard, options, centers)
    return CenterSplit(shard, options, centers, n_parts)


def _quickest_parts(shard: Shard, options: KMeansOptions) -> tuple[int, _Drawback]:
    """Collective. The quickest C, among those whose centres fit in memory."""
    source, k, n_ranks = shard.capacity.source, options.n_clusters, shard.group.size
    possible, n_values = possible_parts(options.split, n_ranks), k * shard.n_features
    if len(possible) == 1 or n_values < _FEW_VALUES:
        return possible[0], (0, 0)
    budget = shard.capacity.budget
    n_entries = (
        source.n_nonzero if shard.sparse else source.n_samples * shard.n_features
    ) / n_ranks
    sharing = n_entries * (SHARED_SPARSE_VALUE if shard.sparse else SHARED_DENSE_VALUE)
    sharing += SHARED_ROW * shard.n_samples / n_ranks

    def drawback(parts: int) -> _Drawback:
        need = center_bytes(source, k, shard.n_threads, parts)
        rows = (
            0 if parts == 1 else (parts + 1) * n_entries * (shard.dtype.itemsize + 4 * shard.sparse)
        )
        crowded = need > budget.n_bytes or (parts > 1 and need + rows > budget.n_bytes)
        return need * crowded, n_values / min(parts, k) + sharing * (parts - 1)

    best = min(possible, key=drawback)
    return shard.group.broadcast((best, drawback(best)))


def _columns_win(shard: Shard, options: KMeansOptions, rival: _Drawback) -> bool:
    """Collective. Whether a slice fits in memory beside the rank's own rows, and is quicker."""
    n, d, k, n_ranks = shard.n_samples, shard.n_features, options.n_clusters, shard.group.size
    if n >= d or k * d < _FEW_VALUES or not can_divide_columns(options.metric, shard.sparse):
        return False
    capacity, costs = shard.capacity, SliceCosts()
    own_rows = shard.n_local_rows * capacity.row_bytes
    fits = slice_bytes(k, capacity) + own_rows <= capacity.budget.n_bytes and not shard.streamed
    each_column = costs.center_value * k
    each_column += costs.dealt_value * n / min(options.max_iter + 1, costs.usual_passes)
    each_column += costs.product * n * k / shard.n_threads * (d < TOO_WIDE_FOR_PAIRS)
    cost = each_column * d / n_ranks + costs.pair * n * k + costs.rank * n_ranks
    return shard.group.total(fits and (0, cost) < rival) == n_ranks
