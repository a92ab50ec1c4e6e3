"""Label rows by the votes of the landmarks, or the nodes, that they are tied to."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import Metric
from hpcluster.pic.landmarks import Landmarks, tie_rows
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr


class PicModel(NamedTuple):
    votes: np.ndarray  # (m, k), of each landmark or node for each cluster
    landmarks: Landmarks | None  # a given graph has none
    metric: Metric

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray], metric: Metric) -> PicModel:
        def saved(name: str) -> np.ndarray:
            return np.ascontiguousarray(arrays[f"pic/{name}"])

        marks = Landmarks(*map(saved, Landmarks._fields)) if "pic/points" in arrays else None
        return cls(saved("votes"), marks, metric)

    def labeler(self, shard: Shard, scores: bool = False) -> Callable[[Block], np.ndarray | None]:
        """What sets a block's labels. A score is the distance to the nearest landmark."""
        votes, marks, metric = self
        if marks is None:
            if scores:
                raise InputError("the nodes of a graph have no distances; ask for labels alone")
            return lambda block: _label_nodes(block, votes)
        favourites = votes.argmax(axis=1).astype(np.int32)
        disputed = (favourites[marks.neighbours] != favourites[:, None]).any(axis=1)
        costs_at, search = Costs(marks.points), make_search(shard, metric, marks.points)
        search.aim(marks.points)

        def label(block: Block) -> np.ndarray | None:
            owners = np.full(block.n_rows, -1, np.int32)
            search.relabel(block, owners)
            search.forget(block)
            block.labels[:] = favourites[owners]
            rows = np.flatnonzero(disputed[owners])
            for part, places, shares in tie_rows(block, rows, owners[rows], marks, costs_at):
                tied = marks.neighbours[owners[rows[part], None], places]
                indptr = np.arange(0, tied.size + 1, tied.shape[1])
                ties = Csr(shares.ravel(), tied.ravel(), indptr, (len(tied), len(votes)))
                block.labels[rows[part]] = graphs.multiply(ties, votes).argmax(axis=1)
            return metric.distances(costs_at.own(block.rows, owners)) if scores else None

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
