"""Where options meet: which go together, and which rule turns a cluster's rows into its centre."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.kernels.base.distance import EUCLIDEAN, MANHATTAN
from hpcluster.kmeans.update.means import Means
from hpcluster.kmeans.update.medians import Medians
from hpcluster.kmeans.update.sparse import SparseMeans
from hpcluster.layout import possible_parts
from hpcluster.metrics import METRICS, Metric
from hpcluster.options import Options
from hpcluster.shard.shard import Block, Shard


def check_combination(shard: Shard, options: Options) -> None:
    possible_parts(options.split, shard.group.size)
    if shard.sparse and METRICS[options.metric].code != EUCLIDEAN:
        raise InputError(
            f"metric={options.metric!r} needs dense rows, and {shard.source.about.name} is "
            "sparse; choose euclidean or cosine"
        )
    if shard.sparse and options.search == "grid":
        raise InputError(
            f"search='grid' needs dense rows, and {shard.source.about.name} is sparse; "
            "choose auto, full or bounds"
        )


def make_means(shard: Shard, metric: Metric, k: int) -> Means:
    if metric.code == MANHATTAN:
        return Medians(shard, metric, k)
    return (SparseMeans if shard.sparse else Means)(shard, metric, k)


def means_of_labels(
    shard: Shard,
    k: int,
    metric: Metric,
    labels_of: Callable[[Block], np.ndarray] = lambda block: block.labels,
) -> Means:
    """Collective. The sums of the blocks' rows by label; -1 is left out."""
    means = make_means(shard, metric, k)

    def add(block: Block) -> None:
        labels = labels_of(block)
        every = np.flatnonzero(labels >= 0).astype(np.int32)
        means.move(block, labels, (every, np.full_like(every, -1)))

    shard.map(add)
    means.reduce()
    return means
