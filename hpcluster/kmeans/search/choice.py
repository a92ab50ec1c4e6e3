"""Which search to use."""

from __future__ import annotations

import numpy as np

from hpcluster.kmeans.search.axes import AxesSearch
from hpcluster.kmeans.search.elkan import ElkanSearch
from hpcluster.kmeans.search.full import FullSearch
from hpcluster.kmeans.search.kinds import SEARCHES
from hpcluster.kmeans.search.sparse import SparseSearch
from hpcluster.metrics import Metric
from hpcluster.shard.shard import Shard

Search = FullSearch | AxesSearch | ElkanSearch | SparseSearch


def make_search(
    shard: Shard,
    metric: Metric,
    centers: np.ndarray,
    name: str = "auto",
    n_passes: int = 1,
) -> Search:
    """The search called `name`, or the best one for about `n_passes` over the shard."""
    kind = SEARCHES[name]
    if shard.sparse:
        return SparseSearch(shard, centers, bounded=n_passes > 1 and kind.prunes)
    return kind.build(shard, metric, centers, n_passes)
