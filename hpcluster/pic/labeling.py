"""Label rows by the votes of the landmarks, or the nodes, that they are tied to."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.nearest import own_costs
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import METRICS
from hpcluster.pic.landmarks import Landmarks, tie_rows
from hpcluster.shard.shard import Block, Shard
from hpcluster.source import Csr


def block_labeler(
    shard: Shard, arrays: dict[str, np.ndarray], scores: bool = False
) -> Callable[[Block], None]:
    """A function that sets a block's labels, given the arrays of a model.

    With `scores`, it leaves the distance to the nearest landmark in the state "score".
    """
    votes = np.ascontiguousarray(arrays["pic/votes"])
    if "pic/points" not in arrays:
        if scores:
            raise InputError("the nodes of a graph have no distances; ask for labels alone")
        return lambda block: _label_nodes(block, votes)
    marks = Landmarks(*(np.ascontiguousarray(arrays[f"pic/{it}"]) for it in Landmarks._fields))
    favourites = votes.argmax(axis=1).astype(np.int32)
    disputed = (favourites[marks.neighbours] != favourites[:, None]).any(axis=1)
    metric = METRICS[shard.options.metric]
    search = make_search(shard, metric, marks.points)
    search.aim(marks.points)

    def label(block: Block) -> None:
        owners = np.full(block.n_rows, -1, np.int32)
        search.relabel(block, owners)
        block.labels[:] = favourites[owners]
        if scores:
            costs = own_costs(block.rows, owners, marks.points, metric)
            block.state("score", np.float64)[:] = metric.distances(costs)
        rows = np.flatnonzero(disputed[owners])
        for part, places, shares in tie_rows(block, rows, owners[rows], marks):
            tied = marks.neighbours[owners[rows[part], None], places]
            indptr = np.arange(0, tied.size + 1, tied.shape[1])
            ties = Csr(shares.ravel(), tied.ravel(), indptr, (len(tied), len(votes)))
            block.labels[rows[part]] = graphs.multiply(ties, votes).argmax(axis=1)

    return label


def _label_nodes(block: Block, votes: np.ndarray) -> None:
    """Rows hold affinities to the fitted nodes. One that is tied to no clustered node gets -1."""
    rows = block.rows
    if not isinstance(rows, Csr):
        where, columns = np.nonzero(rows)
        indptr = np.searchsorted(where, np.arange(len(rows) + 1))
        rows = Csr(rows[where, columns].astype(float), columns.astype(np.int32), indptr, rows.shape)
    totals = graphs.multiply(rows, votes)
    block.labels[:] = np.where(totals.any(axis=1), totals.argmax(axis=1), -1)
