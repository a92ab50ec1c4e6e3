"""Where Lloyd starts. Everything here is collective, and returns replicated centres."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import closing, nullcontext

import numpy as np

from hpcluster.core.monitor import Journal, Monitor, State
from hpcluster.core.randomness import stream_key
from hpcluster.exact import NO_LABELS, NO_WEIGHTS, Bins
from hpcluster.kernels.base import distance
from hpcluster.kernels.base.draw import thin
from hpcluster.kmeans.draw import draw
from hpcluster.kmeans.nearest import own_costs
from hpcluster.kmeans.search.choice import make_search
from hpcluster.kmeans.seeding import sparse
from hpcluster.kmeans.seeding.maxmin import farthest_rows
from hpcluster.kmeans.seeding.summary import best_centers
from hpcluster.kmeans.update.rules import means_of_labels
from hpcluster.metrics import METRICS, Metric
from hpcluster.options import Options
from hpcluster.preparation.preparer import to_unit_length
from hpcluster.shard.memory.plan import seeding_cells, seeding_rows
from hpcluster.shard.shard import Block, Shard
from hpcluster.shard.subset import subset

_EUCLIDEAN = METRICS["euclidean"]
_ROUNDS = 5


def seed_centers(
    shard: Shard, options: Options, start: int, monitor: Monitor, name: str = "seeding"
) -> np.ndarray:
    """The centres of start number `start`. Some repeat if there are too few distinct rows.

    Checkpoint keys begin with `name`.
    """
    k, metric = options.n_clusters, METRICS[options.metric]
    key = stream_key(options.seed, "seeding", start)
    if not isinstance(options.init, str):
        centers = np.asarray(options.init, np.float64)
    elif options.init == "random":
        centers = _random_rows(shard, k, key)
    elif options.init == "k-means++":
        centers = _greedy_rows(Cover(shard, metric, monitor.journal, name), k, key, monitor)
    elif options.init == "maxmin":
        centers = farthest_rows(
            Cover(shard, metric, monitor.journal, name), k, key, options.theta, monitor.listener
        )
    elif shard.sparse and shard.n_features > sparse.MOST_DENSE_COLUMNS:
        centers = sparse.searched_centers(shard, k, key, metric.unit_centers)
    else:
        centers = _searched_centers(shard, k, key, monitor, name)
    if len(centers) < k:
        centers = centers[np.minimum(np.arange(k), len(centers) - 1)]
    return np.asarray(to_unit_length(centers)) if metric.unit_centers else centers


class Cover:
    """A growing set of chosen rows, and each row's cost at the nearest of them."""

    def __init__(
        self, shard: Shard, metric: Metric, journal: Journal | None = None, name: str = ""
    ) -> None:
        self.shard, self.metric = shard, metric
        self._journal, self._name = journal or Journal(), name
        self._parts: list[np.ndarray] = []
        self.size = 0

    def __enter__(self) -> Cover:
        return self

    def __exit__(self, *failure: object) -> None:
        self.shard.drop_state("costs", "owners")

    @property
    def chosen(self) -> np.ndarray:
        return np.concatenate(self._parts)

    @staticmethod
    def costs(block: Block) -> np.ndarray:
        return block.state("costs", np.float64, np.inf)

    @staticmethod
    def owners(block: Block) -> np.ndarray:
        return block.state("owners", np.int32)

    def begin(self, first_rows: Callable[[], np.ndarray]) -> None:
        """Add the rows that an earlier run had chosen, or else these."""
        parts, size = [], 0
        while saved := self._journal.recall(f"{self._name}/{size}"):
            parts.append(saved["rows"])
            size += len(parts[-1])
        if parts:
            self._measure(np.concatenate(parts))
        else:
            self.add(first_rows())

    def add(self, rows: np.ndarray) -> None:
        self._journal.keep(f"{self._name}/{self.size}", {"rows": rows})
        self._measure(rows)

    def _measure(self, rows: np.ndarray) -> None:
        def visit(block: Block) -> None:
            labels = NO_LABELS
            if len(rows) > 1:
                labels = np.full(block.n_rows, -1, np.int32)
                search.relabel(block, labels)
            new = own_costs(block.rows, labels, rows, self.metric)
            distance.keep_nearer(self.costs(block), self.owners(block), new, labels, self.size)

        with make_search(self.shard, self.metric, rows) as search:
            search.aim(rows)
            self.shard.map(visit)
        self._parts.append(rows)
        self.size += len(rows)

    def draw(self, count: int, key: int) -> np.ndarray:
        """Rows drawn in proportion to their weighted cost."""
        return self.shard.take(draw(self.shard, count, stream_key(key, self.size), self.costs))


