"""From components to clusters: components with no dip in density between them share a label.

A skewed, flat or heavy-tailed cluster takes several Gaussians, and more as the rows grow.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from hpcluster.clubs.adaptive.moves import strongest
from hpcluster.clubs.adaptive.profiles import STOPS, Dips, Profiles
from hpcluster.clubs.mixture import Assignment, Mixture
from hpcluster.clubs.sample import PointSample, deepest_dip
from hpcluster.clubs.tree import LINKED, History

# A dip separates two clusters if it is this deep, and this many standard errors deep.
_HIGHEST_DIP = 0.9
_LEAST_ERRORS = 2.0
_LEAST_ERRORS_BETWEEN_SUMMITS = 1.0  # lower, as the components between them showed a dip too
_HIGHEST_DIP_OF_BELLS = 0.95
_RIPPLE = 0.2  # how far a component's log density may overshoot a plateau, on each axis


def link(sample: PointSample, mixture: Mixture, found: Assignment, history: History) -> np.ndarray:
    """Collective. Each component's cluster, named by its highest one; the background stays -1.

    First the components that overlap are tested, and then the summits of the groups that touch.
    `found` is what the mixture's components own.
    """
    group, counts, real = sample.group, found.components.counts, mixture.clusters >= 0
    overlaps = found.overlaps[:-1, :-1] * np.outer(real, real)
    touching = strongest(overlaps, 8) & (overlaps > 0.01 * np.minimum.outer(counts, counts))
    summits = np.where(real, np.arange(len(counts)), -1).astype(np.int32)
    for least_errors in _LEAST_ERRORS, _LEAST_ERRORS_BETWEEN_SUMMITS:
        paired = np.zeros_like(touching)
        paired[tuple(summits[np.argwhere(touching)].T)] = True
        if least_errors != _LEAST_ERRORS:
            paired &= ~(touching | touching.T)
        profiles = group.on_root(functools.partial(Profiles.between, mixture, paired))
        histograms = profiles.histograms(sample, mixture)
        links = group.on_root(
            functools.partial(_links, mixture, summits.copy(), profiles, histograms, least_errors)
        )
        for higher, lower, errors in links:
            summits[summits == lower] = higher
            history.add(
                LINKED, found.components.numbers[higher], found.components.numbers[[lower]], -errors
            )
    return summits


def _links(
    mixture: Mixture,
    summits: np.ndarray,
    profiles: Profiles,
    histograms: np.ndarray,
    least_errors: float,
) -> list[tuple[int, int, float]]:
    """Join across the highest saddles first, unless both summits stand out above the saddle.

    So a low component that touches two clusters joins one of them, and does not bridge them.
    Returns the higher summit, the lower one, and the dip between them in standard errors.
    """
    dips, reverses, r = Dips.along(profiles, histograms), profiles.reverses, mixture.means.shape[1]
    first, second = mixture.means[profiles.ends.T]
    stops = first[:, None] + STOPS[:, None] * (second - first)[:, None]
    levels = mixture.log_density(stops.reshape(-1, r)).reshape(stops.shape[:2])
    heights = mixture.log_density(mixture.means)
    # Where both components have a Gaussian's outer tail, a dip in their sum needs no more proof.
    two_bells = dips.bells & dips.bells[reverses]
    two_bells &= deepest_dip(levels) > -math.log(_HIGHEST_DIP_OF_BELLS)
    links = []
    for there in np.argsort(-levels.min(axis=1), kind="stable"):
        ends = profiles.ends[there]
        higher, lower = summits[ends]
        if higher == lower or heights[higher] < heights[lower]:
            continue  # the reverse profile has its turn
        lifts = np.exp(np.clip(heights[summits[ends]] - heights[ends] - _RIPPLE * r, 0, 50))
        depths = dips.depth(there, lifts), dips.depth(reverses[there], lifts[::-1])
        deepest = max(errors for _, errors in depths)
        apart = any(ratio < _HIGHEST_DIP and errors > least_errors for ratio, errors in depths)
        if not apart and not (two_bells[there] and deepest > 0):
            summits[summits == lower] = higher
            links.append((int(higher), int(lower), float(deepest)))
    return links
