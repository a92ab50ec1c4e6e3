"""Which rule turns a cluster's rows into its centre."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.kmeans.update.means import Means
from hpcluster.kmeans.update.medians import Medians
from hpcluster.kmeans.update.sparse import SparseMeans
from hpcluster.metrics import CenterRule, Metric
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

_RULES: dict[CenterRule, type[Means]] = {CenterRule.MEAN: Means, CenterRule.MEDIAN: Medians}


def make_means(shard: Shard, metric: Metric, k: int) -> Means:
    return (SparseMeans if shard.sparse else _RULES[metric.center_rule])(shard, metric, k)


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
