"""Clusters of wide rows, such as images: the communities of their neighbour graph.

On many informative axes no sample shows a dip in density, and Gaussians that tile a curved cluster
differ from seed to seed. But few edges of the graph leave such a cluster.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from hpcluster.clubs.adaptive.graph import NeighbourGraph, build_graph, renumbered
from hpcluster.clubs.adaptive.louvain import Edges, louvain
from hpcluster.clubs.adaptive.search import Search
from hpcluster.clubs.adaptive.shapes import SPARSEST, Cells
from hpcluster.clubs.components import Components, fit_shapes
from hpcluster.clubs.sample import Draw, PointSample, draw_of
from hpcluster.clubs.sharing import share_out
from hpcluster.clubs.space import Space
from hpcluster.clubs.state import FitState
from hpcluster.core.randomness import stream_key
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import pick

GRAPH_POINTS = 1 << 15
_MANY_AXES = 8  # with fewer informative axes, dips and gaps can be seen
_INFORMATIVE = 4.0  # an axis's variance, over that of a direction that was left out
_N_RUNS = 4  # points stay together if all these runs of Louvain's method agree on it
_N_FINAL_RUNS = 16
_LONGEST_EDGE = 2.0  # times the distance of a point's third neighbour
_MOST_LEAK = 0.2  # of the edges join two communities; over 0.3 do in a featureless cloud
_CLEAN_LEAK = 0.02


def with_communities(
    search: Search, space: Space, state: FitState, small: NeighbourGraph
) -> FitState | None:
    """Collective. The state with communities as its clusters, if they are clearer than its own."""
    group, shard, seed = search.group, search.rows.parent, search.rows.seed
    if not space.projected or not group.on_root(lambda: _may_help(space, state, small)):
        return None
    rate = min(1.0, GRAPH_POINTS / shard.survey.n_weighted)
    key = stream_key(seed, "clubs communities")

    def draw(block: Block) -> Draw:
        places = pick(block, key, rate, np.arange(block.n_rows))
        return draw_of(block, places, space.points_of(block.take(places)))

    drawn = Draw.join(shard.map(draw), space.width)
    sample = PointSample(drawn.where(search.domain.holds(drawn.points)), shard, seed)
    # The last coordinate is no distance, but the log of one.
    graph = build_graph(sample, 2 * GRAPH_POINTS, np.append(np.ones(space.width - 1), np.inf))
    if graph is None:
        return None
    graph.weights *= sample.mass / rate / search.row_weight
    edges = _adjacency(graph)
    runs = share_out(shard, "finding communities", _N_RUNS, functools.partial(louvain, edges))

    def decide() -> FitState | None:
        labels = state.mixture.label(graph.points)[0]
        found = _rejoined(graph, _consensus(edges, runs), labels, search.domain.least_variance)
        (leak, modularity), (_, before) = edges.quality(found), edges.quality(labels + 1)
        if leak > _MOST_LEAK or modularity <= before + _CLEAN_LEAK:
            return None
        noise = (labels < 0) & (graph.spacings > SPARSEST * np.median(graph.spacings))
        present, numbers = renumbered(np.where(noise, -1, found))
        clusters = np.arange(len(present))
        cells = Cells(numbers, np.full(len(clusters), -1), clusters)
        return search.covering(state.dropping(state.mixture.clusters < 0), graph, cells, 0)

    return group.on_root(decide)


def _may_help(space: Space, state: FitState, graph: NeighbourGraph) -> bool:
    """Whether many axes are informative, and the clusters are more than separate Gaussians."""
    n_left_out = len(space.columns) - space.axes.shape[1]
    background = np.exp(np.median(graph.points[:, -1])) / n_left_out
    if (graph.points[:, :-1].var(axis=0) > _INFORMATIVE * background).sum() < _MANY_AXES:
        return False
    labels = state.mixture.label(graph.points)[0]
    theirs = labels[graph.neighbours[labels >= 0, 2]]
    linked = (state.mixture.clusters >= 0).sum() > state.mixture.n_clusters
    return bool(linked or (theirs != labels[labels >= 0]).sum() >= _CLEAN_LEAK * len(theirs))


def _adjacency(graph: NeighbourGraph) -> Edges:
    """A small graph has small clusters, and takes fewer neighbours."""
    count = max(8, int(math.sqrt(len(graph)) / 3))
    near = graph.distances[:, :count] <= _LONGEST_EDGE * graph.distances[:, 2:3]
    return Edges.both_ways(graph.neighbours[:, :count], near)


def _consensus(edges: Edges, runs: list[np.ndarray]) -> np.ndarray:
    """Ovelgönne and Geyer-Schulz's core groups: cluster again what no run divided."""
    cores = np.unique(np.column_stack(runs), axis=0, return_inverse=True)[1]
    coarse = edges.contracted(cores)
    tries = (louvain(coarse, run) for run in range(_N_FINAL_RUNS))
    return louvain(edges, 0, max(tries, key=lambda found: coarse.quality(found)[1])[cores])


def _rejoined(
    graph: NeighbourGraph, communities: np.ndarray, labels: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """Modularity slices even a Gaussian. Join a cluster's slices if one fits them better."""
    slices = Components.of_groups(graph.points, np.ones(len(graph)), communities)
    table = np.zeros((len(slices), labels.max() + 2), np.int64)
    np.add.at(table, (communities, labels), 1)
    hosts = np.unique(table.argmax(axis=1), return_inverse=True)[1]
    typical = slices.typical_variance(least)
    apart = np.bincount(hosts, fit_shapes(slices, typical, least).scores)
    whole = fit_shapes(slices.pooled(hosts, len(apart)), typical, least).scores > apart
    joined = np.where(whole[hosts], hosts, len(apart) + np.arange(len(slices)))
    return np.unique(joined, return_inverse=True)[1][communities]
