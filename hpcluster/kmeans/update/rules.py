"""Which rule turns a cluster's rows into its centre."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.kmeans.update.divided import DividedMeans, is_worth_dividing
from hpcluster.kmeans.update.means import Means
from hpcluster.kmeans.update.medians import Medians
from hpcluster.kmeans.update.sparse import SparseMeans
from hpcluster.metrics import EUCLIDEAN, CenterRule, Metric
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

_SUMMED_BYTES_PER_VALUE, _LEAST_SUMMED_BYTES = 64, 1 << 23
_RULES: dict[CenterRule, type[Means]] = {CenterRule.MEAN: Means, CenterRule.MEDIAN: Medians}


def make_means(shard: Shard, metric: Metric, k: int) -> Means:
    kind = SparseMeans if shard.sparse else _RULES[metric.center_rule]
    if kind is Means and is_worth_dividing(shard, k):
        kind = DividedMeans
    return kind(shard, metric, k)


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


def exact_means(
    shard: Shard, k: int, labels_of: Callable[[Block], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. Each label's mean and weight. Under a tight budget it sums a few at a time."""
    means, weights, step = np.zeros((k, shard.n_features)), np.empty(k), k
    if shard.block_cache:
        room = max(_LEAST_SUMMED_BYTES, shard.needs.model // 3)
        step = max(1, room // (_SUMMED_BYTES_PER_VALUE * shard.n_features))
        step = -(-k // -(-k // step))
    for first in range(0, k, step):
        some = slice(first, first + step)

        def among_some(block: Block) -> np.ndarray:
            labels = labels_of(block) - np.int32(first)  # noqa: B023
            labels[labels >= step] = -1
            return labels

        summed = means_of_labels(shard, len(weights[some]), EUCLIDEAN, among_some)
        means[some], weights[some] = summed.centers(means[some]), summed.weights
    return means, weights
