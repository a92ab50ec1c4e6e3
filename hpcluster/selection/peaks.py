"""Whether the rows have more than one peak of density, as seen from a clustering's centres.

k-means cuts the tail off a skewed or heavy-tailed cloud with a good silhouette. But the density
only rises on the way from that tail to the cloud's core, whereas between two clusters it dips.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.metrics import METRICS
from hpcluster.preparation.scaling import to_unit_length
from hpcluster.shard.pilot import MOST_VALUES, Pilot, about, affordable_rows
from hpcluster.shard.shard import Shard
from hpcluster.source import Csr, Rows, densify

PILOT_ROWS = 20_000
_NEIGHBOURS = 8  # the centres towards which the density is followed, beside the largest cluster's
TUBE_SHARE = 0.9  # of a cluster's rows lie in the tube around the line to another centre
_BINS = 16  # from one centre to the next
_BINS_BEHIND, _BINS_BEYOND = 6, 2
_PEAK_BINS = 4  # a peak is the fullest window of this width within `_BINS_BEHIND` of its centre
_DIP_BINS = (4, 10)  # a narrow dip shows among many rows, and a wide one among few
_DEPTH = 0.8  # the density in a dip is at most this share of the peak's
SIGNIFICANCE = 0.02
_ROUNDING = 1e-6  # of a squared distance from the way
_OPPOSITE = math.pi - 1e-3  # an angle between two centres that leaves their plane undefined
_LEAST_STEPS = 3  # between the values of a column that is taken to be rounded
_UNEVEN = 2  # a step of over this many times the next is a gap between values, and not rounding

T = TypeVar("T")


# From the rows' costs at two centres and the cost between those: each row's share of the way
# from the first to the second, and its squared distance from that way in the way's own length.
Way = Callable[[np.ndarray, np.ndarray, float], tuple[np.ndarray, np.ndarray]]


class Density(NamedTuple):
    """A sample of the rows, in which to follow the density from one centre to another."""

    pilot: Pilot
    on_sphere: bool

    def placed(self, centers: np.ndarray) -> np.ndarray:
        return np.asarray(to_unit_length(centers)) if self.on_sphere else centers

    @property
    def way(self) -> Way:
        return _arc if self.on_sphere else _line

    def dips_between(self, pair: np.ndarray, significance: float) -> bool:
        """Whether the density falls on the way from each of two centres to the other."""
        pair = self.placed(pair)
        costs, apart = Costs(pair).all(self.pilot.rows).T, Costs(pair).own(pair[1:])[0]
        return all(
            _falls(self, own <= other, own, other, apart, significance)
            for own, other in (costs, costs[::-1])
        )


def measure_density(
    shard: Shard, options: KMeansOptions, measure: Callable[[Density, Monitor], T]
) -> T:
    """Collective. What `measure` finds in a sample of the rows, replicated."""
    key, on_sphere = stream_key(options.seed, "peaks"), METRICS[options.metric].unit_length
    pilot = Pilot.of(shard, about(shard, affordable_rows(shard.capacity.source, PILOT_ROWS), key))

    def measured() -> T:
        smooth = pilot if on_sphere else Pilot(_unrounded(pilot.rows, key), pilot.weights)
        return measure(Density(smooth, on_sphere), shard.monitor or Monitor())

    return shard.group.on_root(measured)


def has_peaks(shard: Shard, centers: np.ndarray, largest: int, options: KMeansOptions) -> bool:
    """Collective. Whether at least two peaks lie among the centres.

    `largest` is the number of the largest cluster.
    """
    decide = functools.partial(_has_two, centers, largest)
    return len(centers) > 1 and measure_density(shard, options, decide)


def _unrounded(rows: Rows, key: int) -> Rows:
    """Each value moved at random within its rounding, or every whole number would be a peak.

    The steps between values may widen or narrow, as those between the logarithms of counts do.
    """
    if isinstance(rows, Csr):
        if rows.shape[0] * rows.shape[1] > MOST_VALUES:
            return rows
        rows = densify(rows)
    random, moved = np.random.default_rng(key), rows.astype(np.float64)
    for column in moved.T:
        values, places = np.unique(column, return_inverse=True)
        if len(steps := np.diff(values)) >= _LEAST_STEPS:
            beside = np.pad(steps, 1, "edge")
            steps = np.minimum(steps, _UNEVEN * np.minimum(beside[:-2], beside[2:]))
            halves = np.pad(steps, 1, "edge") / 2
            column += random.uniform(-halves[places], halves[places + 1])
    return moved


def _has_two(centers: np.ndarray, largest: int, density: Density, monitor: Monitor) -> bool:
    """With a single peak, some centre can be reached from all others without going downhill."""
    k, centers, steps = len(centers), density.placed(centers), []
    significance = SIGNIFICANCE / (k - 1)  # any centre but one could be a second peak by chance
    for start in monitor.paced("looking for peaks", range(k)):
        apart = Costs(centers).all(centers[start : start + 1])[0]
        near = {*np.argsort(apart, kind="stable")[: _NEIGHBOURS + 1].tolist(), largest}
        ends = sorted(near - {start})
        own_costs, *others = Costs(centers[[start, *ends]]).all(density.pilot.rows).T
        members = own_costs <= np.min(others, axis=0)
        for end, costs in zip(ends, others, strict=True):
            if not _falls(density, members, own_costs, costs, apart[end], significance):
                steps.append((start, end))
    reach, before = [1 << start for start in range(k)], None  # sets of centres, as bits
    while reach != before:
        before = reach.copy()
        for start, end in steps:
            reach[start] |= reach[end]
    return not functools.reduce(operator.and_, reach)


def _line(first: np.ndarray, second: np.ndarray, apart: float) -> tuple[np.ndarray, np.ndarray]:
    along = (first - second) / (2 * apart) + 0.5
    return along, first / apart - along * along


def _arc(first: np.ndarray, second: np.ndarray, apart: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows of length 1 lie on a sphere, which a straight line between two centres would leave."""
    angle = 2 * math.asin(min(math.sqrt(apart) / 2, 1))
    if angle > _OPPOSITE:
        return _line(first, second, apart)
    forward = (first * math.cos(angle) + apart - second) / (2 * math.sin(angle))
    aside = first - first * first / 4 - forward * forward
    return np.arctan2(forward, 1 - first / 2) / angle, aside / angle**2


