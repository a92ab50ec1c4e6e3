"""Necks: borders in the neighbour graph that far fewer edges cross than cross the bodies beside."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.clubs.adaptive.graph import IN_GAP, LEAST_PART, NeighbourGraph, renumbered
from hpcluster.clubs.adaptive.louvain import Edges, louvain
from hpcluster.clubs.components import Components
from hpcluster.kernels.clubs import graphs as clubs_graphs

_NECK = 0.38  # of the edges that cross the narrower body
# How far the root of a neck's width must fall short of a body's. Chance can all but sever a curve.
_NECK_DEPTHS = 12.0, 5.0  # in one dimension, and in two or more
_FARTHEST_TILES = 4.0  # the distance of two centres over the sum of their deviations; 1.7 is usual
_RIDGE = 1e-3


def cut_at_necks(graph: NeighbourGraph, clusters: np.ndarray) -> np.ndarray:
    """The points' clusters, each divided at its necks. Cluster -1 stays.

    A component may lie across a neck, and so hide it. The borders of the graph's communities seek
    the places that few edges cross, so these are joined again, unless they meet at a neck.
    """
    if (clusters < 0).all():
        return clusters
    within = (clusters[graph.neighbours] == clusters[:, None]) & (clusters >= 0)[:, None]
    nearer = np.s_[:, : within.shape[1] // 2]
    communities = louvain(Edges.both_ways(graph.neighbours[nearer], within[nearer]), 0)
    cells = renumbered(np.where(clusters < 0, -1, communities))[1]
    alone = np.arange(cells.max() + 1)
    # These borders are the narrowest of all places, and chance narrows the least of many further.
    n_places = max((cells >= 0).sum() / within.shape[1], LEAST_PART)
    doubt = math.sqrt(math.log(n_places, LEAST_PART))
    groups = joined(graph, cells, clusters, alone, np.zeros(len(alone), bool), doubt)
    pieces = np.append(groups, -1)[cells]
    # A piece that touches no other has no neck. It is a far tail, beyond points taken for noise.
    points, ranks = np.nonzero(within & (pieces[graph.neighbours] != pieces[:, None]))
    necked = np.isin(pieces, pieces[np.append(points, graph.neighbours[points, ranks])])
    by_size = np.argsort(np.bincount(pieces + 1)[pieces + 1], kind="stable")
    largest = np.full(clusters.max() + 2, -1)
    largest[clusters[by_size]] = pieces[by_size]
    return np.where(necked, pieces, largest[clusters])


def along_length(graph: NeighbourGraph, summaries: Components) -> np.ndarray:
    """(m, r): the direction in which each group is longest, as a gradient of unit variance."""
    scales = 1 / graph.units
    lengths, directions = np.linalg.eigh(summaries.covariances * np.outer(scales, scales))
    return np.asarray(directions[:, :, -1] * scales / np.sqrt(lengths[:, -1:].clip(1e-300)))


def joined(
    graph: NeighbourGraph,
    cells: np.ndarray,
    parts: np.ndarray,
    groups: np.ndarray,
    bells: np.ndarray,
    doubt: float = 1.0,
) -> np.ndarray:
    """The cells' groups, after joining them across their widest borders first.

    A thin bridge so joins one of two bodies, and is then a neck between them. Widths are counts of
    mutual edges, each of whose ends is a neighbour of the other. A neck must be `doubt` times as
    deep as usual.
    """
    if bells.all():
        return groups
    own, has_bell = cells >= 0, np.bincount(groups, bells) > 0
    summaries = Components.of_groups(graph.points[own], graph.weights[own], cells[own])
    mutual = graph.distances <= graph.distances[:, -1].copy()[graph.neighbours]
    pairs, borders, touching = _borders(graph, cells, parts, mutual)
    normals, separations = _separations(summaries, pairs, graph.units)
    near = touching | (separations < _FARTHEST_TILES)  # tiny clusters share edges from afar
    widths = _widths(graph, mutual, cells, summaries.means, along_length(graph, summaries))
    # Over each group's points: their count, their cell's width, and one over their dimension.
    facts = np.ones(len(graph)), widths[cells], graph.growths()
    sums = np.column_stack([np.bincount(groups[cells[own]], it[own]) for it in facts])
    for pair, border, normal in zip(pairs[near], borders[near], normals[near], strict=True):
        a, b = both = groups[pair]
        if a == b or has_bell[both].all():
            continue
        _, width, growth = (sums[both] / sums[both, :1]).min(axis=0)
        # Parallel bands share a long border, so it is also measured against their length.
        sides = (cells == pair[0]) + 2 * (cells == pair[1]) - 1
        beside = _widths(graph, mutual, sides, summaries.means[pair], np.stack([normal, normal]))
        width = max(width, beside.min() / 2)
        depth = doubt * np.interp(1 / max(growth, 1e-9), (1, 2), _NECK_DEPTHS)
        if border >= _NECK * width or width**0.5 - border**0.5 <= depth:
            groups = np.where(groups == b, a, groups)
            has_bell[a], sums[a] = has_bell[both].any(), sums[both].sum(axis=0)
    return groups


def _borders(
    graph: NeighbourGraph, cells: np.ndarray, parts: np.ndarray, mutual: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of cells that share edges within a part, from the widest border down.

    Also returns the borders' widths, and flags those that one of the shortest edges crosses.
    """
    theirs, m = cells[graph.neighbours], cells.max() + 1
    points, ranks = np.nonzero((theirs != cells[:, None]) & (theirs >= 0) & (cells >= 0)[:, None])
    within = parts[points] == parts[graph.neighbours[points, ranks]]
    points, ranks = points[within], ranks[within]
    ends = np.sort([cells[points], theirs[points, ranks]], axis=0)
    keys, pairs, n_edges = np.unique(ends[0] * m + ends[1], return_inverse=True, return_counts=True)
    widths = np.bincount(pairs, mutual[points, ranks], len(keys))
    order = np.lexsort((-n_edges, -widths))
    touching = np.bincount(pairs, (ranks < IN_GAP) & mutual[points, ranks], len(keys)) > 0
    return np.column_stack(np.divmod(keys[order], m)), widths[order], touching[order]


def _widths(
    graph: NeighbourGraph,
    mutual: np.ndarray,
    cells: np.ndarray,
    means: np.ndarray,
    normals: np.ndarray,
) -> np.ndarray:
    """The edges that a plane through the middle of each cell would sever."""
    middles, widths = np.einsum("ma,ma->m", means, normals), np.zeros(len(normals))
    clubs_graphs.count_severed(
        graph.points, graph.neighbours, mutual, cells, normals, middles, widths
    )
    return widths


def _separations(
    summaries: Components, pairs: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fisher's direction for each pair, and its distance over its deviations along that."""
    steps = np.diff(summaries.means[pairs], axis=1)[:, 0] / units
    covariances = summaries.covariances[pairs] / np.outer(units, units)
    spreads = covariances.sum(axis=1)
    ridges = _RIDGE * spreads.trace(axis1=1, axis2=2) + 1e-100
    spreads += ridges[:, None, None] * np.eye(len(units))
    normals = np.linalg.solve(spreads, steps[:, :, None])[:, :, 0]
    reaches = np.sqrt(np.einsum("pa,pcab,pb->pc", normals, covariances, normals).clip(1e-100))
    return normals / units, (steps * normals).sum(axis=1) / reaches.sum(axis=1)
