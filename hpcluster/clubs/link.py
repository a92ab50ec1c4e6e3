"""From pieces to clusters: pieces with no dip in density between them share a label.

A skewed, flat or heavy-tailed cluster takes several Gaussians, and more as the rows grow. Their
sum ripples, so the dips are measured on the rows themselves, smoothed by a kernel of one shape
along each line. Any log-concave cluster stays log-concave under it, and so shows no dip.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.clubs.mixture import Assignment, Mixture
from hpcluster.clubs.moves import strongest
from hpcluster.clubs.sample import UNIT, Sample
from hpcluster.clubs.tree import LINKED, History
from hpcluster.kernels import clubs_assign
from hpcluster.shard import Block

_N_BINS = 48
_STOPS = np.linspace(0, 1, 17)  # along the line between two centres
_BANDWIDTH = 0.4  # along it, in standard deviations
# A dip separates two clusters if it is this deep, and this many standard errors deep.
_HIGHEST_DIP = 0.9
_LEAST_ERRORS = 2.0
RAD = 4
VETO = 0
NEAR = 4


class Tubes(NamedTuple):
    """From one piece's centre to another's, in the first's whitened units. Each has its reverse."""

    ends: np.ndarray  # (m, 2), sorted
    touching: np.ndarray  # bool: whether the two overlap, and so may be linked
    directions: np.ndarray  # (m, r)
    lengths: np.ndarray

    @property
    def bandwidths(self) -> np.ndarray:
        return np.maximum(_BANDWIDTH, self.lengths / 12)

    @property
    def grids(self) -> np.ndarray:
        """Where each histogram starts, and its bins for each unit of length."""
        margins = 3 * self.bandwidths
        return np.column_stack([-margins, _N_BINS / (self.lengths + 2 * margins)])


class Dips(NamedTuple):
    """Along each tube: the smoothed count at its lowest, and the highest on either side."""

    saddles: np.ndarray  # (m,)
    peaks: np.ndarray  # (m, 2)
    dispersions: np.ndarray  # (m,) the variance of such a count, over the count

    def separate(self, tube: int, lifts: np.ndarray | float = 1.0) -> bool:
        """Whether both peaks, times `lifts`, stand significantly above the saddle."""
        peak, saddle = (self.peaks[tube] * lifts).min(), self.saddles[tube]
        errors = (np.sqrt(peak) - np.sqrt(saddle)) * np.sqrt(2 / self.dispersions[tube])
        return bool(saddle < _HIGHEST_DIP * peak and errors > _LEAST_ERRORS)


def link(sample: Sample, mixture: Mixture, found: Assignment, history: History) -> np.ndarray:
    """Collective. Each piece's cluster, named by one of its pieces; the background stays -1.

    `found` is what the mixture's pieces own. Only rank 0's history grows.
    """
    tubes = sample.group.on_root(lambda: _tubes(mixture, found))
    starts = np.searchsorted(tubes.ends[:, 0], np.arange(len(mixture.means) + 1))
    # Wider on more axes, so that a tube always holds a good part of its piece.
    shape = starts, tubes.directions, tubes.grids, RAD + 2.0 * (sample.width - 1)

    def add(block: Block, profiles: np.ndarray) -> None:
        if len(profiles):
            rows = block.rows, block.weights
            clubs_assign.add_profiles(*rows, mixture.gaussians, *shape, profiles)

    profiles = sample.shard.sum(lambda: np.zeros((len(tubes.ends), 2, _N_BINS), np.int64), add)
    numbers = found.pieces.numbers
    return sample.group.on_root(
        lambda: _join(mixture, numbers, tubes, _dips(tubes, profiles / UNIT), history)
    )


