"""The graph of points: each row is tied to a few of m k-means centres, by Gaussian shares Z.

The affinity of two rows is the product of their ties, an n × n matrix that is never formed: the
walk on it is the walk on the m × m matrix ZᵀZ.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import Listener, Monitor
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.fit import fit_anyway
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import EUCLIDEAN
from hpcluster.pic.options import PicOptions
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import thinning, total_weight
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr

_CANDIDATES = 24  # a row's ties are among this many neighbours of its nearest landmark
_TIES = 8  # fewer let the graph of a small input fall apart
_SHARPNESS = 8.0  # with lengths measured by a landmark's distance to the last of its own ties
_ROWS_PER_LANDMARK = 2500  # more add nothing to the links
_FEW_COLUMNS = 32
_AT_ONCE = 1 << 13  # rows


class Landmarks(NamedTuple):
    points: np.ndarray  # (m, d)
    neighbours: np.ndarray  # (m, c) int32, nearest first
    scales: np.ndarray  # (m,)


def place_landmarks(shard: Shard, options: PicOptions, monitor: Monitor) -> Landmarks:
    """Collective. There are at least k, unless the distinct rows are fewer."""
    k, n = options.n_clusters, shard.survey.n_weighted
    count = max(400, 12 * k)
    if shard.n_features > _FEW_COLUMNS:  # a landmark of a row or two is then cut off from all
        count = min(count, max(n // 16, 4 * k))
    count = min(options.n_landmarks or count, n)
    rough = KMeansOptions(n_clusters=count, metric=options.metric, seed=options.seed, max_iter=2)
    model = fit_anyway(shard, rough, Monitor(Listener(), monitor.journal), "pic/landmarks/fit")
    # Where most have many rows, a landmark of very few is an outlier, and would trap the walk.
    sound = model.sizes >= (4 if n >= 12 * count else 1)
    points = model.centers[sound if sound.sum() >= 2 * k else model.sizes > 0]
    neighbours = np.empty((len(points), min(_CANDIDATES, len(points))), np.int32)
    for start in range(0, len(points), 256):
        costs = Costs(points).all(points[start : start + 256])
        order = np.argsort(costs, axis=1, kind="stable")
        neighbours[start : start + 256] = order[:, : neighbours.shape[1]]
    last = neighbours[:, :_TIES][:, -1].copy()
    return Landmarks(points, neighbours, np.sqrt(Costs(points).own(points, last)))


class Ties(NamedTuple):
    """Of some of a block's rows."""

    part: slice  # of the rows asked for
    places: np.ndarray  # (n, t), among the neighbours of the row's nearest landmark
    shares: np.ndarray  # (n, t), which add up to 1


def tie_rows(
    block: Block, rows: np.ndarray, owners: np.ndarray, marks: Landmarks, costs_at: Costs
) -> Iterator[Ties]:
    """The ties of a block's numbered `rows`, whose nearest landmarks are `owners`."""
    n_ties = min(_TIES, len(marks.points))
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
        owners, masses = owners[rows], weights / weight * 2.0**60
        for part, places, shares in tie_rows(block, rows, owners, marks, costs_at):
            graphs.add_links(links, owners[part], places, shares, masses[part])

    with make_search(shard, EUCLIDEAN, marks.points) as search:
        search.aim(marks.points)
        links = shard.sum(lambda: np.zeros((m, n_candidates, n_candidates), np.int64), add)
    pairs = marks.neighbours[:, :, None].astype(np.int64) * m + marks.neighbours[:, None, :]
    pairs, which = np.unique(pairs[links > 0], return_inverse=True)
    indptr = np.searchsorted(pairs, np.arange(m + 1) * m)
    totals = np.bincount(which, links[links > 0] * 2.0**-60)
    return Csr(totals, (pairs % m).astype(np.int32), indptr, (m, m))
