"""The default rules: Gaussian components over even noise, fitted to a sample of the rows."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpcluster.clubs.adaptive import moves
from hpcluster.clubs.adaptive.background import find_background
from hpcluster.clubs.adaptive.divide import divide
from hpcluster.clubs.adaptive.link import link
from hpcluster.clubs.components import Components, fit_shapes
from hpcluster.clubs.domain import Domain, find_domain, smoothed
from hpcluster.clubs.mixture import REACH, Assignment, Mixture, assign
from hpcluster.clubs.sample import UNIT, Draw, PointSample
from hpcluster.clubs.space import Space
from hpcluster.clubs.state import FitState
from hpcluster.clubs.tree import DROPPED, History
from hpcluster.shard.block import Block


class Move(enum.Enum):
    """What rank 0 does with the components after one pass over the sample."""

    UPDATE = enum.auto()
    MERGE_BOLDLY = enum.auto()
    MERGE = enum.auto()
    POOL = enum.auto()
    # A halving measures length against the typical component, the domain, or the component itself.
    HALVE_BY_TYPICAL = enum.auto()
    HALVE_BY_FRAME = enum.auto()
    HALVE_BY_OWN = enum.auto()


_NEED_OVERLAPS = Move.MERGE_BOLDLY, Move.MERGE, Move.POOL
_SETTLE = Move.UPDATE, Move.UPDATE, Move.MERGE, Move.MERGE
_ADJUST = Move.UPDATE, Move.UPDATE
_MERGE = *[Move.MERGE_BOLDLY] * 6, Move.MERGE, Move.POOL, Move.MERGE
_REFINE = (
    *(Move.HALVE_BY_TYPICAL, *_SETTLE),
    *(Move.HALVE_BY_FRAME, *_SETTLE),
    *(Move.HALVE_BY_OWN, *_SETTLE),
    *(Move.POOL, Move.MERGE, Move.UPDATE, Move.MERGE),
)

_FIRST_NOISE = 0.05
_CLEAR = math.log(10)  # a peak this far above the noise shows that the noise is real
_FEW_ROWS = 15  # a loose clump of fewer, in a large sample, is outliers
_LEAST_RESCUED = 8
_WIDEST_RESCUED = 2.5
_OUTLIER_VALUES = 1 << 21
_MOST_OUTLIERS = 1 << 18


class AdaptiveRules:
    """Building them is collective. `rows` is the sample in its own columns, drawn at `rate`.

    In a search among outliers, `rows` is on the space's axes already, and `outer` is the domain.
    """

    def __init__(
        self, rows: PointSample, rate: float, space: Space | None, outer: Domain | None = None
    ) -> None:
        self.rows, self.rate, self.group = rows, rate, rows.group
        points = space.sample_of(rows) if space else rows
        self.points, self.domain = points.draw.points, find_domain(points, outer)
        self.sample = smoothed(points, self.domain)
        self.noisy = True

    def divide(self) -> FitState:
        boxes, seeds = divide(self.sample, self.domain)
        boxes.size /= self.rate
        noise = _FIRST_NOISE * self.sample.total
        mixture = self.group.on_root(lambda: self._mixture(seeds, noise))
        return FitState(boxes, History(), seeds, mixture)

    def adjust(self, state: FitState) -> FitState:
        return functools.reduce(self._step, _ADJUST, state)

    def merge(self, state: FitState) -> FitState:
        return functools.reduce(self._step, _MERGE, state)

    def refine(self, state: FitState) -> FitState:
        """Flat clusters that fill most of the domain pass for noise. So where nothing stands
        clear of the noise, the phases run again without it.
        """
        state = self._refine(state)
        if state.mixture.offsets.max(initial=-np.inf) > state.mixture.noise_level + _CLEAR:
            return state
        self.noisy = False
        again = self._refine(self.merge(self.adjust(self.divide())))
        return again if again.mixture.n_clusters > max(state.mixture.n_clusters, 1) else state

    def outlier_rate(self, state: FitState) -> float:
        mixture = state.mixture
        seen = self.group.total(int(mixture.odd(*mixture.label(self.points)).sum()))
        most = (seen + 3 * math.sqrt(seen) + 5) / self.rate
        return min(1.0, min(_OUTLIER_VALUES / self.sample.width, _MOST_OUTLIERS) / most)

    def rescue(self, state: FitState, outliers: Draw, rate: float) -> FitState:
        """Run the four phases on the odd rows, for clusters that the sample was too thin for."""
        sample, known = PointSample(outliers, self.rows.parent, self.rows.seed), state.mixture
        if sample.total < _LEAST_RESCUED:
            return state
        rules = AdaptiveRules(sample, 1.0, None, self.domain)
        scale = (rules.sample.mass / rate) / (self.sample.mass / self.rate)

        def denser(extra: FitState, factor: float) -> FitState:
            level = math.log(factor / scale)
            return extra.dropping(
                self.group.on_root(lambda: _excess(extra.mixture, known) <= level)
            )

        extra = rules._refine(rules.merge(rules.adjust(denser(rules.divide(), 1.5))))
        extra = denser(extra, 2.0)
        extra = extra.dropping(~self.group.on_root(lambda: _stands_alone(extra, known)))
        extra.mixture = replace(extra.mixture, offsets=extra.mixture.offsets + math.log(scale))
        extra.components.counts *= scale
        extra.components.scatters *= scale
        extra.boxes.size /= rate
        return state.joined_by(extra) if len(extra.components) else state

    def _refine(self, state: FitState) -> FitState:
        state = functools.reduce(self._step, _REFINE, state)
        if not len(state.components):
            return state
        components, mixture = state.components, state.mixture
        mixture.clusters[
            find_background(self.rows, self.points, components, mixture, self.domain)
        ] = -1
        found = self._assign(state, overlap=True)
        mixture.clusters = link(self.sample, mixture, found, state.history)

        def strays() -> np.ndarray:
            sizes = np.bincount(mixture.clusters + 1, components.counts)[mixture.clusters + 1]
            peaks = mixture.offsets - np.log(components.counts)
            loose = peaks < np.average(peaks, weights=components.counts)
            return np.asarray(loose & (sizes < min(_FEW_ROWS, self.sample.total / 100)))

        return state.dropping(self.group.on_root(strays))

    def _assign(self, state: FitState, overlap: bool) -> Assignment:
        found = assign(self.sample.shard, _whole_block, UNIT, state.mixture, REACH, overlap)
        found.components.numbers = state.components.numbers
        return found

    def _step(self, state: FitState, move: Move) -> FitState:
        """Collective. One pass over the sample, and rank 0's move."""
        if not len(state.components):
            return state
        found = self._assign(state, overlap=move in _NEED_OVERLAPS)
        decided = self.group.on_root(lambda: self._move(state, found, move))
        return FitState(state.boxes, *decided)

    def _move(
        self, state: FitState, found: Assignment, move: Move
    ) -> tuple[History, Components, Mixture]:
        history, least = state.history, self.domain.least_variance
        alive = found.components.counts >= min(moves.LEAST_ROWS, self.sample.total / 4)
        history.add(DROPPED, -1, found.components.numbers[~alive])
        components, noise = found.components[alive], found.noise
        if move in _NEED_OVERLAPS:
            kept = np.append(alive, True)
            found = Assignment(components, noise, found.overlaps[np.ix_(kept, kept)])
        if move is Move.POOL:
            components = moves.pool(found, self.domain, history)
        elif move in _NEED_OVERLAPS:
            bold = move is Move.MERGE_BOLDLY
            components, noise = moves.merge_and_drop(found, self.domain, history, bold, self.noisy)
        elif move is not Move.UPDATE:
            variances = {
                Move.HALVE_BY_TYPICAL: components.typical_variance(least),
                Move.HALVE_BY_FRAME: np.square(self.domain.width),
                Move.HALVE_BY_OWN: components.variances + least,
            }
            components = moves.halve(
                components, np.sqrt(variances[move]), history, len(state.boxes)
            )
        return history, components, self._mixture(components, noise)

    def _mixture(self, components: Components, noise: float) -> Mixture:
        least = self.domain.least_variance
        shapes = fit_shapes(components, components.typical_variance(least), least)
        offsets = np.log(components.counts) + shapes.log_peaks
        clusters = np.arange(len(components), dtype=np.int32)
        level = math.log(max(noise * self.noisy, 0.1)) - self.domain.log_volume
        return Mixture(components.means, shapes.whiteners, shapes.full, offsets, clusters, level)


