"""The default start: k-means‖ sums the rows up, and rank 0 searches that summary hard."""

from __future__ import annotations

from contextlib import closing, nullcontext

import numpy as np

from hpcluster.core.monitor import Monitor, State
from hpcluster.core.randomness import stream_key
from hpcluster.kmeans.memory import MOST_DENSE_COLUMNS, pilot_rows, seeding_cells, seeding_rows
from hpcluster.kmeans.seeding import sparse
from hpcluster.kmeans.seeding.cover import CostCover, Cover, Seeding
from hpcluster.kmeans.seeding.summary import best_centers
from hpcluster.kmeans.seeding.swaps import swapped_centers
from hpcluster.kmeans.update.rules import exact_means
from hpcluster.metrics import EUCLIDEAN, Metric
from hpcluster.shard.sampling import random_rows, thinning
from hpcluster.shard.shard import Shard
from hpcluster.shard.subset import subset

_ROUNDS = 5


def searched_centers(seeding: Seeding) -> np.ndarray:
    """Collective."""
    shard, k, key = seeding.shard, seeding.k, seeding.key
    if shard.sparse and shard.n_features > MOST_DENSE_COLUMNS:
        return sparse.searched_centers(shard, k, key, seeding.metric.unit_length, seeding.monitor)
    points, weights = summary_of(shard, k, key, seeding.monitor, seeding.name)
    return shard.group.on_root(lambda: centers_for(shard, points, weights, k, seeding.metric, key))


def centers_for(
    shard: Shard, points: np.ndarray, weights: np.ndarray, k: int, metric: Metric, key: int
) -> np.ndarray:
    """Up to k good centres under this metric, for a summary of the shard."""
    centers = best_centers(points, weights, k, key, shard.n_samples)
    if metric.is_euclidean:
        return centers
    return swapped_centers(points, weights, centers, metric, key, shard.heed_signals)


def summary_of(
    shard: Shard, k: int, key: int, monitor: Monitor, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights that stand for the rows, finely enough for up to k clusters."""
    n_samples = shard.n_samples
    n_kept = seeding_rows(n_samples, shard.n_varying, k)
    n_cells = seeding_cells(n_samples, shard.n_varying, k)

    def summary() -> State:
        thins = n_samples > 1.5 * n_kept
        with closing(thinned(shard, k, n_kept, key)) if thins else nullcontext(shard) as rows:
            points, weights = _summarise(rows, n_cells, key, monitor)
        return {"points": points, "weights": weights}

    if n_samples <= n_cells:
        return _all_rows(shard)
    found = monitor.step(f"{name}/summary", summary)
    return found["points"], found["weights"]


def _all_rows(shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """Few rows are their own summary."""
    points = shard.take(np.arange(shard.n_samples))
    if not shard.weighted:
        return points, np.ones(len(points))
    parts = shard.group.gather_all(shard.map(lambda block: (block.first, block.weights)))
    weights = np.empty(len(points))
    for first, part in (item for items in parts for item in items):
        weights[first : first + len(part)] = part
    return points[weights > 0], weights[weights > 0]


def _summarise(
    shard: Shard, n_cells: int, key: int, monitor: Monitor
) -> tuple[np.ndarray, np.ndarray]:
    """k-means‖ (Bahmani et al., VLDB 2012), with each candidate's rows as their mean and weight."""
    count = n_cells // _ROUNDS
    with Cover(shard, EUCLIDEAN) as cover:
        cover.add(shard.take(random_rows(shard, count, key)))
        while cover.size < n_cells - _ROUNDS and len(candidates := cover.draw(count, key)):
            cover.add(candidates)
            monitor.listener.advance("seeding", cover.size, n_cells)
        means, weights = exact_means(shard, cover.size, cover.owners)
    return (means, weights) if weights.all() else (means[weights > 0], weights[weights > 0])


def thinned(shard: Shard, k: int, n_kept: int, key: int) -> Shard:
    """About `n_kept` weighted rows that stand for all, each left on its rank.

    Far rows are told by their cost at k rough centres.
    """
    pilot = shard.take(random_rows(shard, pilot_rows(k), stream_key(key, "pilot")))
    rough = shard.group.on_root(lambda: best_centers(pilot, np.ones(len(pilot)), k, key, 0))
    with CostCover(shard, EUCLIDEAN) as cover:
        cover.add(rough)
        return subset(shard, thinning(shard, n_kept, stream_key(key, "thin"), cover.costs))
