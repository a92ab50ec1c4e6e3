"""Landmarks: the k-means centres that stand for the rows in the graph of points."""

from __future__ import annotations

import dataclasses
import math
from contextlib import closing
from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.core.threads import in_parts
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.far_rows import find_far_rows
from hpcluster.kmeans.fit import fit_anyway
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.seeding.cover import CostCover
from hpcluster.metrics import EUCLIDEAN
from hpcluster.pic.options import PicOptions
from hpcluster.shard.sampling import random_rows
from hpcluster.shard.shard import Shard
from hpcluster.source import densify

CANDIDATES = 24  # a row's ties are among this many neighbours of its nearest landmark
TIES = 8  # fewer let the graph of a small input fall apart
_LEAST_LANDMARKS, _LANDMARKS_PER_CLUSTER = 400, 12
_MOST_SEARCHED = 1200  # landmarks that the default start of k-means places
_ROUNDS = 8  # in which more than that are drawn
_ITERATIONS = 6  # of Lloyd's, to even those out
_FAR_SHARE = 1 / 8  # of the landmarks, at most, for rows far from all others
_FEW_COLUMNS = 32
_DIFFERENCES_AT_ONCE = 1 << 23


class Landmarks(NamedTuple):
    points: np.ndarray  # (m, d)
    neighbours: np.ndarray  # (m, c) int32, nearest first
    scales: np.ndarray  # (m,)


def landmark_count(options: PicOptions, n_rows: int, n_features: int) -> int:
    k = options.n_clusters
    count = max(_LEAST_LANDMARKS, _LANDMARKS_PER_CLUSTER * k)
    if n_features > _FEW_COLUMNS:  # a landmark of a row or two is then cut off from all
        count = min(count, max(n_rows // 16, 4 * k))
    return max(1, min(options.n_landmarks or count, n_rows))


def landmark_fit(options: PicOptions, count: int) -> KMeansOptions:
    """Landmarks only have to cover the rows, so very many are drawn without the default search,
    whose cost grows as the square of their number.
    """
    init, n_iter = ("parallel", 2) if count <= _MOST_SEARCHED else ("random", _ITERATIONS)
    return KMeansOptions(
        n_clusters=count, init=init, metric=options.metric, seed=options.seed, max_iter=n_iter
    )


def place_landmarks(shard: Shard, options: PicOptions, monitor: Monitor) -> Landmarks:
    """Collective. There are at least k, unless the distinct rows are fewer.

    k-means would spend a landmark on each far row, so those get a share that is drawn at random.
    """
    k, key = options.n_clusters, stream_key(options.seed, "strays")
    count = landmark_count(options, shard.survey.n_weighted, shard.n_features)
    if not (far := find_far_rows(shard, key)):
        return landmarks_at(_centers(shard, count, options, monitor), shard, monitor)
    drawn = far.sample(shard, math.ceil(_FAR_SHARE * count), 0, stream_key(key, "far")).rows
    own = np.unique(densify(drawn), axis=0)
    with closing(far.others(shard, count, options.seed)) as others:
        count = min(max(count - len(own), k), others.n_samples)
        points = np.vstack([_centers(others, count, options, monitor), own])
    return landmarks_at(points, shard, monitor)


def _centers(shard: Shard, count: int, options: PicOptions, monitor: Monitor) -> np.ndarray:
    """Collective. Up to `count` centres that cover the rows."""
    k, n = options.n_clusters, shard.survey.n_weighted
    rough = landmark_fit(options, count)
    if rough.init == "random":
        start = _spread_rows(shard, count, stream_key(options.seed, "landmarks"), monitor)
        rough = dataclasses.replace(rough, n_clusters=len(start), init=start)
    model = fit_anyway(shard, rough, monitor.quiet(), "pic/landmarks/fit")
    # Where most have many rows, a landmark of very few is an outlier, and would trap the walk.
    sound = model.sizes >= (4 if n >= 12 * count else 1)
    return model.centers[sound if sound.sum() >= 2 * k else model.sizes > 0]


def landmarks_at(points: np.ndarray, shard: Shard, monitor: Monitor) -> Landmarks:
    """Collective."""
    neighbours = _neighbours(points, shard, monitor)
    last = neighbours[:, :TIES][:, -1].copy()
    return Landmarks(points, neighbours, np.sqrt(Costs(points).own(points, last)))


def _spread_rows(shard: Shard, count: int, key: int, monitor: Monitor) -> np.ndarray:
    """Collective. Up to `count` rows, each round's drawn by their cost at the earlier ones."""
    batch = -(-count // _ROUNDS)
    with CostCover(shard, EUCLIDEAN, monitor.journal, "pic/landmarks/rows") as cover:
        cover.begin(lambda: shard.take(random_rows(shard, batch, key)))
        while cover.size < count and len(rows := cover.draw(min(batch, count - cover.size), key)):
            cover.add(rows)
            monitor.listener.advance("placing landmarks", cover.size, count)
        return cover.chosen


def _neighbours(points: np.ndarray, shard: Shard, monitor: Monitor) -> np.ndarray:
    """Collective. Each landmark's nearest, beginning with itself. The ranks share the work."""
    (m, d), group = points.shape, shard.group
    found, costs_at = np.zeros((m, min(CANDIDATES, m)), np.int32), Costs(points)
    step = max(1, _DIFFERENCES_AT_ONCE // (m * (d + 8)))
    mine = range(0, m, step)[group.rank :: group.size]

    def find(part: tuple[int, int]) -> None:
        for start in monitor.paced("finding neighbours", mine[slice(*part)]):
            costs = costs_at.all(points[start : start + step])
            found[start : start + step] = graphs.cheapest(costs, found.shape[1])

    with group.together():
        in_parts(find, len(mine), min(m, step) * m * d, shard.n_threads)
    return group.sum(found)
