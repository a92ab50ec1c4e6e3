"""The default's moves between passes: merge, drop and halve. They see summaries alone.

Merges and drops are judged by a lower bound on the penalised log likelihood: the components' own
scores, less the entropy of the shares that would be joined.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.clubs.adaptive.divide import MOST_COMPONENTS
from hpcluster.clubs.components import Components, Shapes, fit_shapes
from hpcluster.clubs.domain import Domain
from hpcluster.clubs.mixture import Assignment
from hpcluster.clubs.tree import DROPPED, HALVED, MERGED, History

LEAST_ROWS = 3.0  # of a component
# A split must gain this much for each row of its smaller side. With less there is no dip between
# the sides, and a large sample would pay for any number of them.
_LEAST_GAIN = 0.03
_NEIGHBOURS = 3
_LEAST_HALVED = 16


def merge_and_drop(
    found: Assignment, domain: Domain, history: History, bold: bool, noisy: bool
) -> tuple[Components, float]:
    """Merge disjoint pairs, and give thin components to the noise, whose new count is returned.

    A `bold` merge discounts the overlap. Finely cut boxes need it: each pair of them is worse
    as one Gaussian than as two, although the whole is better.
    """
    components, least = found.components, domain.least_variance
    counts, typical = components.counts, components.typical_variance(least)
    shapes = fit_shapes(components, typical, least)
    first, second = _candidates(components, found.overlaps[:-1, :-1], typical)
    unions = components.merged(first, second)
    gains = fit_shapes(unions, typical, least).scores - shapes.scores[first] - shapes.scores[second]
    gains -= (0.5 if bold else 1.0) * found.overlaps[first, second]
    gains += _LEAST_GAIN * counts[second]
    best = np.zeros(len(components))
    np.maximum.at(best, np.append(first, second), np.tile(gains, 2))

    dropped, gain = _to_drop(found, shapes, (best > 0) | bold, domain.log_volume)
    dropped = dropped if noisy else dropped[:0]
    history.add(DROPPED, -1, components.numbers[dropped], gain)
    hosts = np.arange(len(components))
    hosts[dropped] = -1
    taken, made = np.zeros((2, len(components)))
    for pair in np.argsort(-gains, kind="stable")[: int((gains > 0).sum())]:
        host, guest = first[pair], second[pair]
        free = hosts[host] == host and hosts[guest] == guest and not taken[guest]
        # Gains add up only while the host changes little.
        roomy = not taken[host] or taken[host] + counts[guest] < counts[host] / 2
        # A second choice for both is often across a valley.
        if free and roomy and gains[pair] >= min(best[host], best[guest]):
            hosts[guest] = host
            taken[host] += counts[guest]
            made[[host, guest]] = gains[pair]
    return _gathered(components, hosts, made, history), found.noise + float(counts[dropped].sum())


def pool(found: Assignment, domain: Domain, history: History) -> Components:
    """Merge whole knots of overlapping components.

    Where many components share one Gaussian, no pair of them may be worth merging.
    """
    components, least, overlaps = found.components, domain.least_variance, found.overlaps[:-1, :-1]
    tied = overlaps > 0.2 * np.minimum.outer(components.counts, components.counts)
    hosts, earlier = np.arange(len(components)), np.full(1, -1)
    while not np.array_equal(hosts, earlier):
        earlier = hosts
        hosts = np.where(tied, hosts, hosts[:, None]).min(axis=1, initial=len(hosts))
        hosts = np.minimum(hosts, earlier)
        hosts = hosts[hosts]
    firsts, knots = np.unique(hosts, return_inverse=True)
    typical = components.typical_variance(least)
    inside = np.tril(overlaps * (knots[:, None] == knots), -1).sum(axis=1)
    lost = np.minimum(np.bincount(knots, inside), np.bincount(knots, np.diag(overlaps)))
    gains = fit_shapes(components.pooled(knots, len(firsts)), typical, least).scores - lost
    gains -= np.bincount(knots, fit_shapes(components, typical, least).scores)
    largest = np.zeros(len(firsts))
    np.maximum.at(largest, knots, components.counts)
    gains += _LEAST_GAIN * (np.bincount(knots, components.counts) - largest) / 2
    hosts = np.where(gains[knots] > 0, hosts, np.arange(len(components)))
    return _gathered(components, hosts, gains[knots], history)


def _gathered(
    components: Components, hosts: np.ndarray, gains: np.ndarray, history: History
) -> Components:
    """Each component merged into its host, or left out if that is -1. The oldest number stays."""
    kept, groups = np.unique(np.append(hosts, -1), return_inverse=True)
    groups, merged = groups[:-1], components.pooled(groups[:-1] - 1, len(kept) - 1)
    oldest = np.full(len(kept), np.iinfo(np.int64).max)
    np.minimum.at(oldest, groups, components.numbers)
    ended = (hosts >= 0) & (oldest[groups] != components.numbers)
    history.add(MERGED, oldest[groups[ended]], components.numbers[ended], gains[ended])
    merged.numbers = oldest[1:]
    return merged


def _candidates(components: Components, overlaps: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Each component with those that it overlaps most and the nearest. The larger is first."""
    k = len(components)
    distances = np.zeros((k, k))
    for values in (components.means / np.sqrt(typical)).T:
        distances += np.square(values[:, None] - values)
    paired = strongest(overlaps, _NEIGHBOURS) & (overlaps > 0) | strongest(-distances, 2)
    pairs = np.argwhere(np.triu(paired | paired.T)).T
    return np.where(components.counts[pairs[0]] >= components.counts[pairs[1]], pairs, pairs[::-1])


