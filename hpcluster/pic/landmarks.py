"""The graph of points: each row is tied to a few of m k-means centres, by Gaussian shares Z.

The affinity of two rows is the product of their ties, an n × n matrix that is never formed: the
walk on it is the walk on the m × m matrix ZᵀZ.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.core.threads import in_parts
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.fit import fit_anyway
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.search.choice import make_search
from hpcluster.kmeans.seeding.cover import CostCover
from hpcluster.metrics import EUCLIDEAN
from hpcluster.pic.options import PicOptions
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import random_rows, thinning, total_weight
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr

CANDIDATES = 24  # a row's ties are among this many neighbours of its nearest landmark
TIES = 8  # fewer let the graph of a small input fall apart
_SHARPNESS = 8.0  # with lengths measured by a landmark's distance to the last of its own ties
_ROWS_PER_LANDMARK = 2500  # more add nothing to the links
_LEAST_LANDMARKS, _LANDMARKS_PER_CLUSTER = 400, 12
_MOST_SEARCHED = 1200  # landmarks that the default start of k-means places
_ROUNDS = 8  # in which more than that are drawn
_ITERATIONS = 6  # of Lloyd's, to even those out
_WHOLE_MASS = 2.0**60  # links are added as whole numbers, which is exact in any order
_FEW_COLUMNS = 32
_DIFFERENCES_AT_ONCE = 1 << 23
_AT_ONCE = 1 << 13  # rows
_LANDMARKS_AT_ONCE = 2048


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
    """Collective. There are at least k, unless the distinct rows are fewer."""
    k, n = options.n_clusters, shard.survey.n_weighted
    count = landmark_count(options, n, shard.n_features)
    rough = landmark_fit(options, count)
    if rough.init == "random":
        start = _spread_rows(shard, count, stream_key(options.seed, "landmarks"), monitor)
        rough = dataclasses.replace(rough, n_clusters=len(start), init=start)
    model = fit_anyway(shard, rough, monitor.quiet(), "pic/landmarks/fit")
    # Where most have many rows, a landmark of very few is an outlier, and would trap the walk.
    sound = model.sizes >= (4 if n >= 12 * count else 1)
    points = model.centers[sound if sound.sum() >= 2 * k else model.sizes > 0]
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


class Ties(NamedTuple):
    """Of some of a block's rows."""

    part: slice  # of the rows asked for
    places: np.ndarray  # (n, t), among the neighbours of the row's nearest landmark
    shares: np.ndarray  # (n, t), which add up to 1


def tie_rows(
    block: Block, rows: np.ndarray, owners: np.ndarray, marks: Landmarks, costs_at: Costs
) -> Iterator[Ties]:
    """The ties of a block's numbered `rows`, whose nearest landmarks are `owners`."""
    n_ties = min(TIES, len(marks.points))
    for start in range(0, len(rows), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        some, candidates = block.take(rows[part]), marks.neighbours[owners[part]].T.copy()
        costs = np.stack([costs_at.own(some, it) for it in candidates])
        yield Ties(part, *graphs.tie(costs, candidates, marks.scales, n_ties, _SHARPNESS))


def link_landmarks(shard: Shard, marks: Landmarks, key: int) -> Csr:
    """Collective. ZᵀZ, replicated, from a weighted sample where the rows are many."""
    m, n_candidates = marks.neighbours.shape
    weight, count, costs_at = total_weight(shard), _ROWS_PER_LANDMARK * m, Costs(marks.points)
    choose = thinning(shard, count if shard.n_samples > count else None, key)

    def add(block: Block, links: np.ndarray) -> None:
        owners = np.full(block.n_rows, -1, np.int32)
        search.relabel(block, owners)
        rows, weights = choose(block)
        owners, masses = owners[rows], weights / weight * _WHOLE_MASS
        for part, places, shares in tie_rows(block, rows, owners, marks, costs_at):
            graphs.add_links(links, owners[part], places, shares, masses[part])

    with make_search(shard, EUCLIDEAN, marks.points) as search:
        search.aim(marks.points)
        links = shard.sum(lambda: np.zeros((m, n_candidates, n_candidates), np.int64), add)
    with shard.group.together():
        return _link_matrix(links, marks.neighbours, shard.monitor or Monitor())


def _link_matrix(links: np.ndarray, neighbours: np.ndarray, monitor: Monitor) -> Csr:
    """Add up the (m, c, c) links that each landmark has found between its neighbours."""
    m, cells, totals = len(links), [], []
    for start in monitor.paced("adding links", range(0, m, _LANDMARKS_AT_ONCE)):
        owners, places = np.nonzero(
            (neighbours >= start) & (neighbours < start + _LANDMARKS_AT_ONCE)
        )
        some = links[owners, places]
        pairs = neighbours[owners, places, None].astype(np.int64) * m + neighbours[owners]
        distinct, which = np.unique(pairs[some > 0], return_inverse=True)
        cells.append(distinct)
        totals.append(np.bincount(which, some[some > 0] / _WHOLE_MASS))
    pairs = np.concatenate(cells)
    indptr = np.searchsorted(pairs, np.arange(m + 1) * m)
    return Csr(np.concatenate(totals), (pairs % m).astype(np.int32), indptr, (m, m))