def _whole_block(block: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield block.rows, block.weights


def _excess(new: Mixture, known: Mixture) -> np.ndarray:
    """The log density of each new component over the known mixture's, at its centre.

    On many axes a Gaussian's peak is far above the density at its rows, so the latter is used.
    """
    tower = max(new.means.shape[1] / 2 - 1, 0)
    return np.asarray(new.offsets - tower - known.log_density(new.means))


def _stands_alone(extra: FitState, known: Mixture) -> np.ndarray:
    """Flags the components of new clusters, which outliers separate from every known one.

    The others are fringes of known clusters, which only seem to end where the outliers do.
    """
    new = extra.mixture
    real = extra.components.counts >= _LEAST_RESCUED
    if known.n_clusters:  # what is far wider than every cluster is the outliers' own spread
        widest = known.inverse_deviations()[known.clusters >= 0].min(axis=0)
        real &= np.median(widest / new.inverse_deviations(), axis=1) < _WIDEST_RESCUED
    clusters = np.where(real, new.clusters, -1)
    for component in np.flatnonzero(clusters >= 0):
        towards = known.means[known.clusters >= 0] - new.means[component]
        steps = np.einsum("ab,kb->ka", new.whiteners[component], towards)
        lengths = np.sqrt(np.square(steps).sum(axis=1))
        probes = new.means[component] + towards * (3 / np.maximum(lengths, 3))[:, None]
        if not known.odd(*known.label(probes)).all():
            clusters[clusters == clusters[component]] = -1
    return np.asarray(clusters >= 0)