def _falls(
    density: Density,
    members: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    apart: float,
    significance: float,
) -> bool:
    """Whether the density falls clearly anywhere on a `Way` that starts among these `members`."""
    if members.sum() < 2 or not apart:
        return False
    pilot, (along, aside) = density.pilot, density.way(first, second, apart)
    inside = aside <= np.quantile(aside[members], TUBE_SHARE) + _ROUNDING
    weights = pilot.weights[inside] / pilot.weights[inside].max()
    weights *= weights.sum() / (weights * weights).sum()  # as many equal rows as are as precise
    edges = np.arange(-_BINS_BEHIND, _BINS + _BINS_BEYOND + 1) / _BINS
    counts = np.histogram(along[inside], edges, weights=weights)[0].clip(0)
    windows = np.convolve(counts, np.ones(_PEAK_BINS), "valid")
    top = int(windows[: 2 * _BINS_BEHIND - _PEAK_BINS + 1].argmax())
    peak, onward = windows[top], counts[top + _PEAK_BINS :]
    if windows[top + 1 : top + _PEAK_BINS].max() > peak:  # a slope, whose peak is another's
        return False
    for width in _DIP_BINS:
        dip = np.convolve(onward, np.ones(width), "valid").min()
        is_deep = dip / width < _DEPTH * peak / _PEAK_BINS
        if is_deep and _chance(peak, dip, _PEAK_BINS / (_PEAK_BINS + width)) < significance:
            return True
    return False


def _chance(n_in: float, n_out: float, share: float) -> float:
    """Chernoff's bound on the chance that so many rows fall in this share of an even density."""
    n = n_in + n_out
    sides = (n_in, share), (n_out, 1 - share)
    return math.exp(-sum(count * math.log(count / n / part) for count, part in sides if count / n))