class _CostCover(Cover):
    """It forgets the owners, which on a billion rows would be 4 GB more to hold or spill."""

    @staticmethod
    def owners(block: Block) -> np.ndarray:
        return np.empty(block.n_rows, np.int32)


def _random_rows(shard: Shard, count: int, key: int) -> np.ndarray:
    return shard.take(draw(shard, count, key, lambda block: NO_WEIGHTS))


def _greedy_rows(cover: Cover, k: int, key: int, monitor: Monitor) -> np.ndarray:
    """Greedy k-means++: each centre is the best of a few rows drawn by their cost."""
    shard, metric = cover.shard, cover.metric
    # A row is nearer its own centre than any point over twice as far from that centre.
    closeness = {distance.EUCLIDEAN: 0.249, distance.MANHATTAN: 0.499, distance.MSD: 0.062}

    def add_gains(block: Block, bins: np.ndarray) -> None:
        owners, costs = cover.owners(block), cover.costs(block)
        if shard.sparse:
            return sparse.add_gains(bins, block, costs, trials)
        distance.add_gains(
            bins, block.rows, block.weights, owners, costs, trials, reach, metric.code
        )

    with cover:
        cover.begin(lambda: _random_rows(shard, 1, key))
        while cover.size < k and len(trials := cover.draw(2 + int(math.log(k)), key)):
            if not shard.sparse:
                reach = distance.all_costs(cover.chosen, trials, metric.code)
                reach *= closeness[metric.code]
            gains = Bins.to_floats(shard.sum(lambda: Bins.zeros(len(trials)), add_gains))
            cover.add(trials[[np.argmax(gains)]])
            monitor.listener.advance("seeding", cover.size, k)
        return cover.chosen


def _searched_centers(shard: Shard, k: int, key: int, monitor: Monitor, name: str) -> np.ndarray:
    """Summarise the rows with k-means‖, and search the summary hard on rank 0."""
    points, weights = summary_of(shard, k, key, monitor, name)
    return shard.group.on_root(lambda: best_centers(points, weights, k, key, shard.n_samples))


def summary_of(
    shard: Shard, k: int, key: int, monitor: Monitor, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights that stand for the rows, finely enough for up to k clusters."""
    n_samples = shard.n_samples
    n_kept = seeding_rows(n_samples, shard.n_features, k)
    n_cells = seeding_cells(n_samples, shard.n_features, k)

    def summary() -> State:
        thins = n_samples > 1.5 * n_kept
        with closing(_thinned(shard, k, n_kept, key)) if thins else nullcontext(shard) as rows:
            points, weights = _summarise(rows, n_cells, key, monitor)
        return {"points": points, "weights": weights}

    if n_samples <= n_cells:
        return _all_rows(shard)
    points, weights = monitor.step(f"{name}/summary", summary).values()
    return points, weights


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
    with Cover(shard, _EUCLIDEAN) as cover:
        cover.add(_random_rows(shard, count, key))
        while cover.size < n_cells - _ROUNDS and len(candidates := cover.draw(count, key)):
            cover.add(candidates)
            monitor.listener.advance("seeding", cover.size, n_cells)
        means = means_of_labels(shard, cover.size, _EUCLIDEAN, cover.owners)
        used = means.weights > 0
        return means.centers(cover.chosen)[used], means.weights[used]


def _thinned(shard: Shard, k: int, n_kept: int, key: int) -> Shard:
    """About `n_kept` weighted rows that stand for all, each left on its rank.

    Half are drawn by weight. Half are drawn by their cost at some rough centres, so that a small
    cluster far from the others is not missed.
    """
    pilot = _random_rows(shard, 8 * k + 256, stream_key(key, "pilot"))
    rough = shard.group.on_root(lambda: best_centers(pilot, np.ones(len(pilot)), k, key, 0))

    def add_totals(block: Block, bins: np.ndarray) -> None:
        Bins.add(bins[:1], cover.costs(block), block.weights)
        Bins.add(bins[1:], block.weights)

    def keep(block: Block) -> tuple[np.ndarray, np.ndarray]:
        return thin(key, block.first, cover.costs(block), block.weights, *chances)

    with _CostCover(shard, _EUCLIDEAN) as cover:
        cover.add(rough)
        cost, weight = Bins.to_floats(shard.sum(lambda: Bins.zeros(2), add_totals))
        chances = n_kept / 2 / cost if cost else 0.0, n_kept / 2 / (weight or shard.n_samples)
        key = stream_key(key, "thin")
        return subset(shard, keep)
