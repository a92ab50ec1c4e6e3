"""CLUBS‖'s skeleton, which both rule sets share: divide, adjust, merge, refine, and label."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from hpcluster.clubs.components import Components, diagonal_matrices
from hpcluster.clubs.labeling import ClusterTotals, label_and_total
from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.options import ClubsOptions
from hpcluster.clubs.records import flatten, restore
from hpcluster.clubs.rule_sets import RULE_SETS
from hpcluster.clubs.sample import Draw, PointSample, draw_of, sample_size
from hpcluster.clubs.space import Space, find_space
from hpcluster.clubs.state import FitState
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.core.wording import plural
from hpcluster.kernels.clubs.rows import renumber
from hpcluster.model import Model
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import pick
from hpcluster.shard.shard import Shard
from hpcluster.source import densify

T = TypeVar("T")

MOST_COLUMNS = 4096  # rows are made dense, and a sample of them must fit in memory
_MARGIN = 1.25  # times the sample's bounds, within which rows with no structure are no outliers
_SINGLE = "no structure beyond one cluster"
_EVEN = "no structure: the rows are spread evenly, and are given as one cluster"
_ALL_SMALL = "no structure: no cluster has the least size, and the rows are given as one cluster"


def fit_clubs(shard: Shard, options: ClubsOptions, monitor: Monitor | None = None) -> Model:
    """Collective. Find the clusters and the outliers, and leave each row's label in its box.

    Clusters are numbered by falling size. The default rules visit the rows twice, and a third
    time only if a cluster is found among the outliers.
    """
    monitor = monitor or Monitor()
    _check(shard)

    def step(name: str, kind: type[T], compute: Callable[[], T]) -> T:
        with monitor.phase(name):
            return restore(
                kind, monitor.step(f"clubs/{name}", lambda: flatten(compute()), rules.revision)
            )

    with monitor.phase("sampling"):
        rows, rate = _sample(shard, options.seed)
        space = find_space(rows, rate == 1)
        rules = RULE_SETS[options.rules].build(shard, rows, rate, space)
    state = step("dividing", FitState, rules.divide)
    n_leaves = int((state.boxes.axis < 0).sum())
    monitor.listener.note(f"divided the data into {plural(n_leaves, 'block')}")
    for name, phase in (
        ("adjusting", rules.adjust),
        ("merging", rules.merge),
        ("refining", rules.refine),
    ):
        state = step(name, FitState, functools.partial(phase, state))
    state = state.numbered()
    monitor.listener.note(f"merged them into {plural(state.mixture.n_clusters, 'cluster')}")

    def label(state: FitState, outlier_rate: float = 0.0) -> ClusterTotals:
        guesses = space.rows_near(_shapes(state).means)
        return label_and_total(shard, space, state.mixture, guesses, options.seed, outlier_rate)

    totals: ClusterTotals | None = None

    def label_and_rescue() -> FitState:
        nonlocal totals
        outlier_rate = rules.outlier_rate(state)
        found = label(state, outlier_rate)
        rescued = rules.rescue(state, found.outliers, outlier_rate)
        totals = found if rescued is state else None
        return rescued.numbered()

    state = step("labelling", FitState, label_and_rescue)
    with monitor.phase("labelling"):
        totals = totals or label(state)
        if (small := totals.sizes < (options.min_cluster_size or 0)).any():
            state = shard.group.on_root(lambda: _without_clusters(state, small)).numbered()
            totals = label(state)
        if even := not totals.sizes.any():
            state = _as_one_cluster(state)
            totals = label(state)
        model = _model(shard, options, space, state, totals)
    if len(model.sizes) == 1:
        model.notes.append(_ALL_SMALL if small.any() and even else _EVEN if even else _SINGLE)
    return model


def _check(shard: Shard) -> None:
    name = shard.source.about.name
    if not shard.survey.n_weighted:
        raise InputError(f"{name} has no rows to cluster; all are missing or have zero weight")
    if shard.n_features > MOST_COLUMNS:
        raise InputError(
            f"{name} has {shard.n_features:,} columns, and CLUBS|| takes up to {MOST_COLUMNS:,}; "
            "reduce them first, or use kmeans with a range such as -k 2:20"
        )


def _sample(shard: Shard, seed: int) -> tuple[PointSample, float]:
    """Collective. The sample, and the share of the rows that it holds."""
    rate = min(1.0, sample_size(shard.n_features) / shard.survey.n_weighted)
    key = stream_key(seed, "clubs sample")

    def draw(block: Block) -> Draw:
        places = pick(block, key, rate, np.arange(block.n_rows))
        return draw_of(block, places, densify(block.take(places)))

    return PointSample(Draw.join(shard.map(draw), shard.n_features), shard, seed), rate


def _shapes(state: FitState) -> Components:
    clusters = state.mixture.clusters
    return state.components.pooled(clusters, int(clusters.max(initial=-1)) + 1)


def _without_clusters(state: FitState, unwanted: np.ndarray) -> FitState:
    """Each of these clusters joins the one that then claims its centre, or else the noise."""
    clusters = state.mixture.clusters
    leaving = np.append(unwanted, False)[clusters]
    hosts = state.mixture.subset(~leaving).label(_shapes(state).means, False)[0]
    mixture = replace(state.mixture, clusters=np.where(leaving, hosts[clusters], clusters))
    return replace(state, mixture=mixture).dropping(leaving & (mixture.clusters < 0))


def _as_one_cluster(state: FitState) -> FitState:
    """Data that is all noise has no structure: one cluster, with the root box's shape."""
    low, high = state.boxes.low[:1], state.boxes.high[:1]
    means, variances = (low + high) / 2, np.square(high - low) / 12
    components = Components.from_variances(np.zeros(1, int), np.ones(1), means, variances)
    whiteners, zero = diagonal_matrices(variances**-0.5), np.zeros(1, np.int32)
    level = -1.5 * means.size * _MARGIN**2  # a corner is √3 deviations out on each axis
    mixture = Mixture(means, whiteners, np.zeros(1, bool), np.zeros(1), zero, level)
    return replace(state, components=components, mixture=mixture)


