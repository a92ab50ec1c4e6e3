"""Gaussian components that give the graph's points the clusters that the graph found for them.

Rows are labelled by the mixture alone, so it must follow the shapes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hpcluster.clubs.adaptive.graph import NeighbourGraph
from hpcluster.clubs.adaptive.necks import along_length
from hpcluster.clubs.adaptive.shapes import Cells
from hpcluster.clubs.components import Components
from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.state import FitState
from hpcluster.clubs.tree import HALVED, LINKED

_TOLERATED = 0.02  # of a component's points may be labelled wrongly
_LEAST_POINTS = 4  # of a new component
MOST_HALVINGS = 5


def cover(
    state: FitState,
    graph: NeighbourGraph,
    cells: Cells,
    mixture_of: Callable[[Components], Mixture],
    n_halvings: int,
) -> FitState:
    """The state with the cells' clusters. A component stays if it lies in one cluster.

    The others make way for a component on each cell, which is halved while it mislabels points.
    """
    k, own, known = len(state.components), cells.of_points >= 0, state.mixture
    slots = cells.of_points[own]
    graph = replace(graph, points=graph.points[own], weights=graph.weights[own])
    wanted, sizes = cells.clusters[slots], np.bincount(slots)
    # Each component's largest cell speaks for it. Slots below k are the old components.
    by_size = np.argsort(sizes, kind="stable")
    clusters = np.full(k + 1, -1)
    clusters[cells.components[by_size]] = cells.clusters[by_size]
    unseen = np.setdiff1d(np.flatnonzero(known.clusters >= 0), known.owners(graph.points))
    of_known = np.full(k + 1, -1)
    of_known[known.clusters[clusters[:k] >= 0]] = clusters[:k][clusters[:k] >= 0]
    siblings = of_known[known.clusters[unseen]]
    clusters[unseen] = np.where(siblings < 0, len(sizes) + known.clusters[unseen], siblings)
    clusters, sources = clusters[:k], cells.components[slots]
    slots = np.where(sources < 0, k + slots, sources)

    for halvings_left in range(n_halvings, -1, -1):
        counts = np.bincount(slots, minlength=k)
        stays = np.append(counts[:k] > 0, np.zeros(len(counts) - k, bool))
        stays[:k] |= ((known.clusters < 0) & (clusters < 0)) | np.isin(np.arange(k), unseen)
        fresh = (slots >= k) & (counts[slots] >= _LEAST_POINTS)
        numbers, firsts, groups = np.unique(slots[fresh], return_index=True, return_inverse=True)
        new = Components.of_groups(graph.points[fresh], graph.weights[fresh], groups)
        components = state.components[stays[:k]] + new
        mixture = mixture_of(components) if len(new) else known.subset(stays[:k])
        mixture.clusters = np.append(clusters[stays[:k]], wanted[fresh][firsts]).astype(np.int32)
        if not halvings_left:
            break
        owners = mixture.owners(graph.points)
        # An old component's fringe may well go to the noise.
        wrong = (np.append(mixture.clusters, -1)[owners] != wanted) & ((owners >= 0) | (slots >= k))
        claimants = np.append(np.flatnonzero(stays), numbers)[owners[wrong & (owners >= 0)]]
        errors = np.bincount(np.append(slots[wrong], claimants), minlength=len(counts))
        faulty = (errors > _TOLERATED * counts) & (counts >= 2 * _LEAST_POINTS)
        if not faulty.any():
            break
        slots = _halved(graph, slots, faulty[slots], wanted, len(counts))

    return _recorded(state, stays[:k], components, mixture)


def _halved(
    graph: NeighbourGraph, slots: np.ndarray, chosen: np.ndarray, wanted: np.ndarray, n_slots: int
) -> np.ndarray:
    """New slots for the chosen points: by their old slot, their cluster, and their half."""
    groups = np.unique(wanted[chosen] * n_slots + slots[chosen], return_inverse=True)[1]
    points = graph.points[chosen]
    summaries = Components.of_groups(points, graph.weights[chosen], groups)
    directions = along_length(graph, summaries)[groups]
    beyond = np.einsum("pa,pa->p", points - summaries.means[groups], directions) > 0
    beyond &= np.bincount(groups)[groups] >= 3 * _LEAST_POINTS
    slots = slots.copy()
    slots[chosen] = n_slots + 2 * groups + beyond
    return slots


def _recorded(
    state: FitState, stays: np.ndarray, components: Components, mixture: Mixture
) -> FitState:
    """The new state. Its history has the new components, and links that match its clusters."""
    history, n_old = state.history.without(LINKED), int(stays.sum())
    numbers = history.unused_numbers(len(components) - n_old, len(state.boxes))
    components.numbers[n_old:] = numbers
    parents = state.mixture.owners(components.means[n_old:])
    history.add(HALVED, np.append(state.components.numbers, -1)[parents], numbers)
    history = replace(state, history=history).dropping(~stays).history
    real = np.flatnonzero(mixture.clusters >= 0)
    _, firsts, groups = np.unique(mixture.clusters[real], return_index=True, return_inverse=True)
    hosts = real[firsts][groups]
    history.add(LINKED, *(components.numbers[it[hosts != real]] for it in (hosts, real)))
    mixture.clusters[real] = groups
    return FitState(state.boxes, history, components, mixture)
