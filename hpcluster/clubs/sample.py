"""A bounded sample of the rows. It stays on the ranks that hold them; only summaries travel."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcluster.kernels.base import hashing
from hpcluster.kernels.clubs import boxes as clubs_boxes
from hpcluster.kernels.clubs import rows as clubs_rows
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource

UNIT = 2.0**24  # a weight of 1, in integer sums
N_BINS = 128
SAMPLE_ROWS = 1 << 16
_SAMPLE_VALUES = 1 << 22
_LEAST_ROWS = 2048


def sample_size(width: int) -> int:
    return min(SAMPLE_ROWS, max(_SAMPLE_VALUES // width, _LEAST_ROWS))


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


def draw_of(block: Block, places: np.ndarray, points: np.ndarray) -> Draw:
    weights = block.weights[places] if len(block.weights) else np.ones(len(places))
    return Draw(points, weights, block.first + places)


def identities_of(points: np.ndarray) -> np.ndarray:
    """A hash in (0, 1) of each point's values."""
    factors = np.random.default_rng(0).integers(1 << 62, size=points.shape[1]) | 1
    return np.asarray(hashing.uniforms_at(0, clubs_rows.digests(points, factors)))


class PointSample:
    """Weighted points, as a shard of their own. Building one is collective.

    The weights are scaled to add up to the effective number of points, (Σw)² / Σw² times the
    share that is `distinct`, which is what tests of significance need. `mass` undoes the scaling.
    Points that have been jittered bring the `identities` that they had before.
    """

    def __init__(
        self,
        draw: Draw,
        parent: Shard,
        seed: int,
        distinct: float = 1.0,
        identities: np.ndarray | None = None,
    ) -> None:
        self.draw, self.parent, self.group, self.seed = draw, parent, parent.group, seed
        self.identities, self.width = identities, draw.points.shape[1]
        sizes = self.group.gather_all((len(draw.weights), draw.weights.max(initial=0.0)))
        self.n_points = sum(size for size, _ in sizes)
        largest = max(weight for _, weight in sizes) or 1.0
        relative = draw.weights / largest
        powers = np.rint(np.stack([relative, np.square(relative)]) * 2.0**40).astype(np.int64)
        total, squares = self.group.sum(powers.sum(axis=1)) / 2.0**40
        factor = distinct * total / squares if squares else 1.0
        self.distinct, self.weights, self.heaviest = distinct, relative * factor, factor
        self.mass, self.total = largest / factor, total * factor
        self._first = sum(size for size, _ in sizes[: self.group.rank])
        source = ArraySource(draw.points, relative * (factor * UNIT), self._first, self.n_points)
        self.shard = parent.derived(source, monitor=parent.monitor)

    def places_of(self, block: Block) -> slice:
        """Where a block of `shard` lies in `draw`."""
        return slice(block.span.start - self._first, block.span.stop - self._first)

    def bounds(self, slots_of: Callable[[Block], np.ndarray], n_slots: int) -> np.ndarray:
        """Collective. The (2, n_slots, width) least and greatest values in each slot."""
        parts = self.shard.fold(
            lambda: np.full((n_slots, 2, self.width), -np.inf),
            lambda block, found: clubs_boxes.widen_bounds(block.rows, slots_of(block), found),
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
            clubs_boxes.add_histograms(block.rows, block.weights, slots, low, scales, found)

        return self.shard.sum(lambda: np.zeros((*low.shape, n_bins), np.int64), add) / UNIT


def deepest_dip(values: np.ndarray) -> np.ndarray:
    """How far each row falls below the lower of its highest values on the two sides."""
    before, after = (np.maximum.accumulate(it, axis=-1) for it in (values, values[..., ::-1]))
    return np.asarray((np.minimum(before, after[..., ::-1]) - values).max(axis=-1))
