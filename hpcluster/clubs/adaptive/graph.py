"""A graph of nearest neighbours on a bounded part of the sample, and what its spacing shows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hpcluster.clubs.kdtree import KdTree
from hpcluster.clubs.sample import PointSample, identities_of
from hpcluster.clubs.sharing import share_out
from hpcluster.core.randomness import stream_key
from hpcluster.kernels.base import hashing
from hpcluster.kernels.clubs import graphs as clubs_graphs
from hpcluster.kernels.clubs import neighbours as clubs_neighbours

N_NEIGHBOURS = 32
LEAST_PART = 12  # fewer points show neither a density nor a shape
_LEAF_SIZE = 64  # a multiple of every vector width, so that the tree is the same on any processor
_QUERIES_AT_ONCE = 512
# A gap is where the balls that join two groups of points hold no more than this many.
IN_GAP = 3
# Among the many ways to draw a border, chance finds this much deviance in each of its balls.
_CHANCE_PER_BALL = 1.5
_CLUMP_PEAK, _CLUMP_ERRORS = (
    1.25,
    5.0,
)  # a peak is this many times the last value, beyond its errors
_SAME_UNITS = math.log(2)  # axes that differ less from the usual scale are taken as they are


@dataclass
class NeighbourGraph:
    """Replicated. Its points are distinct, and were drawn in proportion to their weights."""

    points: np.ndarray  # (n, r)
    weights: np.ndarray  # the weight in the sample that each point stands for
    units: np.ndarray  # (r,) of distance
    neighbours: np.ndarray  # (n, K), nearest first
    distances: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    @property
    def spacings(self) -> np.ndarray:
        """A distance that falls as the density at a point rises."""
        return self.distances[:, N_NEIGHBOURS // 4]

    def growths(self) -> np.ndarray:
        """One over the dimension around each point, by Levina and Bickel's estimate."""
        ranks = np.arange(N_NEIGHBOURS // 4, self.distances.shape[1])
        logs = np.log(self.distances[:, -1] / self.distances[:, ranks[0] - 1])
        return np.asarray(logs / (1 / ranks).sum())

    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        """The part of each point, where real gaps separate the parts; and flags for inner points.

        Groups of points are joined as in HDBSCAN, but not across a gap that is significantly
        emptier than both of them. A part's inner points were in it before it met such a gap.
        """
        n, edges = len(self), (self.neighbours, self.distances)
        ends, lengths = np.empty((n, 2), np.int64), np.empty(n)
        cores = self.distances[:, IN_GAP - 1].copy()
        n_edges = clubs_graphs.spanning_forest(*edges, cores, np.arange(n), ends, lengths)
        order = np.argsort(lengths[:n_edges], kind="stable")
        # The evidence that a gap needs is the log of the number of places where it could be.
        limits = IN_GAP, LEAST_PART, _CHANCE_PER_BALL, math.log(n)
        parts, inner = np.arange(n), np.ones(n, bool)
        clubs_graphs.join_but_for_gaps(*edges, ends[order], lengths[order], limits, parts, inner)
        return np.unique(parts, return_inverse=True)[1], inner

    def count_clumps(self) -> int:
        """About how many clumps of a few points each there are, or 0 if the points show none.

        Under a smooth density, j log(r[j + 1] / r[j]) has the same mean for each j-th neighbour, or
        one that grows. It has a peak where j is the size of a clump.
        """
        ranks = np.arange(1, self.distances.shape[1])
        growths = np.diff(np.log(self.distances), axis=1) * ranks
        firsts = 2 ** np.arange(len(ranks).bit_length())
        octaves = np.add.reduceat(growths, firsts - 1, axis=1) / np.diff(
            firsts, append=len(ranks) + 1
        )
        means = octaves.mean(axis=0)
        peak = int((means - _CLUMP_ERRORS * octaves.std(axis=0) / math.sqrt(len(self))).argmax())
        error = _CLUMP_ERRORS * octaves[:, peak].std() / math.sqrt(len(self))
        return (
            int(len(self) / (1.5 * firsts[peak]))
            if means[peak] - error > _CLUMP_PEAK * means[-1]
            else 0
        )


def renumbered(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, and the place of each among them. Label -1 stays, unlisted."""
    present, places = np.unique(np.append(labels, -1), return_inverse=True)
    return present[1:], places[:-1] - 1


def distance_units(deviations: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The columns' own units, but for as much as they plainly differ in scale.

    That must show both in the typical component's `deviations` and in the `widths` of all the data.
    """
    logs = np.log([deviations, widths])
    excesses = logs - np.median(logs, axis=1, keepdims=True)
    agreed = np.median([*excesses, np.zeros(len(widths))], axis=0)
    return np.asarray(np.exp(np.median(logs[1]) + agreed - agreed.clip(-_SAME_UNITS, _SAME_UNITS)))


def build_graph(sample: PointSample, size: int, units: np.ndarray) -> NeighbourGraph | None:
    """Collective. On about `size` points or fewer; None if they are too few to show anything."""
    # A point that weighs 1 is kept at the rate; much lighter ones would hide where the weight is.
    rate, weights = size / sample.total, sample.weights
    chances = np.minimum(weights * min(rate, 2 / sample.distinct), 1)
    key = stream_key(sample.seed, "clubs graph")
    kept = hashing.uniforms_at(key, sample.draw.numbers) < chances
    points, weights = sample.draw.points[kept], weights[kept] / chances[kept]
    identities = identities_of(points) if sample.identities is None else sample.identities[kept]
    by_rank = sample.group.gather_all((points, weights, identities))
    points, weights, identities = map(np.concatenate, zip(*by_rank, strict=True))
    _, firsts, copies = np.unique(identities, return_index=True, return_inverse=True)
    points, weights = points[firsts], np.bincount(copies, weights)
    if len(points) < 2 * LEAST_PART:
        return None

    scaled = (points - points[0]) / units
    tree = KdTree.of(scaled, _LEAF_SIZE)
    scaled, starts = scaled[tree.order], tree.leaf_starts
    places = starts[:-1, None] + np.arange(_LEAF_SIZE)
    leaves = np.where(
        (places < starts[1:, None])[:, :, None], scaled.take(places, 0, mode="clip"), np.inf
    )
    leaves = np.ascontiguousarray(leaves.transpose(0, 2, 1))

    def search(task: int) -> tuple[np.ndarray, np.ndarray]:
        first = task * _QUERIES_AT_ONCE
        shape = min(_QUERIES_AT_ONCE, len(points) - first), min(N_NEIGHBOURS, len(points) - 1)
        neighbours, squares = np.zeros(shape, np.int32), np.full(shape, np.inf)
        clubs_neighbours.find_neighbours(
            scaled, leaves, tree.low, tree.high, first, neighbours, squares
        )
        return neighbours, np.sqrt(squares + 1e-300)

    found = share_out(
        sample.parent, "finding neighbours", -(-len(points) // _QUERIES_AT_ONCE), search
    )
    edges = map(np.concatenate, zip(*found, strict=True))
    return NeighbourGraph(points[tree.order], weights[tree.order], units, *edges)
