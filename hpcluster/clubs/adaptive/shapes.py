"""Clusters of any shape. The mixture finds bells, and the neighbour graph finds all else.

Gaussian components tile a ring or a flat patch, and chance leaves dips between the tiles. So the
mixture's clusters are divided at the graph's real gaps, and those that touch are joined, unless
both are bells or they meet only at a neck. Last, necks are sought within the clusters.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.clubs.adaptive.graph import LEAST_PART, NeighbourGraph, renumbered
from hpcluster.clubs.adaptive.necks import along_length, cut_at_necks, joined
from hpcluster.clubs.components import Components
from hpcluster.clubs.mixture import Mixture

# Along its length, a tile has a kurtosis of 1.8, and a Gaussian has 3 unless neighbours clip it.
_BELL_KURTOSIS = 2.3
_GAUSSIAN_KURTOSIS = 3.0
_CLUMP_SHARE = 0.01  # a few points that are less of the sample may be chance in a cluster's tail
_SURE_POINTS = 100  # the kurtosis of fewer counts for less
_WHOLE = 0.8  # of a bell lies in one part
_FRINGE = 8  # neighbours
SPARSEST = 2.0  # a point's spacing over its part's, beyond which it may be noise


class Cells(NamedTuple):
    """Groups of the graph's points, each from one component and one cluster."""

    of_points: np.ndarray  # (n,) -1 for noise
    components: np.ndarray  # (m,) -1 for points that the mixture took for noise
    clusters: np.ndarray  # (m,)

    @classmethod
    def of(cls, clusters: np.ndarray, owners: np.ndarray) -> Cells:
        """From each point's cluster and component."""
        n_owners = owners.max() + 2
        keys, cells = renumbered(np.where(clusters < 0, -1, clusters * n_owners + owners + 1))
        return cls(cells, keys % n_owners - 1, keys // n_owners)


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
    cells, components, _ = Cells.of(np.where(inside, parts, -1), owners)
    known = np.append(mixture.clusters, -1)[components]
    # A bell's cells start as one group, and every other cell alone.
    groups = np.unique(
        np.where(bells[known], -1 - known, np.arange(len(known))), return_inverse=True
    )[1]
    if len(groups):
        groups = joined(graph, cells, parts, groups, bells[known])
    clusters = np.append(groups, -1)[cells]
    if projected:  # `communities` divides such rows, and the same way for any seed
        return Cells(cells, components, groups)
    # A lone Gaussian has no neck.
    plain = np.append(bells[known] & (np.bincount(groups)[groups] == 1), True)[cells]
    pieces = cut_at_necks(graph, np.where(plain, -1, clusters))
    return Cells.of(np.where(plain, clusters, len(groups) + pieces), owners)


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
    trust = telling * np.minimum(sizes / _SURE_POINTS, 1)
    bells[present] = whole & ~clump & (excess * trust + 2 * usual[home] > 0)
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
