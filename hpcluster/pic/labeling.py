"""Label rows by the votes of the landmarks, or the nodes, that they are tied to."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import Metric
from hpcluster.pic.landmarks import TIES, Landmarks
from hpcluster.pic.links import tie_rows
from hpcluster.pic.votes import SketchedVotes, Votes
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr

_NODES_AT_ONCE = 1 << 13


class PicModel(NamedTuple):
    votes: Votes | SketchedVotes
    landmarks: Landmarks | None  # a given graph has none
    metric: Metric

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray], k: int, d: int, metric: Metric) -> PicModel:
        """From the arrays of k clusters in d columns, checked so that kernels may trust them."""
        saved, marks, m = _Saved(arrays), None, d
        if "pic/points" in arrays:
            points = saved.numbers("points", (None, d))
            m = len(points)
            neighbours = saved.places("neighbours", (m, None), 0, m)
            saved.require("neighbours", min(TIES, m) <= neighbours.shape[1] <= m)
            scales = saved.numbers("scales", (m,))
            saved.require("scales", scales.min() >= 0)
            marks = Landmarks(points, neighbours, scales)
        if "pic/embedding" not in arrays:
            return cls(Votes(saved.numbers("votes", (m, k))), marks, metric)
        embedding = saved.numbers("embedding", (m, None))
        directions = saved.numbers("directions", (k, embedding.shape[1]))
        favourites = saved.places("favourites", (m,), -1, k)
        return cls(SketchedVotes(embedding, directions, favourites), marks, metric)

    def labeler(self, shard: Shard, scores: bool = False) -> Callable[[Block], np.ndarray | None]:
        """What sets a block's labels. A score is the distance to the nearest landmark."""
        votes, marks, metric = self
        if marks is None:
            if scores:
                raise InputError("the nodes of a graph have no distances; ask for labels alone")
            return lambda block: _label_nodes(block, votes)
        favourites = votes.favourites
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
                ties = Csr(shares.ravel(), tied.ravel(), indptr, (len(tied), len(favourites)))
                block.labels[rows[part]] = votes.labels(ties)
            return metric.distances(costs_at.own(block.rows, owners)) if scores else None

        return label


def _label_nodes(block: Block, votes: Votes | SketchedVotes) -> None:
    """Rows hold affinities to the fitted nodes. One that is tied to no clustered node gets -1."""
    for start in range(0, block.n_rows, _NODES_AT_ONCE):
        some = np.arange(start, min(start + _NODES_AT_ONCE, block.n_rows))
        if not isinstance(rows := block.take(some), Csr):
            where, columns = np.nonzero(rows)
            indptr = np.searchsorted(where, np.arange(len(rows) + 1))
            values = rows[where, columns].astype(float)
            rows = Csr(values, columns.astype(np.int32), indptr, rows.shape)
        block.labels[some] = votes.labels(rows, abstains=True)


class _Saved(NamedTuple):
    """A model's arrays. In a shape, None stands for any length but 0."""

    arrays: dict[str, np.ndarray]

    def numbers(self, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
        values = self._shaped(name, shape, "f")
        self.require(name, np.abs(values).max() <= np.finfo(np.float64).max ** 0.5)
        return np.ascontiguousarray(values, np.float64)

    def places(self, name: str, shape: tuple[int | None, ...], start: int, stop: int) -> np.ndarray:
        values = self._shaped(name, shape, "i")
        self.require(name, start <= values.min() and values.max() < stop)
        return np.ascontiguousarray(values, np.int32)

    def require(self, name: str, holds: object) -> None:
        if not holds:
            raise InputError(
                f"the model's /pic/{name} is missing or damaged; use an intact copy of the result, "
                "or run pic again"
            )

    def _shaped(self, name: str, shape: tuple[int | None, ...], kind: str) -> np.ndarray:
        values = np.asarray(self.arrays.get(f"pic/{name}"))
        self.require(name, values.dtype.kind == kind and values.ndim == len(shape) and values.size)
        self.require(name, all(it in (None, n) for it, n in zip(shape, values.shape, strict=True)))
        return values