def _model(
    shard: Shard, options: ClubsOptions, space: Space, state: FitState, totals: ClusterTotals
) -> Model:
    """Collective. Number the clusters by size, less any that won no row, and gather the result."""
    order = np.argsort(-totals.sizes, kind="stable")[: np.count_nonzero(totals.sizes)]
    numbers = np.full(len(totals.sizes) + 1, -1, np.int32)  # the last entry serves label -1
    numbers[order] = np.arange(len(order))
    shard.map(lambda block: renumber(block.labels, numbers))
    clusters = state.mixture.clusters
    state.mixture.clusters = numbers[clusters]
    state = state.dropping((clusters >= 0) & (numbers[clusters] < 0))

    boxes, shapes, units = state.boxes, _shapes(state), space.units
    fates = state.history.fates(len(boxes), state.components.numbers, state.mixture.clusters)
    arrays = {
        **flatten(space, "space/"),
        **flatten(state.mixture, "mixture/"),
        **flatten(state.history.without_undone_halvings(), "history/"),
        "mixture/numbers": state.components.numbers,
        "blocks/parent": boxes.parent,
        "blocks/axis": boxes.axis,
        "blocks/size": np.rint(boxes.size).astype(np.int64),
        "blocks/low": boxes.low * units,
        "blocks/high": boxes.high * units,
        "blocks/cluster": fates,
        "shapes/means": shapes.means * units,
        "shapes/covariances": shapes.covariances * np.outer(units, units),
    }
    sizes = totals.sizes[order]
    attributes = {
        "rules": options.rules,
        "n_outliers": int(shard.n_samples - sizes.sum()),
        "has_structure": len(sizes) > 1,
    }
    return Model(
        "clubs",
        totals.centers[order],
        sizes,
        totals.inertia,
        n_iter=boxes.depth(),
        converged=True,
        attributes=attributes,
        arrays={f"clubs/{name}": values for name, values in arrays.items()},
    )
