"""Noise that Gaussian components have taken over, because it does not fill the domain evenly.

That happens where clusters reach beyond the noise, and on principal axes, where the projection
of a box is a bell. In the rows' own columns, such noise is still flat and lies under the rest.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.clubs.components import Components, fit_shapes
from hpcluster.clubs.domain import Domain, fence
from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.sample import PointSample

_LEAST_JUMP = math.log(4)  # in density, from the background to a cluster
_BELL_OVER_BOX = 0.5 * math.log(math.pi * math.e / 6)  # entropy on an axis, at equal variance
_FLAT_KURTOSIS = 2.3  # an even spread has 1.8, and a Gaussian 3
_BOX_REACH = 3.3  # a box ends at a squared distance of 3 variances
_MOST_SUSPECTS = 12
_N_BINS = 32


def find_background(
    rows: PointSample, points: np.ndarray, components: Components, mixture: Mixture, domain: Domain
) -> np.ndarray:
    """Collective. Flags the thin components that lie evenly under the others, alone or together.

    `rows` is the sample in its own columns, and `points` its local rows on the mixture's axes.
    """
    suspects, tiles = rows.group.on_root(lambda: _suspects(components, domain))
    if not len(suspects) and not tiles.any():
        return tiles
    # A slot for each suspect, and then for the other tiles, the other components and the noise.
    m = len(suspects)
    slot_of = np.append(np.where(tiles, m, m + 1), m + 2).astype(np.int32)
    slot_of[suspects] = np.arange(m)
    slots = slot_of[mixture.label(points)[0]]
    low, high = fence(rows)
    boxes = np.tile(low, (m + 3, 1)), np.tile(high, (m + 3, 1))
    histograms = rows.histograms(lambda block: slots[rows.places_of(block)], *boxes, _N_BINS)

    def decide() -> np.ndarray:
        marginals, flagged = histograms[:, high > low], np.zeros(len(components), bool)
        whole, tiled = marginals.sum(axis=0), marginals[np.unique(slot_of[:-1][tiles])].sum(axis=0)
        for component, own in zip(suspects, marginals, strict=False):
            flagged[component] = _lies_under(own, own, whole - own)
        rest = whole - tiled - marginals[-1]
        return flagged | (tiles & _lies_under(tiled, tiled + marginals[-1], rest))

    return rows.group.on_root(decide) if (high > low).any() else tiles & False


def _suspects(components: Components, domain: Domain) -> tuple[np.ndarray, np.ndarray]:
    """The thinnest components, and flags for those below a jump in density that may tile a box."""
    least = domain.least_variance
    typical = components.typical_variance(least)
    shapes = fit_shapes(components, typical, least)
    broadest = np.argsort(shapes.log_peaks, kind="stable")[:_MOST_SUSPECTS]
    jump = _LEAST_JUMP * max(1, len(least) / 4)
    suspects = broadest[shapes.log_peaks[broadest] < shapes.log_peaks.max() - jump]
    densities = shapes.likelihoods / components.counts
    ranked = np.sort(densities)
    for level in ranked[:-1][np.diff(ranked) > _LEAST_JUMP][::-1]:
        tiles = densities <= level
        union = components.pooled(np.where(tiles, 0, -1), 1)
        count = union.counts[0]
        gain = shapes.likelihoods[tiles].sum() - fit_shapes(union, typical, least).likelihoods[0]
        # Overlapping clusters beside a dense one look the same, but hold nearly all the rows.
        if (
            gain < count * _BELL_OVER_BOX * min(len(least), 3)
            and count < 0.75 * components.counts.sum()
        ):
            return suspects, tiles
    return suspects, np.zeros(len(components), bool)


def _lies_under(own: np.ndarray, floor: np.ndarray, rest: np.ndarray) -> bool:
    """Whether the marginals `floor` are flat and span `rest`, and `own` is a wide part of them."""
    marginals = np.stack([own, floor, rest])
    shares = marginals / np.maximum(marginals.sum(axis=2, keepdims=True), 1e-9)
    means = (shares * np.arange(_N_BINS)).sum(axis=2)
    squares = np.square(np.arange(_N_BINS) - means[:, :, None])
    variances = (shares * squares).sum(axis=2) + 1 / 12
    kurtosis = (shares[1] * np.square(squares[1])).sum(axis=1) / np.square(variances[1])
    reach = (np.square(means[2] - means[1]) + variances[2]) / variances[1]
    wide = np.median(variances[0] / variances[1]) > 0.25
    return bool(
        wide and np.median(kurtosis) < _FLAT_KURTOSIS and np.quantile(reach, 0.9) < _BOX_REACH
    )