def strongest(affinities: np.ndarray, count: int) -> np.ndarray:
    """Flags the `count` greatest entries of each row, off the diagonal."""
    left, each = affinities.copy(), np.arange(len(affinities))
    left[each, each] = -np.inf
    flags = np.zeros(left.shape, bool)
    for _ in range(min(count, len(left) - 1)):
        best = left.argmax(axis=1)
        flags[each, best], left[each, best] = True, -np.inf
    return flags


def _to_drop(
    found: Assignment, shapes: Shapes, may_merge: np.ndarray, log_volume: float
) -> tuple[np.ndarray, float]:
    """The thinnest components, as far as even noise explains them better, and the gain.

    A component pays for its parameters, and for being one of the many places where a clump could
    arise by chance; but not while it may yet merge, and so share that cost.
    """
    counts, overlaps = found.components.counts, found.overlaps
    r = found.components.means.shape[1]
    costs = shapes.penalties + np.maximum(log_volume + shapes.log_peaks - r / 2, 0)
    values = shapes.likelihoods - np.where(may_merge, 0, costs)
    order = np.argsort(values / counts, kind="stable")
    joined = np.append(len(counts), order)
    overlaps = overlaps[np.ix_(joined, joined)]
    # Both are upper bounds on the entropy that is lost when a prefix joins the noise.
    lost = np.minimum(np.tril(overlaps, -1).sum(axis=1).cumsum(), np.diag(overlaps).cumsum())
    noise = max(found.noise, 1e-9) + np.append(0, counts[order].cumsum())
    totals = noise * (np.log(noise) - log_volume) - np.append(0, values[order].cumsum()) - lost
    return order[: totals.argmax()], float(totals.max() - totals[0])


def halve(components: Components, units: np.ndarray, history: History, n_boxes: int) -> Components:
    """Split the components across their longest direction, measured in `units` on each axis.

    This repairs cuts that were missed, and lets a component that straddles two clusters join both.
    """
    largest = np.argsort(-components.counts, kind="stable")[
        : max(MOST_COMPONENTS - len(components), 0)
    ]
    chosen = np.zeros(len(components), bool)
    chosen[largest] = components.counts[largest] >= _LEAST_HALVED
    whole, units = components[chosen], np.broadcast_to(units, components.means.shape)[chosen]
    lengths, directions = np.linalg.eigh(whole.scatters / (units[:, :, None] * units[:, None, :]))
    reach = np.sqrt(2 / math.pi * np.maximum(lengths[:, -1], 0) / whole.counts)
    shifts = reach[:, None] * directions[:, :, -1] * units
    between = whole.counts[:, None, None] * shifts[:, :, None] * shifts[:, None, :]
    counts, scatters = whole.counts / 2, (whole.scatters - between) / 2
    numbers = history.unused_numbers(len(whole), n_boxes)
    history.add(HALVED, whole.numbers, numbers)
    lower = Components(whole.numbers, counts, whole.means - shifts, scatters)
    return components[~chosen] + lower + Components(numbers, counts, whole.means + shifts, scatters)
