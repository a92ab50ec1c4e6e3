"""The published rules, with an ellipsoid whose radius grows with the number of axes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hpcluster.clubs.components import Components, diagonal_matrices
from hpcluster.clubs.domain import find_domain
from hpcluster.clubs.labeling import points_in
from hpcluster.clubs.mixture import Mixture, assign, chi_squared_quantile
from hpcluster.clubs.paper.divide import BOX, N_CELLS, WeightedRows, calinski_harabasz, divide
from hpcluster.clubs.sample import Draw, PointSample
from hpcluster.clubs.space import Space
from hpcluster.clubs.state import FitState
from hpcluster.clubs.tree import MERGED, History
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

_COVERED = 0.999  # of a Gaussian, by its ellipsoid
_CORE = 0.2  # of each of a box's widths
_COARSE_CELLS = 2  # a rounding step of more cells leaves valleys in the marginals
_LEAST_CORE_ROWS = 10
_LEAST_CORE_EXCESS = 2  # the density of a cluster's core, over that of its whole box
_INDEX_WHILE_MERGING = 0.9  # merging goes on while the index keeps this share of its best


class PaperRules:
    """Building them is collective. The sample gives only the grid; each phase reads all rows."""

    def __init__(self, shard: Shard, sample: PointSample, space: Space) -> None:
        self.shard, self.group = shard, shard.group
        self.domain = domain = find_domain(space.sample_of(sample))
        coarse = (
            domain.even
            & (domain.grain * N_CELLS > _COARSE_CELLS * domain.width)
            & (domain.grain < domain.width)
        )
        mean_weight = sample.mass * sample.total / sample.n_points
        self.rows = WeightedRows(shard, space, mean_weight, domain.grain * coarse, sample.seed)
        # Version 0.1.0 had no jitter, and gave principal axes other signs.
        self.revision = 2 if coarse.any() or space.projected else 1

    def divide(self) -> FitState:
        boxes, leaves = divide(self.rows, self.domain)
        return FitState(boxes, History(), leaves, self._ellipsoids(leaves))

    def adjust(self, state: FitState) -> FitState:
        """Drop the boxes of noise, and give each row to the nearest ellipsoid that holds it."""
        leaves, boxes = state.components, state.boxes
        widths = (boxes.high - boxes.low)[leaves.numbers]
        cores = self._core_counts(state, widths * _CORE / 2)
        self.shard.drop_state(BOX)
        noise = self.group.on_root(lambda: _noise_boxes(leaves.counts, widths, cores))
        state = state.dropping(noise)

        def points(block: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for places, rows, found in points_in(block, self.rows.space):
                self.rows.unround(found, block, np.arange(places.start, places.stop))
                yield found, self.rows.weights(block, places, len(rows))

        components = assign(
            self.shard, points, self.rows.unit, state.mixture, 0.0, False
        ).components
        components.numbers = state.components.numbers
        state.components = components
        return state.dropping(components.counts <= 0)

    def merge(self, state: FitState) -> FitState:
        history, components = self.group.on_root(lambda: _merge(state.components, state.history))
        return FitState(state.boxes, history, components, self._ellipsoids(components))

    def refine(self, state: FitState) -> FitState:
        """The pass that labels the rows is the published refinement."""
        return state

    def outlier_rate(self, state: FitState) -> float:
        return 0.0

    def rescue(self, state: FitState, outliers: Draw, rate: float) -> FitState:
        return state

    def _core_counts(self, state: FitState, reaches: np.ndarray) -> np.ndarray:
        """Collective. Each leaf's rows that lie within `reaches` of its centroid on every axis."""
        leaves = state.components

        def add(block: Block, counts: np.ndarray) -> None:
            for points, weights, slots in self.rows.within(block, state.boxes, leaves.numbers):
                inside = (np.abs(points - leaves.means[slots]) <= reaches[slots]).all(axis=1)
                counts += np.bincount(slots, weights * inside, len(leaves)).astype(np.int64)

        return self.shard.sum(lambda: np.zeros(len(leaves), np.int64), add) / self.rows.unit

    def _ellipsoids(self, components: Components) -> Mixture:
        """With equal offsets, the densest component is the nearest in its own deviations."""
        k, r = components.means.shape
        whiteners = diagonal_matrices(
            1 / np.sqrt(components.variances + self.domain.least_variance)
        )
        clusters, level = np.arange(k, dtype=np.int32), -chi_squared_quantile(_COVERED, r) / 2
        return Mixture(components.means, whiteners, np.zeros(k, bool), np.zeros(k), clusters, level)


def _noise_boxes(counts: np.ndarray, widths: np.ndarray, cores: np.ndarray) -> np.ndarray:
    """The boxes below the first jump in density (all, if there is none) whose centre is thin."""
    densities = np.log(counts) - np.log(widths).sum(axis=1)
    ranked, suspect = np.sort(densities), np.ones(len(counts), bool)
    if len(counts) > 1:
        ratios = np.exp(np.diff(ranked) - np.diff(ranked).max())
        jumps = np.flatnonzero(ratios > ratios.mean() + ratios.std())
        suspect = densities <= ranked[jumps[0]] if len(jumps) else suspect
    return np.asarray(
        suspect
        & (
            (cores < _LEAST_CORE_ROWS)
            | (cores < _LEAST_CORE_EXCESS * counts * _CORE ** widths.shape[1])
        )
    )


def _merge(components: Components, history: History) -> tuple[History, Components]:
    """Merge the cheapest pair while the index stays within 90% of its best; keep the best level."""
    if len(components) <= 2:
        return history, components
    n = float(components.counts.sum())
    total = _squares(components.pooled(np.zeros(len(components), int), 1))
    best = index = calinski_harabasz(total, _squares(components), len(components), n)
    best_level, merges = components, []
    while (
        len(components) > 2
        and index > _INDEX_WHILE_MERGING * best
        and (pair := _cheapest_pair(components)) is not None
    ):
        merges.append(components.numbers[pair])
        components = components[np.delete(np.arange(len(components)), pair)] + components.merged(
            *pair[:, None]
        )
        index = calinski_harabasz(total, _squares(components), len(components), n)
        if index > best:
            kept, other = np.transpose(merges)
            history.add(MERGED, kept, other, index - best)
            best, best_level, merges = index, components, []
    return history, best_level


def _squares(components: Components) -> float:
    return float((components.variances.sum(axis=1) * components.counts).sum())


def _cheapest_pair(components: Components) -> np.ndarray | None:
    """The pair that adds the least sum of squares, among those whose union stays compact."""
    first, second = np.triu_indices(len(components), 1)
    a, b, variances = (
        components.counts[first, None],
        components.counts[second, None],
        components.variances,
    )
    added = a * b / (a + b) * np.square(components.means[first] - components.means[second])
    merged = (a * variances[first] + b * variances[second] + added) / (a + b)
    allowed = (merged <= 4 * np.square(np.sqrt(variances[first]) + np.sqrt(variances[second]))).all(
        axis=1
    )
    pair = np.where(allowed, added.sum(axis=1), np.inf).argmin()
    return np.array([first[pair], second[pair]]) if allowed.any() else None
