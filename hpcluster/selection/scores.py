"""Scores of a clustering. All but the silhouette cover every row, and are Euclidean."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.exact import Bins
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.update.rules import means_of_labels
from hpcluster.metrics import EUCLIDEAN, Metric
from hpcluster.selection.silhouette import silhouette
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

SCORES = ("calinski_harabasz", "davies_bouldin", "silhouette", "silhouette_error")


def score_labels(shard: Shard, k: int, metric: Metric, key: int) -> dict[str, float]:
    """Collective. The scores of the blocks' labels, as scikit-learn defines them; NaN for k = 1."""
    if k == 1:
        return dict.fromkeys(SCORES, math.nan)
    means = means_of_labels(shard, k, EUCLIDEAN)
    centers, weights = means.centers(np.zeros((k, shard.n_features))), means.weights
    costs_at = Costs(centers)

    def add(block: Block, bins: np.ndarray) -> None:
        costs = costs_at.own(block.rows, block.labels)
        Bins.add(bins[k:], costs, block.weights)
        Bins.add(bins, np.sqrt(costs, out=costs), block.weights, block.labels)

    *lengths, within = Bins.to_floats(shard.sum(lambda: Bins.zeros(k + 1), add))
    between = (weights * Costs(means.overall_mean()).own(centers)).sum()
    # Weights of under 1 on average are shares, and the rows are what there is to count.
    count = max(means.total_weight(), shard.survey.n_weighted)
    ratio = between * (count - k) / (within * (k - 1)) if within else 1.0
    radii, worst = np.array(lengths) / weights, np.empty(k)
    for start in range(0, k, 256):
        some = slice(start, start + 256)
        apart = np.sqrt(costs_at.all(centers[some]))
        worst[some] = ((radii[some, None] + radii) / np.where(apart > 0, apart, np.inf)).max(axis=1)
    values = (
        float(ratio),
        float(worst.mean()),
        *silhouette(shard, means.sizes, weights, metric, key),
    )
    return dict(zip(SCORES, values, strict=True))
