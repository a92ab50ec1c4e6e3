"""Noise that Gaussian pieces have taken over, because it does not fill the frame evenly.

That happens where clusters reach beyond the noise, and on principal axes, where the projection
of a box is a bell.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.clubs.mixture import Mixture
from hpcluster.clubs.pieces import Pieces, fit_shapes
from hpcluster.clubs.sample import N_BINS, Frame, Sample

_LEAST_JUMP = math.log(4)  # in density, from the background to the thinnest cluster
_BELL_OVER_BOX = 0.5 * math.log(math.pi * math.e / 6)  # entropy on an axis, at equal variance
_FLAT_KURTOSIS = 2.3  # an even spread has 1.8, and a Gaussian 3


def find_background(
    rows: Sample, points: np.ndarray, pieces: Pieces, mixture: Mixture, frame: Frame
) -> np.ndarray:
    """Collective. Flags the thinnest pieces if, with the noise, they lie evenly under the rest.

    `rows` is the sample in its own columns, and `points` its local rows on the mixture's axes.
    """
    thin = rows.group.on_root(lambda: _below_jump(pieces, frame))
    if not thin.any():
        return thin
    slots = (~np.append(thin, True))[mixture.label(points)[0]].astype(np.int32)
    low, high = rows.fence()
    boxes = np.stack([low, low]), np.stack([high, high])
    histograms = rows.histograms(lambda block: slots[rows.places_of(block)], *boxes)
    return thin & rows.group.on_root(lambda: _lies_under(histograms[:, high > low]))


def _below_jump(pieces: Pieces, frame: Frame) -> np.ndarray:
    """The most pieces that lie below a jump in density, and have no structure among them."""
    least = frame.least_variance
    typical = pieces.typical_variance(least)
    likelihoods = fit_shapes(pieces, typical, least).likelihoods
    densities = likelihoods / pieces.counts
    ranked = np.sort(densities)
    for level in ranked[:-1][np.diff(ranked) > _LEAST_JUMP][::-1]:
        thin = densities <= level
        union = pieces.pooled(np.where(thin, 0, -1), 1)
        gain = likelihoods[thin].sum() - fit_shapes(union, typical, least).likelihoods[0]
        # Several Gaussians that tile a box gain up to this much; so do real clusters under one
        # dense one, which is the likelier story where the thin pieces hold nearly all the rows.
        tiled = _BELL_OVER_BOX * min(len(least), 3)
        if gain / union.counts[0] < (
            tiled if union.counts[0] < 0.75 * pieces.counts.sum() else 0.02
        ):
            return np.asarray(thin)
    return np.zeros(len(pieces), bool)


def _lies_under(histograms: np.ndarray) -> bool:
    """Whether the first of two sets of marginals is flat, and spans the second."""
    shares = histograms / np.maximum(histograms.sum(axis=2, keepdims=True), 1e-9)
    means = (shares * np.arange(N_BINS)).sum(axis=2)
    squares = np.square(np.arange(N_BINS) - means[:, :, None])
    variances = (shares * squares).sum(axis=2) + 1 / 12
    kurtosis = (shares[0] * np.square(squares[0])).sum(axis=1) / np.square(variances[0])
    reach = (np.square(means[1] - means[0]) + variances[1]) / variances[0]
    return bool(np.median(kurtosis) < _FLAT_KURTOSIS and np.quantile(reach, 0.9) < 2.5)
