"""The default start for many clusters, which is often the end too."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext

import numpy as np

from hpcluster.core.monitor import State
from hpcluster.core.randomness import stream_key
from hpcluster.core.threads import in_parts
from hpcluster.exact import NO_WEIGHTS
from hpcluster.kmeans.levels.efforts import EFFORTS
from hpcluster.kmeans.levels.fit import Levels, Progress
from hpcluster.kmeans.levels.partition import CLUSTER
from hpcluster.kmeans.levels.sizes import rows_to_thin_to
from hpcluster.kmeans.memory import ROUGH_CENTERS
from hpcluster.kmeans.owners import Delivery, Order, deliver, n_owned
from hpcluster.kmeans.seeding.clipped import with_strays_apart
from hpcluster.kmeans.seeding.cover import Seeding
from hpcluster.kmeans.seeding.parallel import thinned
from hpcluster.kmeans.seeding.swaps import swapped_centers
from hpcluster.kmeans.update.means import mean_rows
from hpcluster.kmeans.update.rules import exact_means
from hpcluster.metrics import EUCLIDEAN
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import total_weight
from hpcluster.shard.shard import Shard

_SPARE_CENTERS = 64
_ROWS_WORTH_SUMMING = 32  # of one cluster on one rank; fewer are cheaper to send than their sum


def grown_centers(seeding: Seeding) -> State:
    """Collective. The "centers", and under the default stop what `Lloyd` goes on from.

    They are "settled" where exact iterations would gain next to nothing.
    """
    shard, k, options, monitor = seeding.shard, seeding.k, seeding.options, seeding.monitor
    effort, metric = EFFORTS[options.effort], seeding.metric
    if not metric.is_euclidean:
        return {"centers": _for_another_metric(seeding)}
    count = rows_to_thin_to(shard.n_samples, shard.n_varying, k)
    is_the_fit = options.tol is None
    if is_the_fit and not count:
        found, centers, weights = _grow(seeding, k, options.max_iter, monitor.listener.iteration)
    else:
        found, centers, weights = _grow(seeding, k)
    start: State = {"centers": centers if weights.all() else centers[weights > 0]}
    if is_the_fit:
        start["least_gain"] = effort.least_iteration_gain * found.mean_cost * total_weight(shard)
    if is_the_fit and not count:
        start |= {"changed": found.changed, "shifts": found.shifts}
        start["settled"] = found.has_converged and not found.is_coarse and bool(weights.all())
    return start


def _for_another_metric(seeding: Seeding) -> np.ndarray:
    """Grow spare centres, some of which strays will take, and let the metric choose among all."""
    shard, k = seeding.shard, seeding.k
    _, points, weights = _grow(seeding, min(k + k // 4 + _SPARE_CENTERS, shard.survey.n_weighted))
    points, weights = points[weights > 0], weights[weights > 0]
    heaviest = points[np.argsort(-weights, kind="stable")[:k]]
    given = points, weights, heaviest, seeding.metric, seeding.key, shard.heed_signals
    return shard.group.on_root(lambda: swapped_centers(*given))


def _grow(
    seeding: Seeding,
    k: int,
    most_rounds: float = np.inf,
    on_round: Callable[[int, int, float, float], None] = lambda *_: None,
) -> tuple[Progress, np.ndarray, np.ndarray]:
    """How it went, and the clusters' means and weights."""
    shard, key, effort = seeding.shard, seeding.key, EFFORTS[seeding.options.effort]
    count = rows_to_thin_to(shard.n_samples, shard.n_varying, k)
    with (
        closing(thinned(shard, ROUGH_CENTERS, count, key)) if count else nullcontext(shard) as rows
    ):
        given = rows, k, seeding.metric.unit_length, effort, key, seeding.monitor, seeding.name
        found = Levels(*given).run(most_rounds, on_round)  # their sums make room for the means
        centers, weights = _exact_means(rows, k)
        if found.is_coarse and seeding.metric is EUCLIDEAN:
            centers, weights = with_strays_apart(rows, centers, weights, stream_key(key, "strays"))
        return found, centers, weights


def _exact_means(shard: Shard, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Collective. Each cluster's mean and weight, from its rows as they are."""
    group, d = shard.group, shard.n_features
    is_worth_summing = shard.n_samples > _ROWS_WORTH_SUMMING * k * group.size
    if is_worth_summing or (shard.streamed and group.size == 1):
        return exact_means(shard, k, lambda block: block.state(CLUSTER))

    def order(block: Block) -> Order:
        places = np.flatnonzero(block.state(CLUSTER) >= 0)
        weights = block.weights[places] if shard.weighted else np.ones(len(places))
        return Order(places, block.state(CLUSTER)[places], weights.view(np.int64))

    means, totals, like = np.zeros((k, d)), np.zeros(k), np.empty((1, d), shard.dtype)
    deliveries = deliver(
        shard, shard.map(order), lambda block: block.rows, like, not shard.streamed
    )
    if shard.streamed:  # the rows are read once, and so all the own sums are held at once
        _average(shard, np.arange(n_owned(k, group)), deliveries, means, totals)
    else:
        for delivery in deliveries:
            _average(shard, np.unique(delivery.clusters), [delivery], means, totals)
    group.share(np.arange(group.rank, k, group.size), means, totals)
    return means, totals


def _average(
    shard: Shard,
    own: np.ndarray,
    deliveries: Iterable[Delivery],
    means: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill in the means and weights of these `own` clusters, all of whose rows are delivered."""
    row_format, weight_format = shard.survey.row_format(), shard.survey.weight_format()
    d, numbers = shard.n_features, own * shard.group.size + shard.group.rank
    sums, masses = row_format.zeros(len(own), d), weight_format.zeros(len(own), 1)

    def add(part: tuple[int, int]) -> None:  # no two threads add to the same sum
        some = np.where((labels >= part[0]) & (labels < part[1]), labels, -1)
        row_format.add(sums, rows, weights if shard.weighted else NO_WEIGHTS, some)
        weight_format.add(masses, weights[:, None], labels=some)

    def divide(part: tuple[int, int]) -> None:
        some = slice(*part)
        totals[numbers[some]] = found = weight_format.to_floats(masses[some])[:, 0]
        summed = row_format.to_floats(sums[some])
        means[numbers[some]] = mean_rows(summed, np.where(found, found, 1), shard)

    for rows, clusters, bits, _ in deliveries:
        labels, weights = own.searchsorted(clusters).astype(np.int32), bits.view(np.float64)
        in_parts(add, len(own), rows.size / len(own), shard.n_threads)
    in_parts(divide, len(own), d, shard.n_threads)
