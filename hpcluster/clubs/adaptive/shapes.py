"""Clusters of any shape. The mixture finds bells, and the neighbour graph finds all else.

Gaussian components tile a ring or a flat patch, and chance leaves dips between the tiles. So the
mixture's clusters are divided at the graph's real gaps, and those that touch are joined, unless
both are bells or they meet only at a neck.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.clubs.adaptive.graph import IN_GAP, LEAST_PART, NeighbourGraph
from hpcluster.clubs.components import Components
from hpcluster.clubs.mixture import Mixture
from hpcluster.kernels.clubs import graphs as clubs_graphs

# Along its length, a tile has a kurtosis of 1.8, and a Gaussian has 3 unless neighbours clip it.
_BELL_KURTOSIS = 2.3
_GAUSSIAN_KURTOSIS = 3.0
_CLUMP_SHARE = 0.01  # a few points that are less of the sample may be chance in a cluster's tail
_WHOLE = 0.8  # of a bell lies in one part
_NECK = 0.38  # of the edges that cross the narrower body
# How far the root of a neck's width must fall short of a body's. Chance can all but sever a curve.
_NECK_DEPTHS = 12.0, 5.0  # in one dimension, and in two or more
_FARTHEST_TILES = 4.0  # the distance of two centres over the sum of their deviations; 1.7 is usual
_FRINGE = 8  # neighbours
_RIDGE = 1e-3
SPARSEST = 2.0  # a point's spacing over its part's, beyond which it may be noise


class Cells(NamedTuple):
    """Groups of the graph's points, each from one component and one part."""

    of_points: np.ndarray  # (n,) -1 for noise
    components: np.ndarray  # (m,) -1 for points that the mixture took for noise
    clusters: np.ndarray  # (m,)


def follow_shapes(graph: NeighbourGraph, mixture: Mixture, projected: bool) -> Cells:
    """The graph's points in clusters, whose numbers may have gaps."""
    parts, inner = graph.parts()
    owners = mixture.owners(graph.points)
    labels = np.append(mixture.clusters, -1)[owners]
    bells, homes = _bells(graph, labels, parts, len(mixture.clusters))
    # On principal axes even noise is a part of its own, far from the span of the axes.
    dense = _dense(graph, parts, inner) & (not projected)
    bells &= ~_mistaken_for_noise(graph, parts, dense, labels)[homes]
    # The mixture knows best where a bell ends, and so what is noise around it.
    parts = np.where(bells[labels], homes[labels], parts)
    inside = (labels >= 0) | (dense & ~np.isin(parts, homes[bells]))
    # Scattered as one cell, the fringes of several clusters would bridge them. Each point of a
    # fringe has a component among its closest neighbours, and takes that one.
    fringe = np.flatnonzero(inside & (labels < 0))
    closest = graph.neighbours[fringe, :_FRINGE]
    known = (labels[closest] >= 0) & (parts[closest] == parts[fringe, None])
    hosts = closest[np.arange(len(fringe)), known.argmax(axis=1)]
    owners[fringe] = np.where(known.any(axis=1), owners[hosts], -1)
    keys = np.where(inside, parts * len(bells) + owners + 1, -1)
    keys, cells = np.unique(np.append(keys, -1), return_inverse=True)
    cells, components = cells[:-1] - 1, keys[1:] % len(bells) - 1
    known = np.append(mixture.clusters, -1)[components]
    # A bell's cells start as one group, and every other cell alone.
    groups = np.unique(
        np.where(bells[known], -1 - known, np.arange(len(known))), return_inverse=True
    )[1]
    if len(groups):
        groups = _joined(graph, cells, parts, groups, bells[known])
    return Cells(cells, components, groups)


def along_length(graph: NeighbourGraph, summaries: Components) -> np.ndarray:
    """(m, r): the direction in which each group is longest, as a gradient of unit variance."""
    scales = 1 / graph.units
    lengths, directions = np.linalg.eigh(summaries.covariances * np.outer(scales, scales))
    return np.asarray(directions[:, :, -1] * scales / np.sqrt(lengths[:, -1:].clip(1e-300)))


def _bells(
    graph: NeighbourGraph, labels: np.ndarray, parts: np.ndarray, n_labels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Flags the labels of bells, and gives each label's main part. The last entries serve -1."""
    bells, homes = np.zeros(n_labels + 1, bool), np.zeros(n_labels + 1, np.int64)
    own = labels >= 0
    if not own.any():
        return bells, homes
    present, groups = np.unique(labels[own], return_inverse=True)
    points, weights = graph.points[own], graph.weights[own]
    summaries = Components.of_groups(points, weights, groups)
    directions = along_length(graph, summaries)
    places = np.einsum("pa,pa->p", points - summaries.means[groups], directions[groups])
    kurtoses = np.bincount(groups, weights * np.square(np.square(places))) / summaries.counts

    n_parts, sizes = parts.max() + 1, np.bincount(groups)
    table = np.bincount(groups * n_parts + parts[own], minlength=len(present) * n_parts)
    table = table.reshape(-1, n_parts)
    home, whole = table.argmax(axis=1), table.max(axis=1) > _WHOLE * sizes
    # One cluster's kurtosis is uncertain, so the mean of its part has the greater say.
    telling = sizes >= LEAST_PART
    excess = np.where(whole, np.minimum(kurtoses, _GAUSSIAN_KURTOSIS) - _BELL_KURTOSIS, -0.5)
    usual = np.bincount(home, excess * telling) / np.maximum(np.bincount(home, telling), 1)
    clump = summaries.counts < min(LEAST_PART, _CLUMP_SHARE * weights.sum())
    bells[present] = whole & ~clump & (excess * telling + 2 * usual[home] > 0)
    homes[present] = home
    return bells, homes


def _dense(graph: NeighbourGraph, parts: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Flags the points that are no noise: those typical of a part that gaps enclose."""
    usual = _medians(graph.spacings[inner], parts[inner], parts.max() + 1)
    return np.asarray(inner & (graph.spacings < SPARSEST * usual[parts]) & parts.any())


def _mistaken_for_noise(
    graph: NeighbourGraph, parts: np.ndarray, dense: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Flags the parts that the mixture took for noise, with a few clumps that are no denser."""
    n_parts, sides = parts.max() + 1, (dense & (labels < 0), dense & (labels >= 0))
    n_noise, n_clumped = (np.bincount(parts[it], minlength=n_parts) for it in sides)
    noise, clumped = (_medians(graph.spacings[it], parts[it], n_parts) for it in sides)
    return np.asarray((n_noise > n_clumped) & (noise < SPARSEST * clumped))


def _medians(values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Each group's upper median, or 0 if it is empty."""
    sizes, ranked = np.bincount(groups, minlength=n_groups), values[np.lexsort((values, groups))]
    return np.where(sizes > 0, np.append(ranked, 0)[sizes.cumsum() - (sizes + 1) // 2], 0)


def _joined(
    graph: NeighbourGraph,
    cells: np.ndarray,
    parts: np.ndarray,
    groups: np.ndarray,
    bells: np.ndarray,
) -> np.ndarray:
    """The cells' groups, after joining them across their widest borders first.

    A thin bridge so joins one of two bodies, and is then a neck between them. Widths are counts of
    mutual edges, each of whose ends is a neighbour of the other.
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
        depth = np.interp(1 / max(growth, 1e-9), (1, 2), _NECK_DEPTHS)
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
