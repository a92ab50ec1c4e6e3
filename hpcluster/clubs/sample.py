"""A bounded sample of the rows. It stays on the ranks that hold them; only summaries travel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcluster.kernels import clubs_blocks, hashing
from hpcluster.options import Options
from hpcluster.randomness import stream_key
from hpcluster.shard import Block, Shard
from hpcluster.source import ArraySource

UNIT = 2.0**24  # a weight of 1, in integer sums
N_BINS = 128
_MOST_LEVELS = 1024  # a column with more distinct values is continuous
_UNLIMITED = 1 << 60


class Draw(NamedTuple):
    """Rows picked on one rank."""

    points: np.ndarray  # (m, r) float64
    weights: np.ndarray
    numbers: np.ndarray  # global row numbers

    @classmethod
    def join(cls, parts: list[Draw], width: int) -> Draw:
        nothing = cls(np.empty((0, width)), np.empty(0), np.empty(0, np.int64))
        parts = sorted((part for part in parts if len(part.numbers)), key=lambda p: p.numbers[0])
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def where(self, chosen: np.ndarray) -> Draw:
        return Draw(*(values[chosen] for values in self))


def pick(block: Block, key: int, rate: float, places: np.ndarray) -> np.ndarray:
    """Those of these places in `block` that a sample takes. A zero weight is never taken."""
    places = places[hashing.uniforms_at(key, block.first + places) < rate]
    return places[block.weights[places] > 0] if len(block.weights) else places


def draw_of(block: Block, places: np.ndarray, points: np.ndarray) -> Draw:
    weights = block.weights[places] if len(block.weights) else np.ones(len(places))
    return Draw(points, weights, block.first + places)


@dataclass
class Frame:
    """The box that holds the points, stray ones apart."""

    low: np.ndarray
    high: np.ndarray
    grain: np.ndarray  # the step of a rounded axis, or 0

    @property
    def width(self) -> np.ndarray:
        return np.asarray(self.high - self.low)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.width).sum())

    @property
    def least_variance(self) -> np.ndarray:
        """No piece is narrower than the rounding of its points."""
        finest = np.maximum(1e-9 * self.width, 1e-15 * np.maximum(-self.low, self.high))
        return np.square(finest) + np.square(self.grain) / 12


class Sample:
    """Weighted points, as a shard of their own. Building one is collective.

    The weights are scaled to add up to the effective number of points, (Σw)² / Σw², which is
    what tests of significance need. `mass` undoes the scaling.
    """

    def __init__(self, draw: Draw, parent: Shard) -> None:
        self.draw, self.parent, self.group = draw, parent, parent.group
        self.width = draw.points.shape[1]
        sizes = self.group.gather_all((len(draw.weights), draw.weights.max(initial=0.0)))
        self.n_points = sum(size for size, _ in sizes)
        largest = max(weight for _, weight in sizes) or 1.0
        relative = draw.weights / largest
        powers = np.rint(np.stack([relative, np.square(relative)]) * 2.0**40).astype(np.int64)
        total, squares = self.group.sum(powers.sum(axis=1)) / 2.0**40
        factor = total / squares if squares else 1.0
        self.mass, self.total = largest / factor, total * factor
        self._first = sum(size for size, _ in sizes[: self.group.rank])
        source = ArraySource(draw.points, relative * (factor * UNIT), self._first, self.n_points)
        options = Options(n_threads=parent.n_threads, memory=_UNLIMITED)
        self.shard = Shard(source, self.group, options)

    def places_of(self, block: Block) -> slice:
        """Where a block of `shard` lies in `draw`."""
        return slice(block.span.start - self._first, block.span.stop - self._first)

    def bounds(self, slots_of: Callable[[Block], np.ndarray], n_slots: int) -> np.ndarray:
        """Collective. The (2, n_slots, width) least and greatest values in each slot."""
        parts = self.shard.fold(
            lambda: np.full((n_slots, 2, self.width), -np.inf),
            lambda block, found: clubs_blocks.widen_bounds(block.rows, slots_of(block), found),
        )
        found = self.group.max(np.max(parts, axis=0))
        return np.stack([-found[:, 0], found[:, 1]]) + 0.0  # no -0, whose place could vary

    def histograms(
        self,
        slots_of: Callable[[Block], np.ndarray],
        low: np.ndarray,
        high: np.ndarray,
        n_bins: int = N_BINS,
    ) -> np.ndarray:
        """Collective. The (n_slots, width, n_bins) marginal weights within each slot's box."""
        scales = n_bins / np.maximum(high - low, 1e-300)

        def add(block: Block, found: np.ndarray) -> None:
            slots = slots_of(block)
            clubs_blocks.add_histograms(block.rows, block.weights, slots, low, scales, found)

        return self.shard.sum(lambda: np.zeros((*low.shape, n_bins), np.int64), add) / UNIT

    @functools.cached_property
    def fence(self) -> tuple[np.ndarray, np.ndarray]:
        """Collective. Bounds that leave out the few points that lie far from all the others."""
        low, high = self.shard.survey.low + 0.0, self.shard.survey.high + 0.0

        def slots_within(low: np.ndarray, high: np.ndarray) -> Callable[[Block], np.ndarray]:
            return lambda block: _within(block.rows, low, high).astype(np.int32) - 1

        tail, earlier = max(1.5, self.total / 1000), (low, high)
        while self.total > 20:
            counts = self.histograms(slots_within(low, high), low[None], high[None])[0]
            if counts[0].sum() < 0.99 * self.total - 3:
                return earlier
            first = (counts.cumsum(axis=1) <= tail).sum(axis=1)
            stop = N_BINS - (counts[:, ::-1].cumsum(axis=1) <= tail).sum(axis=1)
            step, margin = (high - low) / N_BINS, 2 * (stop - first)
            inner_low = np.where(first > margin, low + (first - margin) * step, low)
            inner_high = np.where(stop + margin < N_BINS, low + (stop + margin) * step, high)
            earlier = low, high
            if np.array_equal(earlier, (inner_low, inner_high)):
                break
            low, high = self.bounds(slots_within(inner_low, inner_high), 1)[:, 0]
            if not (low <= high).all() or np.array_equal(earlier, (low, high)):
                return earlier
        return low, high

    def grain(self) -> np.ndarray:
        """Collective. Each axis's usual step between its distinct values, if it has few."""

        def levels(values: np.ndarray) -> np.ndarray:
            found = np.unique(values[: 2 * _MOST_LEVELS])
            found = np.unique(values) if len(found) <= _MOST_LEVELS else found
            return found[: _MOST_LEVELS + 1]

        mine = [levels(values) for values in self.draw.points.T]
        counts = self.group.max(np.array([len(found) for found in mine]))
        few = np.flatnonzero(counts <= _MOST_LEVELS)
        by_rank = self.group.gather_all([mine[axis] for axis in few])
        grain = np.zeros(self.width)
        for axis, parts in zip(few, zip(*by_rank, strict=True), strict=True):
            gaps = np.sort(np.diff(np.unique(np.concatenate(parts))))
            if 0 < len(gaps) < _MOST_LEVELS:
                grain[axis] = gaps[len(gaps) // 4]
        return grain

    def frame(self, outer: Frame | None = None) -> Frame:
        """Collective. It also holds `outer`, whose grain it takes. One value counts as rounded."""
        low, high = self.fence
        if outer is not None:
            margin = outer.grain / 2
            low, high = np.minimum(low - margin, outer.low), np.maximum(high + margin, outer.high)
            return Frame(low, high, outer.grain)
        grain = np.minimum(self.grain(), high - low)
        grain = np.where(high > low, grain, np.maximum(1.0, np.abs(low)) * 1e-6)
        return Frame(low - grain / 2, high + grain / 2, grain)

    def smoothed(self, frame: Frame) -> Sample:
        """Collective. The points in the frame, each moved at random within its rounding.

        Otherwise each level of a rounded column would be a cluster.
        """
        inside = _within(self.draw.points, frame.low, frame.high)
        if not frame.grain.any() and not self.group.total(int((~inside).sum())):
            return self
        draw = self.draw.where(inside)
        for axis in np.flatnonzero(frame.grain):
            key = stream_key(self.parent.options.seed, "clubs jitter", int(axis))
            shifts = hashing.uniforms_at(key, draw.numbers)
            draw.points[:, axis] += (shifts - 0.5) * frame.grain[axis]
        return Sample(draw, self.parent)


def _within(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.asarray(((points >= low) & (points <= high)).all(axis=1))
