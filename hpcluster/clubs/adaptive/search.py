"""Gaussian components over even noise, fitted to one sample in a fixed schedule of moves."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterator

import numpy as np

from hpcluster.clubs.adaptive import moves
from hpcluster.clubs.adaptive.background import find_background
from hpcluster.clubs.adaptive.cover import MOST_HALVINGS, cover
from hpcluster.clubs.adaptive.divide import divide
from hpcluster.clubs.adaptive.graph import NeighbourGraph, build_graph, distance_units
from hpcluster.clubs.adaptive.link import link
from hpcluster.clubs.adaptive.shapes import Cells, follow_shapes
from hpcluster.clubs.components import Components, fit_shapes
from hpcluster.clubs.domain import Domain, find_domain, smoothed
from hpcluster.clubs.mixture import REACH, Assignment, Mixture, assign
from hpcluster.clubs.sample import UNIT, PointSample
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
    HALVE_BY_DOMAIN = enum.auto()
    HALVE_BY_OWN = enum.auto()


_NEED_OVERLAPS = Move.MERGE_BOLDLY, Move.MERGE, Move.POOL
_SETTLE = Move.UPDATE, Move.UPDATE, Move.MERGE, Move.MERGE
_ADJUST = Move.UPDATE, Move.UPDATE
_MERGE = *[Move.MERGE_BOLDLY] * 6, Move.MERGE, Move.POOL, Move.MERGE
_REFINE = (
    *(Move.HALVE_BY_TYPICAL, *_SETTLE),
    *(Move.HALVE_BY_DOMAIN, *_SETTLE),
    *(Move.HALVE_BY_OWN, *_SETTLE),
    *(Move.POOL, Move.MERGE, Move.UPDATE, Move.MERGE),
)

_GRAPH_POINTS, _GRAPH_VALUES = 1 << 14, 1 << 16  # neighbours cost more to find on more axes
_FIRST_NOISE = 0.05  # the noise's share of the rows, before the first pass
# A loose clump of fewer rows is outliers, as is one heavy row, if it is less of the sample.
_FEW_ROWS, _STRAY_SHARE = 15, 0.01
_LEAST_NOISE = 0.1  # rows' worth, so that a far stray is an outlier even in clean data


class Search:
    """The four phases on a sample of points that was drawn at `rate`. Building one is collective.

    `rows` are the same points in their own columns, which matters if they are `projected`. A search
    among outliers has the first search's domain as `outer`.
    """

    def __init__(
        self,
        points: PointSample,
        rate: float,
        projected: bool,
        rows: PointSample | None = None,
        outer: Domain | None = None,
    ) -> None:
        self.rows, self.rate, self.group = rows or points, rate, points.group
        self.points, self.domain = points.draw.points, find_domain(points, outer)
        self.sample = smoothed(points, self.domain)
        self.projected, self.noisy = projected, True
        self._graph: NeighbourGraph | None = None

    @property
    def row_weight(self) -> float:
        """The input's weight for which a count of 1 stands."""
        return self.sample.mass / self.rate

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

    def graph_for(self, state: FitState | None) -> NeighbourGraph | None:
        """Collective. In units that suit the state's components, if there are any."""
        variances = np.square(self.domain.width)
        if state is not None and len(state.components):
            variances = state.components.typical_variance(self.domain.least_variance)
        units = distance_units(np.sqrt(variances), self.domain.width)
        if self._graph is None or not np.array_equal(units, self._graph.units):
            size = min(_GRAPH_POINTS, _GRAPH_VALUES // self.sample.width)
            self._graph = None  # so that two are never held
            self._graph = build_graph(self.sample, size, units)
        return self._graph

    def with_shapes(self, state: FitState, graph: NeighbourGraph) -> FitState:
        """Collective. With clusters that follow the graph's gaps and shapes."""
        return self.group.on_root(
            lambda: self.covering(
                state, graph, follow_shapes(graph, state.mixture, self.projected), MOST_HALVINGS
            )
        )

    def covering(
        self, state: FitState, graph: NeighbourGraph, cells: Cells, n_halvings: int
    ) -> FitState:
        if not len(cells.clusters):
            return state
        noise = float(graph.weights[cells.of_points < 0].sum())
        return cover(state, graph, cells, lambda it: self._mixture(it, noise), n_halvings)

    def refine(self, state: FitState) -> FitState:
        """Repair missed cuts, and link the components that have no dip between them."""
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
            least = np.maximum(_FEW_ROWS * loose, 2 * self.sample.heaviest)
            return np.asarray(sizes < np.minimum(least, _STRAY_SHARE * self.sample.total))

        return state.dropping(self.group.on_root(strays)).numbered()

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
                Move.HALVE_BY_DOMAIN: np.square(self.domain.width),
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
        level = math.log(max(noise * self.noisy, _LEAST_NOISE)) - self.domain.log_volume
        return Mixture(components.means, shapes.whiteners, shapes.full, offsets, clusters, level)


def _whole_block(block: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield block.rows, block.weights
