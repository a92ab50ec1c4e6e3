"""From pieces to clusters: pieces with no dip in density between them share a label.

A skewed, flat or heavy-tailed cluster takes several Gaussians, and more as the rows grow.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from hpcluster.clubs.mixture import Assignment, Mixture
from hpcluster.clubs.moves import strongest
from hpcluster.clubs.sample import Sample
from hpcluster.clubs.tree import LINKED, History
from hpcluster.clubs.tubes import STOPS, Dips, Tubes

# A dip separates two clusters if it is this deep, and this many standard errors deep.
_HIGHEST_DIP = 0.9
_LEAST_ERRORS = 2.0
_LEAST_ERRORS_BETWEEN_SUMMITS = 1.0  # their neighbours have already spoken for a dip
_HIGHEST_DIP_OF_BELLS = 0.95
_RIPPLE = 0.2  # how far a piece's log density may overshoot a plateau, on each axis


def link(sample: Sample, mixture: Mixture, found: Assignment, history: History) -> np.ndarray:
    """Collective. Each piece's cluster, named by its highest piece; the background stays -1.

    First the pieces that overlap are tested, and then the summits of the groups that touch.
    `found` is what the mixture's pieces own.
    """
    group, counts, real = sample.group, found.pieces.counts, mixture.clusters >= 0
    overlaps = found.overlaps[:-1, :-1] * np.outer(real, real)
    touching = strongest(overlaps, 8) & (overlaps > 0.01 * np.minimum.outer(counts, counts))
    summits = np.where(real, np.arange(len(counts)), -1).astype(np.int32)
    for least_errors in _LEAST_ERRORS, _LEAST_ERRORS_BETWEEN_SUMMITS:
        paired = np.zeros_like(touching)
        paired[tuple(summits[np.argwhere(touching)].T)] = True
        if least_errors != _LEAST_ERRORS:
            paired &= ~(touching | touching.T)
        tubes = group.on_root(functools.partial(Tubes.between, mixture, paired))
        profiles = tubes.profiles(sample, mixture)
        links = group.on_root(
            functools.partial(_links, mixture, summits.copy(), tubes, profiles, least_errors)
        )
        for higher, lower, errors in links:
            summits[summits == lower] = higher
            history.add(
                LINKED, found.pieces.numbers[higher], found.pieces.numbers[[lower]], -errors
            )
    return summits


def _links(
    mixture: Mixture, summits: np.ndarray, tubes: Tubes, profiles: np.ndarray, least_errors: float
) -> list[tuple[int, int, float]]:
    """Join across the highest saddles first, unless both summits stand out above the saddle.

    So a low piece that touches two clusters joins one of them, and does not bridge them. Returns
    the higher summit, the lower one, and the dip between them in standard errors.
    """
    dips, reverses, r = Dips.along(tubes, profiles), tubes.reverses, mixture.means.shape[1]
    first, second = mixture.means[tubes.ends.T]
    stops = first[:, None] + STOPS[:, None] * (second - first)[:, None]
    levels = mixture.log_density(stops.reshape(-1, r)).reshape(stops.shape[:2])
    heights = mixture.log_density(mixture.means)
    # Where both pieces have a Gaussian's outer tail, a dip in their sum needs no more proof.
    two_bells = dips.bells & dips.bells[reverses]
    two_bells &= deepest_dip(levels) > -math.log(_HIGHEST_DIP_OF_BELLS)
    links = []
    for there in np.argsort(-levels.min(axis=1), kind="stable"):
        ends = tubes.ends[there]
        higher, lower = summits[ends]
        if higher == lower or heights[higher] < heights[lower]:
            continue  # the reverse tube has its turn
        lifts = np.exp(np.clip(heights[summits[ends]] - heights[ends] - _RIPPLE * r, 0, 50))
        depths = dips.depth(there, lifts), dips.depth(reverses[there], lifts[::-1])
        deepest = max(errors for _, errors in depths)
        apart = any(ratio < _HIGHEST_DIP and errors > least_errors for ratio, errors in depths)
        if not apart and not (two_bells[there] and deepest > 0):
            summits[summits == lower] = higher
            links.append((int(higher), int(lower), float(deepest)))
    return links


def deepest_dip(values: np.ndarray) -> np.ndarray:
    """How far each row falls below the lower of its highest values on the two sides."""
    before, after = (np.maximum.accumulate(it, axis=-1) for it in (values, values[..., ::-1]))
    return np.asarray((np.minimum(before, after[..., ::-1]) - values).max(axis=-1))
