"""CLUBS‖'s skeleton, which both rule sets share: divide, adjust, merge, refine, and label."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from hpcluster.clubs.adaptive import AdaptiveRules
from hpcluster.clubs.divide import MOST_PIECES
from hpcluster.clubs.labeling import Tally, label_and_tally
from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.options import ClubsOptions
from hpcluster.clubs.pieces import Pieces, diagonal_matrices
from hpcluster.clubs.progress import Progress, Rules
from hpcluster.clubs.records import flatten, restore
from hpcluster.clubs.sample import Draw, Sample, draw_of
from hpcluster.clubs.space import Space, find_space
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.core.wording import plural
from hpcluster.model import Model
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import pick
from hpcluster.shard.shard import Shard
from hpcluster.source import densify

T = TypeVar("T")

MOST_COLUMNS = 4096  # their covariance matrix is reduced and decomposed
_SAMPLE_ROWS = 1 << 16
_SAMPLE_VALUES = 1 << 22


def fit_clubs(shard: Shard, options: ClubsOptions, monitor: Monitor | None = None) -> Model:
    """Collective. Find the clusters and the outliers, and leave each row's label in its block.

    Clusters are numbered by falling size. The default rules visit the rows twice, and a third
    time only if a cluster is found among the outliers.
    """
    monitor = monitor or Monitor()
    _check(shard)

    def step(name: str, kind: type[T], compute: Callable[[], T]) -> T:
        with monitor.phase(name):
            return restore(kind, monitor.step(f"clubs/{name}", lambda: flatten(compute())))

    with monitor.phase("sampling"):
        rows, rate = _sample(shard, options.seed)
        space = find_space(rows, rate == 1)
        rules = _rules(options.rules, shard, rows, rate, space)
    progress = step("dividing", Progress, rules.divide)
    n_leaves = int((progress.blocks.axis < 0).sum())
    monitor.listener.note(f"divided the data into {plural(n_leaves, 'block')}")
    for name, phase in (
        ("adjusting", rules.adjust),
        ("merging", rules.merge),
        ("refining", rules.refine),
    ):
        progress = step(name, Progress, functools.partial(phase, progress))
    progress = _numbered(progress)
    monitor.listener.note(f"merged them into {plural(progress.mixture.n_clusters, 'cluster')}")

    def label(progress: Progress, outlier_rate: float = 0.0) -> Tally:
        guesses = space.rows_near(_shapes(progress).means)
        return label_and_tally(shard, space, progress.mixture, guesses, options.seed, outlier_rate)

    tally: Tally | None = None

    def label_and_rescue() -> Progress:
        nonlocal tally
        outlier_rate = rules.outlier_rate(progress)
        found = label(progress, outlier_rate)
        rescued = rules.rescue(progress, found.outliers, outlier_rate)
        tally = found if rescued is progress else None
        return _numbered(rescued)

    progress = step("labelling", Progress, label_and_rescue)
    with monitor.phase("labelling"):
        if not progress.mixture.n_clusters or (tally and not tally.sizes.any()):
            progress, tally = _as_one_cluster(progress), None
        return _model(shard, options, space, progress, tally or label(progress))


def _check(shard: Shard) -> None:
    name = shard.source.about.name
    if not shard.survey.n_weighted:
        raise InputError(f"{name} has no rows to cluster; all are missing or have zero weight")
    if shard.n_features > MOST_COLUMNS:
        raise InputError(
            f"{name} has {shard.n_features:,} columns, and CLUBS|| takes up to {MOST_COLUMNS:,}; "
            "reduce them first, or use kmeans with a range such as -k 2:20"
        )


def _sample(shard: Shard, seed: int) -> tuple[Sample, float]:
    """Collective. The sample, and the share of the rows that it holds."""
    size = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // shard.n_features, 2048))
    rate, key = min(1.0, size / shard.survey.n_weighted), stream_key(seed, "clubs sample")

    def draw(block: Block) -> Draw:
        places = pick(block, key, rate, np.arange(block.n_rows))
        return draw_of(block, places, densify(block.take(places)))

    return Sample(Draw.join(shard.map(draw), shard.n_features), shard, seed), rate


def _rules(name: str, shard: Shard, rows: Sample, rate: float, space: Space) -> Rules:
    if name == "paper":
        from hpcluster.clubs.paper import PaperRules

        return PaperRules(shard, rows, space)
    return AdaptiveRules(rows, rate, space)


def _numbered(progress: Progress) -> Progress:
    """With its clusters numbered from 0, without gaps."""
    clusters = progress.mixture.clusters
    numbers = np.unique(np.append(clusters, -1), return_inverse=True)[1][:-1] - 1
    return replace(progress, mixture=replace(progress.mixture, clusters=numbers.astype(np.int32)))


def _shapes(progress: Progress) -> Pieces:
    clusters = progress.mixture.clusters
    return progress.pieces.pooled(clusters, int(clusters.max(initial=-1)) + 1)


def _as_one_cluster(progress: Progress) -> Progress:
    """Data that is all noise has no structure: one cluster, with the root block's shape."""
    low, high = progress.blocks.low[:1], progress.blocks.high[:1]
    means, variances = (low + high) / 2, np.square(high - low) / 12
    pieces = Pieces.from_variances(np.zeros(1, int), np.ones(1), means, variances)
    whiteners, zero = diagonal_matrices(variances**-0.5), np.zeros(1, np.int32)
    level = -1.5 * means.size  # at the block's corners
    mixture = Mixture(means, whiteners, np.zeros(1, bool), np.zeros(1), zero, level, noise_label=0)
    return replace(progress, pieces=pieces, mixture=mixture)


