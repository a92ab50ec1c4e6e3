"""The graph of points: each row is tied to a few of the m landmarks, by Gaussian shares Z.

The affinity of two rows is the product of their ties, an n × n matrix that is never formed: the
walk on it is the walk on the m × m matrix ZᵀZ, whose entries are the landmarks' links.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import EUCLIDEAN
from hpcluster.pic.landmarks import TIES, Landmarks
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import thinning, total_weight
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr

_SHARPNESS = 8.0  # with lengths measured by a landmark's distance to the last of its own ties
_ROWS_PER_LANDMARK = 2500  # more add nothing to the links
_WHOLE_MASS = 2.0**60  # links are added as whole numbers, which is exact in any order
_LEAST_LOOP = 1e-12  # the share of its link to itself that keeps a lone landmark in the graph
_AT_ONCE = 1 << 13  # rows
_LANDMARKS_AT_ONCE = 2048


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
        matrix = _link_matrix(links, marks.neighbours, shard.monitor or Monitor())
    # A row is not its own neighbour. Otherwise a landmark of one row at a cluster's edge would hold
    # the walk for longer than the gap between two clusters does, and take a cluster for itself.
    own = matrix.row_of_entries() == matrix.indices
    loops = matrix.data[own]
    matrix.data[own] = np.maximum(loops - 1 / shard.survey.n_weighted, _LEAST_LOOP * loops)
    return matrix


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