def _tubes(mixture: Mixture, found: Assignment) -> Tubes:
    counts, real = found.pieces.counts, mixture.clusters >= 0
    overlaps = found.overlaps[:-1, :-1] * np.outer(real, real)
    touching = strongest(overlaps, 8) & (overlaps > 0.01 * np.minimum.outer(counts, counts))
    touching |= touching.T
    # The cores of two clusters may touch only through their halos.
    paths = touching.astype(np.float32) @ touching.astype(np.float32)
    distances = np.full(paths.shape, np.inf)
    first, second = np.nonzero(paths)
    distances[first, second] = np.square(
        (mixture.means[first] - mixture.means[second]) * mixture.inverse_deviations()[first]
    ).sum(axis=1)
    near = strongest(-distances, NEAR) & (paths > 0)
    ends = np.argwhere((touching | near | near.T) & ~np.eye(len(counts), dtype=bool))
    whiteners = mixture.whiteners[ends[:, 0]]
    steps = np.einsum("mab,mb->ma", whiteners, np.diff(mixture.means[ends], axis=1)[:, 0])
    steps[~steps.any(axis=1)] = 1e-6
    lengths = np.sqrt(np.square(steps).sum(axis=1))
    directions = np.einsum("mab,ma->mb", whiteners, steps / lengths[:, None])
    return Tubes(ends, touching[tuple(ends.T)], directions, lengths)


def _dips(tubes: Tubes, profiles: np.ndarray) -> Dips:
    places = tubes.grids[:, :1] + (np.arange(_N_BINS) + 0.5) / tubes.grids[:, 1:]
    gaps = places[:, None] - (tubes.lengths[:, None] * _STOPS)[:, :, None]
    kernels = np.exp(-0.5 * np.square(gaps / tubes.bandwidths[:, None, None]))
    counts = np.einsum("msb,mb->ms", kernels, profiles[:, 0])
    lowest, stops = counts.argmin(axis=1)[:, None], np.arange(len(_STOPS))
    peaks = [(counts * side).max(axis=1) for side in (stops <= lowest, stops >= lowest)]
    totals = profiles.sum(axis=2) + 1e-9
    return Dips(
        counts.min(axis=1), np.column_stack(peaks), totals[:, 1] / totals[:, 0] / np.sqrt(2)
    )


def _join(
    mixture: Mixture, numbers: np.ndarray, tubes: Tubes, dips: Dips, history: History
) -> np.ndarray:
    """Join across the highest saddles first, unless both summits stand out above the saddle.

    So a low piece that touches two clusters joins one of them, and does not bridge them.
    """
    tube_of = {(a, b): tube for tube, (a, b) in enumerate(tubes.ends.tolist())}
    pairs = tubes.ends[tubes.touching & (tubes.ends[:, 0] < tubes.ends[:, 1])]
    first, second = mixture.means[pairs.T]
    stops = first[:, None] + _STOPS[::2, None] * (second - first)[:, None]
    levels = mixture.log_density(stops.reshape(-1, first.shape[1])).reshape(stops.shape[:2])
    heights = mixture.log_density(mixture.means)
    summits = np.where(mixture.clusters < 0, -1, np.arange(len(heights)))
    below, doubt = np.zeros((2, len(heights)))  # log(summit / piece), and its variance

    def apart(a: int, b: int, lifts: np.ndarray) -> bool:
        return dips.separate(tube_of[a, b], lifts) or dips.separate(tube_of[b, a], lifts[::-1])

    for a, b in pairs[np.argsort(-levels.min(axis=1), kind="stable")].tolist():
        tops = summits[a], summits[b]
        lifts = np.exp(np.maximum(below[[a, b]] - _LEAST_ERRORS * np.sqrt(doubt[[a, b]]), 0))
        if (
            tops[0] == tops[1]
            or apart(a, b, lifts)
            or (VETO and tops in tube_of and apart(*tops, np.ones(2)))
        ):
            continue
        if heights[tops[0]] < heights[tops[1]]:
            a, b = b, a
        there, back = tube_of[a, b], tube_of[b, a]
        peaks = dips.peaks[there] + dips.peaks[back, ::-1] + 1
        joining = summits == summits[b]
        history.add(LINKED, numbers[summits[a]], numbers[summits[[b]]])
        below[joining] += below[a] + np.log(peaks[0] / peaks[1]) - below[b]
        doubt[joining] += doubt[a] + dips.dispersions[there] * (1 / peaks).sum()
        summits[joining] = summits[a]
    return summits
