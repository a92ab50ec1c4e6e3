"""Greedy k-means++ (Arthur and Vassilvitskii, 2007)."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.exact import Bins
from hpcluster.kernels.base import distance
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.seeding.cover import Cover, Seeding
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import random_rows


def greedy_rows(seeding: Seeding) -> np.ndarray:
    """Collective. Each centre is the best of a few rows that are drawn by their cost."""
    shard, k, key = seeding.shard, seeding.k, seeding.key
    with seeding.cover() as cover:
        cover.begin(lambda: shard.take(random_rows(shard, 1, key)))
        while cover.size < k and len(trials := cover.draw(2 + int(math.log(k)), key)):
            cover.add(trials[[np.argmax(_gains(cover, trials))]])
            seeding.monitor.listener.advance("seeding", cover.size, k)
        return cover.chosen


def _gains(cover: Cover, trials: np.ndarray) -> np.ndarray:
    """Collective. What the rows would save if each trial were chosen."""
    metric, costs_at = cover.metric, Costs(trials, cover.metric)

    def add_sparse(block: Block, bins: np.ndarray) -> None:
        costs = cover.costs(block)
        for trial, offered in enumerate(costs_at.all(block.rows).T):
            Bins.add(bins[trial : trial + 1], np.maximum(costs - offered, 0), block.weights)

    def add_dense(block: Block, bins: np.ndarray) -> None:
        owners, costs = cover.owners(block), cover.costs(block)
        distance.add_gains(
            bins, block.rows, block.weights, owners, costs, trials, reach, metric.code
        )

    if not cover.shard.sparse:
        reach = costs_at.all(cover.chosen) * metric.closeness
    add = add_sparse if cover.shard.sparse else add_dense
    return Bins.to_floats(cover.shard.sum(lambda: Bins.zeros(len(trials)), add))