def _model(
    shard: Shard, options: ClubsOptions, space: Space, progress: Progress, tally: Tally
) -> Model:
    """Collective. Number the clusters by size, less any that won no row, and gather the result."""
    order = np.argsort(-tally.sizes, kind="stable")[: np.count_nonzero(tally.sizes)]
    numbers = np.full(len(tally.sizes) + 1, -1, np.int32)  # the last entry serves label -1
    numbers[order] = np.arange(len(order))
    shard.map(lambda block: np.take(numbers, block.labels, out=block.labels, mode="wrap").size)
    clusters = progress.mixture.clusters
    progress.mixture.clusters = numbers[clusters]
    progress = progress.dropping((clusters >= 0) & (numbers[clusters] < 0))

    blocks, shapes, units = progress.blocks, _shapes(progress), space.units
    fates = progress.history.fates(len(blocks), progress.pieces.numbers, progress.mixture.clusters)
    arrays = {
        **flatten(space, "space/"),
        **flatten(progress.mixture, "mixture/"),
        **flatten(progress.history.without_undone_halvings(), "history/"),
        "mixture/numbers": progress.pieces.numbers,
        "blocks/parent": blocks.parent,
        "blocks/axis": blocks.axis,
        "blocks/size": np.rint(blocks.size).astype(np.int64),
        "blocks/low": blocks.low * units,
        "blocks/high": blocks.high * units,
        "blocks/cluster": fates,
        "shapes/means": shapes.means * units,
        "shapes/covariances": shapes.covariances * np.outer(units, units),
    }
    sizes, notes = tally.sizes[order], []
    if len(sizes) == 1:
        even = progress.mixture.noise_label == 0
        notes.append(
            "no structure: the rows are spread evenly, and all are given as one cluster"
            if even
            else "no structure beyond one cluster"
        )
    if len(sizes) > MOST_PIECES / 2:
        notes.append(
            f"CLUBS|| holds at most {MOST_PIECES:,} pieces at once, so with this many clusters "
            "some may have been joined; compare with kmeans at a larger k"
        )
    attributes = {
        "rules": options.rules,
        "n_outliers": int(shard.n_samples - sizes.sum()),
        "has_structure": len(sizes) > 1,
    }
    return Model(
        "clubs",
        tally.centers[order],
        sizes,
        tally.inertia,
        n_iter=blocks.depth(),
        converged=True,
        attributes=attributes,
        arrays={f"clubs/{name}": values for name, values in arrays.items()},
        notes=notes,
    )
