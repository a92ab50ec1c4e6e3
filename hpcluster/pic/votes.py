"""From the modes of the walk to clusters: k-means on the nodes' directions, and the nodes' votes.

A node is a landmark, or a node of a given graph. Its vote for a cluster is its cosine with that
cluster's direction, and a row's label is the cluster with the most votes over the row's ties.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import Monitor, State
from hpcluster.kernels.sparse import graphs
from hpcluster.kmeans.fit import fit_anyway
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.pic.power import MOST_EXACT_MODES, pieces_of
from hpcluster.preparation.scaling import to_unit_length
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource, Csr


class Votes(NamedTuple):
    votes: np.ndarray  # (m, k)

    @property
    def favourites(self) -> np.ndarray:
        return self.votes.argmax(axis=1).astype(np.int32)

    def labels(self, ties: Csr, abstains: bool = False) -> np.ndarray:
        """The labels of rows with these ties. If it `abstains`, a row with no votes gets -1."""
        totals = graphs.multiply(ties, self.votes)
        labels = totals.argmax(axis=1)
        return np.where(totals.any(axis=1), labels, -1) if abstains else labels


class SketchedVotes(NamedTuple):
    """The votes for many clusters, as two factors. A row chooses among its ties' favourites."""

    embedding: np.ndarray  # (m, w), of length 1
    directions: np.ndarray  # (k, w)
    favourites: np.ndarray  # (m,) int32; -1 for a node that was left out

    def labels(self, ties: Csr, abstains: bool = False) -> np.ndarray:
        positions = graphs.multiply(ties, self.embedding)
        return graphs.best_directions(ties, positions, self.favourites, self.directions)


def find_votes(
    vectors: np.ndarray,
    weights: np.ndarray | None,
    k: int,
    seed: int,
    shard: Shard,
    monitor: Monitor,
) -> State:
    """Collective. The fields of `Votes` or `SketchedVotes`, from the nodes' replicated vectors."""
    n, group = len(vectors), shard.group
    mine = slice(n * group.rank // group.size, n * (group.rank + 1) // group.size)
    source = ArraySource(vectors[mine], None if weights is None else weights[mine], mine.start, n)
    nodes = shard.derived(source, unit_length=True, monitor=shard.monitor)
    plain = KMeansOptions(n_clusters=k, metric="cosine", seed=seed, split="rows")
    directions = fit_anyway(nodes, plain, monitor.quiet(), "pic/votes/fit").centers
    if k > MOST_EXACT_MODES:
        favourites = np.full(n, -1, np.int32)

        def note(block: Block) -> None:
            favourites[block.span.start : block.span.stop] = block.in_source_order(block.labels)

        nodes.map(note)
        embedding = np.asarray(to_unit_length(vectors))
        return SketchedVotes(embedding, directions, group.max(favourites))._asdict()
    votes = np.empty((n, k))
    with group.together():
        for part in pieces_of(vectors, "voting", monitor):
            votes[part] = np.einsum(
                "ij,kj->ik", np.asarray(to_unit_length(vectors[part])), directions
            )
    return Votes(votes)._asdict()
