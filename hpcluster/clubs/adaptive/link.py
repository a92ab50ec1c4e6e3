"""From components to clusters: components with no dip in density between them share a label.

A skewed, flat or heavy-tailed cluster takes several Gaussians, and more as the rows grow. Only
components of plainly different shape or place stay apart without a dip.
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
_RIPPLE = 0.2  # how far a component's log density may overshoot a plateau, on each axis
_CROSSING = 2.0  # each of two components is this much wider in some direction, for each two axes
_FEW_SHARED = 0.1  # of the smaller's rows are in doubt, and each has this share of all the rows
_OFF_CENTRE = 2.0  # deviations


def link(sample: PointSample, mixture: Mixture, found: Assignment, history: History) -> np.ndarray:
    """Collective. Each component's cluster, named by its highest one; the background stays -1.

    First the components that overlap are tested, and then the summits of the groups that touch.
    `found` is what the mixture's components own.
    """
    group, counts, real = sample.group, found.components.counts, mixture.clusters >= 0
    overlaps = found.overlaps[:-1, :-1] * np.outer(real, real)
    touching = strongest(overlaps, 8) & (overlaps > 0.01 * np.minimum.outer(counts, counts))
    distinct = group.on_root(lambda: _distinct(mixture, found, touching))
    summits = np.where(real, np.arange(len(counts)), -1).astype(np.int32)
    for tested in distinct, touching | touching.T:
        paired = np.zeros_like(touching)
        paired[tuple(summits[np.argwhere(touching & ~distinct)].T)] = True
        paired &= ~tested
        profiles = group.on_root(functools.partial(Profiles.between, mixture, paired))
        histograms = profiles.histograms(sample, mixture)
        links = group.on_root(
            functools.partial(_links, mixture, summits.copy(), profiles, histograms)
        )
        for higher, lower, errors in links:
            summits[summits == lower] = higher
            history.add(
                LINKED, found.components.numbers[higher], found.components.numbers[[lower]], -errors
            )
    return summits


def _distinct(mixture: Mixture, found: Assignment, touching: np.ndarray) -> np.ndarray:
    """Flags the pairs that cross, and the large ones that lie side by side and share few rows.

    The components of a skewed or heavy-tailed cluster do neither: they are nested, or overlap much.
    Diagonal components may be tiles of one correlated Gaussian, and on many axes those share few.
    """
    first, second = ends = np.argwhere(touching).T
    counts, r = found.components.counts, mixture.means.shape[1]
    steps = np.einsum("epab,pb->epa", mixture.whiteners[ends], np.subtract(*mixture.means[ends]))
    off_centre = np.square(steps).sum(axis=2).min(axis=0) > _OFF_CENTRE**2
    ratios = np.einsum("pab,pbc->pac", mixture.whiteners[first], mixture.factors()[second])
    stretches = np.linalg.svd(ratios, compute_uv=False)
    crossing = np.minimum(stretches[:, 0], 1 / stretches[:, -1]) > _CROSSING * max(r / 2, 1)
    smaller = counts[ends].min(axis=0)
    clear = (found.overlaps[first, second] < _FEW_SHARED * smaller) & mixture.full[ends].all(axis=0)
    clear &= smaller > _FEW_SHARED * counts.sum()
    flags = np.zeros_like(touching)
    flags[first, second] = np.where(off_centre, clear, crossing)
    return flags


def _links(
    mixture: Mixture, summits: np.ndarray, profiles: Profiles, histograms: np.ndarray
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
    two_bells &= deepest_dip(levels) > -math.log(_HIGHEST_DIP)
    links = []
    for there in np.argsort(-levels.min(axis=1), kind="stable"):
        ends = profiles.ends[there]
        higher, lower = summits[ends]
        if higher == lower or heights[higher] < heights[lower]:
            continue  # the reverse profile has its turn
        lifts = np.exp(np.clip(heights[summits[ends]] - heights[ends] - _RIPPLE * r, 0, 50))
        depths = dips.depth(there, lifts), dips.depth(reverses[there], lifts[::-1])
        deepest = max(errors for _, errors in depths)
        apart = any(ratio < _HIGHEST_DIP and errors > _LEAST_ERRORS for ratio, errors in depths)
        if not apart and not (two_bells[there] and deepest > 0):
            summits[summits == lower] = higher
            links.append((int(higher), int(lower), float(deepest)))
    return links
