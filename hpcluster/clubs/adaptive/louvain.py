"""Communities of a graph, by modularity."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels.clubs import graphs as clubs_graphs


class Edges(NamedTuple):
    """A symmetric graph with whole weights, in CSR form. SciPy's would be slow to import."""

    starts: np.ndarray
    others: np.ndarray
    weights: np.ndarray
    degrees: np.ndarray

    @classmethod
    def both_ways(cls, neighbours: np.ndarray, chosen: np.ndarray) -> Edges:
        """Between each point and its chosen neighbours. Two that chose each other count twice."""
        points, others = np.nonzero(chosen)[0].astype(np.int32), neighbours[chosen]
        ones = np.ones(2 * len(points), np.int32)
        return cls._of(np.append(points, others), np.append(others, points), ones, len(chosen))

    @classmethod
    def _of(cls, firsts: np.ndarray, seconds: np.ndarray, weights: np.ndarray, n: int) -> Edges:
        starts, degrees = np.zeros(n + 1, np.int64), np.zeros(n, np.int64)
        others, sums = np.empty_like(seconds), np.empty_like(weights)
        clubs_graphs.add_up_edges(firsts, seconds, weights, starts, others, sums, degrees)
        return cls(starts, others[: starts[n]].copy(), sums[: starts[n]].copy(), degrees)

    def _ends(self, communities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        communities = communities.astype(np.int32)
        return np.repeat(communities, np.diff(self.starts)), communities[self.others]

    def contracted(self, communities: np.ndarray) -> Edges:
        """The graph with a node for each community."""
        return self._of(*self._ends(communities), self.weights, communities.max() + 1)

    def quality(self, communities: np.ndarray) -> tuple[float, float]:
        """The share of the edges that join two communities, and the modularity."""
        total = self.degrees.sum()
        within = self.weights[np.equal(*self._ends(communities))].sum() / total
        return 1 - within, within - np.square(np.bincount(communities, self.degrees) / total).sum()


def louvain(edges: Edges, run: int, start: np.ndarray | None = None) -> np.ndarray:
    """Blondel and others' method, with the nodes moved again after each contraction is undone."""
    n = len(edges.degrees)
    order = np.random.default_rng(run).permutation(n)

    def moved(communities: np.ndarray) -> np.ndarray:
        clubs_graphs.move_nodes(*edges, order, communities)
        return np.unique(communities, return_inverse=True)[1]

    found = moved(np.arange(n) if start is None else start)
    return found if found.max() + 1 == n else moved(louvain(edges.contracted(found), run)[found])
