"""What the sample says of the axes: where the points lie, and whether they were rounded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpcluster.clubs.sample import N_BINS, PointSample, identities_of
from hpcluster.core.randomness import stream_key
from hpcluster.kernels.base import hashing
from hpcluster.shard.block import Block

_MOST_LEVELS = 4096  # an axis with more distinct values is continuous
_HASHED = 4096  # points whose hashes show how many are repeats
_FLAG_GRAIN = 1 / 16  # rows of a few flags are exact, and so are hardly blurred
_SPIKE_POINTS = 2048  # that are searched for common values
_SPIKE_SHARE, _SPIKE_EXCESS = 0.02, 10  # of the points, and times the usual value's count
_LEAST_SPREAD = 20  # other values that an axis needs, to be continuous
# Of the values among which a spike would be spread, the nearest tenth must lie within this share of
# the width. Otherwise there is a gap beside it.
_NO_GAP = 0.3
_FEW_POINTS = 32  # as few distinct points are clusters, and no sample of anything


@dataclass
class Domain:
    """The box that holds the points, stray ones apart."""

    low: np.ndarray
    high: np.ndarray
    grain: np.ndarray  # the step of a rounded axis, or 0
    even: np.ndarray  # flags the axes whose values are evenly spaced

    @property
    def width(self) -> np.ndarray:
        return np.asarray(self.high - self.low)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.width).sum())

    def holds(self, points: np.ndarray) -> np.ndarray:
        return _within(points, self.low, self.high)

    @property
    def least_variance(self) -> np.ndarray:
        """No component is narrower than the rounding of its points."""
        finest = np.maximum(1e-9 * self.width, 1e-15 * np.maximum(-self.low, self.high))
        return np.square(finest) + np.square(self.grain) / 12


def find_domain(sample: PointSample, outer: Domain | None = None) -> Domain:
    """Collective. It also holds `outer`, whose grain it takes. One value counts as rounded."""
    low, high = fence(sample)
    if outer is not None:
        margin = outer.grain / 2
        low, high = np.minimum(low - margin, outer.low), np.maximum(high + margin, outer.high)
        return Domain(low, high, outer.grain, outer.even)
    grain, even = _grain(sample, low, high)
    grain = np.where(high > low, np.minimum(grain, high - low), np.maximum(1.0, np.abs(low)) * 1e-6)
    return Domain(low - grain / 2, high + grain / 2, grain, even)


def fence(sample: PointSample) -> tuple[np.ndarray, np.ndarray]:
    """Collective. Bounds that leave out the few points that lie far from all the others."""
    low, high = sample.shard.survey.low + 0.0, sample.shard.survey.high + 0.0

    def slots_within(low: np.ndarray, high: np.ndarray) -> Callable[[Block], np.ndarray]:
        return lambda block: _within(block.rows, low, high).astype(np.int32) - 1

    tail, earlier = max(1.5, sample.total / 1000), (low, high)
    while sample.total > 20:
        counts = sample.histograms(slots_within(low, high), low[None], high[None])[0]
        if counts[0].sum() < 0.99 * sample.total - 3:
            return earlier
        first = (counts.cumsum(axis=1) <= tail).sum(axis=1)
        stop = N_BINS - (counts[:, ::-1].cumsum(axis=1) <= tail).sum(axis=1)
        step, margin = (high - low) / N_BINS, 2 * (stop - first)
        inner_low = np.where(first > margin, low + (first - margin) * step, low)
        inner_high = np.where(stop + margin < N_BINS, low + (stop + margin) * step, high)
        earlier = low, high
        if np.array_equal(earlier, (inner_low, inner_high)):
            break
        low, high = sample.bounds(slots_within(inner_low, inner_high), 1)[:, 0]
        if not (low <= high).all() or np.array_equal(earlier, (low, high)):
            return earlier
    return low, high


def smoothed(sample: PointSample, domain: Domain) -> PointSample:
    """Collective. The points in the domain, as if they had been neither rounded nor repeated.

    Otherwise each level of a rounded column, and each repeated row, would be a cluster.
    """
    inside = domain.holds(sample.draw.points)
    distinct = (
        1.0 if domain.even.all() else _distinct_share(sample)
    )  # on a lattice, repeats are chance
    spikes = _spikes(sample)
    changed = domain.grain.any() or distinct < 1 or spikes
    if not changed and not sample.group.total(int((~inside).sum())):
        return sample
    draw = sample.draw.where(inside)
    steps = np.tile(domain.grain, (len(draw.points), 1))
    for axis, value, width in spikes:
        steps[draw.points[:, axis] == value, axis] += width
    identities = None if domain.even.all() else identities_of(draw.points)
    jitter(draw.points, draw.numbers, steps, sample.seed)
    return PointSample(draw, sample.parent, sample.seed, distinct, identities)


def jitter(points: np.ndarray, numbers: np.ndarray, steps: np.ndarray, seed: int) -> None:
    """Move the points with these row numbers evenly within their steps, (r,) or (n, r)."""
    for axis in np.flatnonzero(np.atleast_2d(steps).any(axis=0)):
        key = stream_key(seed, "clubs jitter", int(axis))
        points[:, axis] += (hashing.uniforms_at(key, numbers) - 0.5) * steps[..., axis]


def _spikes(sample: PointSample) -> list[tuple[int, float, float]]:
    """Collective. Common values amid continuous ones, such as many zeros: axis, value and width.

    Spread over that width, a spike is about as dense as the values beside it.
    """
    key, rate = stream_key(sample.seed, "clubs spikes"), _SPIKE_POINTS / sample.n_points
    mine = sample.draw.points[hashing.uniforms_at(key, sample.draw.numbers) < rate]
    spikes = []
    for axis, column in enumerate(np.concatenate(sample.group.gather_all(mine)).T):
        values, counts = np.unique(column + 0.0, return_counts=True)
        if len(values) <= _LEAST_SPREAD:
            continue
        common = counts >= max(_SPIKE_SHARE * len(column), _SPIKE_EXCESS * np.median(counts))
        for value, count in zip(values[common], counts[common], strict=True):
            distances = np.sort(np.repeat(np.abs(values - value)[~common], counts[~common]))
            reach = min(len(distances) // 2, count)
            if distances[reach // 10] < _NO_GAP * distances[reach]:
                spikes.append((axis, value, 2 * distances[reach]))
    return spikes


def _grain(sample: PointSample, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Collective. The usual step on each axis of few values, and whether its steps are even."""

    def levels(values: np.ndarray) -> np.ndarray:
        found = np.unique(values[: 2 * _MOST_LEVELS])
        found = np.unique(values) if len(found) <= _MOST_LEVELS else found
        return found[: _MOST_LEVELS + 1]

    def merged(left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
        return [np.union1d(*both)[: _MOST_LEVELS + 1] for both in zip(left, right, strict=True)]

    mine = [levels(values) for values in sample.draw.points.T]
    few = np.flatnonzero(sample.group.max(np.array(list(map(len, mine)))) <= _MOST_LEVELS)
    by_axis = sample.group.combine([mine[axis] for axis in few], merged)
    grain, even, flags = np.zeros(sample.width), np.zeros(sample.width, bool), 0
    for axis, found in zip(few, by_axis, strict=True):
        gaps, within = np.sort(np.diff(found)), (found >= low[axis]) & (found <= high[axis])
        even[axis], flags = not len(gaps), flags + (within.sum() == 2)
        if 0 < len(gaps) < _MOST_LEVELS:
            grain[axis] = gaps[len(gaps) // 4]
            even[axis] = gaps[len(gaps) // 2] < 1.1 * gaps[len(gaps) // 8]
    if flags == sample.width and 2**flags <= _FEW_POINTS:
        grain = np.minimum(grain, high - low) * _FLAG_GRAIN
    return grain, even


def _distinct_share(sample: PointSample) -> float:
    """Collective. About what share of the points are distinct; 1 unless many are repeats."""
    hashes, rate = identities_of(sample.draw.points), min(1.0, _HASHED / sample.n_points)
    seen = sample.group.combine(np.unique(hashes[hashes < rate]), np.union1d)
    share = len(seen) / rate / sample.n_points
    return share if share < 0.8 and len(seen) / rate > _FEW_POINTS else 1.0


def _within(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.asarray(((points >= low) & (points <= high)).all(axis=1))
