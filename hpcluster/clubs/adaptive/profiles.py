"""The density of the rows along the line from one component's centre to another's.

Gaussians that tile a plateau ripple, so dips are measured on the rows themselves. The kernel has
the first component's shape all along the line. A log-concave cluster stays log-concave under such a
kernel, so it shows no dip, whatever its edges.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.sample import UNIT, PointSample
from hpcluster.kernels.clubs import assign as clubs_assign
from hpcluster.shard.block import Block

STOPS = np.linspace(0, 1, 17)  # along a line
_N_BINS = 64
_BANDWIDTH = 0.4  # along the line, in standard deviations
_BEHIND = 3.0  # how far a profile reaches back from its component's centre
# On one side, a Gaussian has this many rows beyond _TAIL standard deviations for each row within.
_TAIL, _TAIL_SHARE = 1.75, 0.084


class Profiles(NamedTuple):
    """Lengths are in the first component's standard deviations. Each profile has its reverse."""

    ends: np.ndarray  # (m, 2) components, sorted
    directions: np.ndarray  # (m, r): a point lies direction · (x - first centre) along
    lengths: np.ndarray

    @classmethod
    def between(cls, mixture: Mixture, paired: np.ndarray) -> Profiles:
        ends = np.argwhere((paired | paired.T) & ~np.eye(len(paired), dtype=bool))
        whiteners = mixture.whiteners[ends[:, 0]]
        steps = np.einsum("mab,mb->ma", whiteners, np.diff(mixture.means[ends], axis=1)[:, 0])
        steps[~steps.any(axis=1)] = 1e-6
        lengths = np.sqrt(np.square(steps).sum(axis=1))
        return cls(ends, np.einsum("mab,ma->mb", whiteners, steps / lengths[:, None]), lengths)

    @property
    def reverses(self) -> np.ndarray:
        return np.lexsort(self.ends.T)

    @property
    def bandwidths(self) -> np.ndarray:
        return np.maximum(_BANDWIDTH, self.lengths / 12)

    @property
    def grids(self) -> np.ndarray:
        """Where each histogram starts, and its bins for each unit of length."""
        starts = -np.maximum(_BEHIND, 3 * self.bandwidths)
        return np.column_stack([starts, _N_BINS / (self.lengths + 3 * self.bandwidths - starts)])

    def histograms(self, sample: PointSample, mixture: Mixture) -> np.ndarray:
        """Collective. (m, 2, bins): the sums of the kernel across the line, and of its square."""
        starts = np.searchsorted(self.ends[:, 0], np.arange(len(mixture.means) + 1))
        # Wider on more axes, so that a profile always holds a good part of its component.
        shape = starts, self.directions, self.grids, 2.0 * (sample.width + 1)

        def add(block: Block, histograms: np.ndarray) -> None:
            if len(histograms):
                rows = block.rows, block.weights
                clubs_assign.add_profiles(*rows, mixture.gaussians, *shape, histograms)

        empty = len(self.ends), 2, _N_BINS
        return sample.shard.sum(lambda: np.zeros(empty, np.int64), add) / UNIT


class Dips(NamedTuple):
    """Along each profile: the smoothed count at its lowest, and the highest on either side."""

    saddles: np.ndarray  # (m,)
    peaks: np.ndarray  # (m, 2)
    dispersions: np.ndarray  # (m,) the variance of such a count, over the count
    bells: np.ndarray  # (m,) bool: whether the rows behind the centre fall off as a Gaussian's do

    @classmethod
    def along(cls, profiles: Profiles, histograms: np.ndarray) -> Dips:
        starts, scales = profiles.grids[:, :1], profiles.grids[:, 1:]
        places = starts + (np.arange(_N_BINS) + 0.5) / scales
        gaps = places[:, None] - (profiles.lengths[:, None] * STOPS)[:, :, None]
        kernels = np.exp(-0.5 * np.square(gaps / profiles.bandwidths[:, None, None]))
        counts = np.einsum("msb,mb->ms", kernels, histograms[:, 0])
        lowest, stops = counts.argmin(axis=1)[:, None], np.arange(len(STOPS))
        peaks = [(counts * side).max(axis=1) for side in (stops <= lowest, stops >= lowest)]
        totals = histograms.sum(axis=2) + 1e-9
        dispersions = totals[:, 1] / totals[:, 0]

        def before(place: float) -> np.ndarray:
            shares = np.clip((place - places) * scales + 0.5, 0, 1)
            return np.asarray((shares * histograms[:, 0]).sum(axis=1))

        tails = before(-_TAIL)
        expected = _TAIL_SHARE * (before(0.0) - tails)
        bells = (expected / 2 < tails) & (tails < 2 * expected) & (expected > 2 * dispersions)
        return cls(counts.min(axis=1), np.column_stack(peaks), dispersions / np.sqrt(2), bells)

    def depth(self, profile: int, lifts: np.ndarray) -> tuple[float, float]:
        """The saddle over the lower of the peaks times `lifts`, and the gap in standard errors."""
        dispersion = self.dispersions[profile]
        peak = (self.peaks[profile] * lifts).min() + dispersion
        saddle = self.saddles[profile] + dispersion
        return saddle / peak, (np.sqrt(peak) - np.sqrt(saddle)) * np.sqrt(2 / dispersion)
