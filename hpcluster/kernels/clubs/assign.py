"""Rows against Gaussian components: who owns each row, and the summaries of what each owns.

Each lane holds one row and nothing is fused, so a row's result never depends on its neighbours.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel, routine

TILE = 2 * simd.LANES  # four registers of float64, which hides the latency of the additions
WIDTH = 8
MOST_OWNERS = 8  # of one row
_LINE_BYTES = 64
_ROUND = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits


class Gaussians(NamedTuple):
    """A component's log density at x is offset - |whitener (x - mean)|² / 2."""

    means: np.ndarray  # (k, r)
    whiteners: np.ndarray  # (k, r, r), lower triangular
    full: np.ndarray  # (k,) bool; otherwise the whitener is diagonal
    offsets: np.ndarray  # (k,)


@routine
def _tiles(count: int, like: np.ndarray) -> np.ndarray:
    """(count, TILE), starting on a cache line. Loads that straddle two take far longer."""
    room = np.empty((count + 1) * TILE, like.dtype)
    start = -np.int64(room.ctypes.data) % _LINE_BYTES // room.itemsize
    return room[start : start + count * TILE].reshape(count, TILE)


@inline
def _filled(value: float, like: np.ndarray) -> Any:
    return simd.convert(simd.splat(value, TILE), like)


@inline
def _fill_tile(tile: np.ndarray, points: np.ndarray, start: int) -> int:
    count = min(TILE, len(points) - start)
    for lane in range(TILE):
        row = np.uint64(start + min(lane, count - 1))
        for axis in range(points.shape[1]):
            tile[np.uint64(axis), np.uint64(lane)] = points[row, np.uint64(axis)]
    return count


@inline
def _log_density(tile: np.ndarray, deltas: np.ndarray, components: Gaussians, number: int) -> Any:
    means, whiteners, component = components.means, components.whiteners, np.uint64(number)
    squared = _filled(0.0, tile)
    if components.full[component]:
        for axis in range(len(tile)):
            at = np.uint64(axis)
            delta = simd.load(tile, axis * TILE, TILE) - means[component, at]
            simd.store(deltas, axis * TILE, delta)
            z = delta * whiteners[component, at, at]
            for other in range(axis):
                z += (
                    simd.load(deltas, other * TILE, TILE)
                    * whiteners[component, at, np.uint64(other)]
                )
            squared += z * z
    else:
        for axis in range(len(tile)):
            at = np.uint64(axis)
            z = (simd.load(tile, axis * TILE, TILE) - means[component, at]) * whiteners[
                component, at, at
            ]
            squared += z * z
    return squared * -0.5 + components.offsets[component]


@kernel
def label_points(
    points: np.ndarray,
    components: Gaussians,
    clusters: np.ndarray,
    noise_level: float,
    noise_label: int,
    labels: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Label each point with the cluster of its densest component, or with `noise_label`.

    A component whose cluster is -1 counts as noise. The score is log(noise / densest other).
    It is computed in the type of the components.
    """
    tile = _tiles(points.shape[1], components.means)
    deltas = _tiles(points.shape[1], components.means)
    found = np.empty((2, TILE), components.means.dtype)
    for start in range(0, len(points), TILE):
        count = _fill_tile(tile, points, start)
        best, owner = _filled(-np.inf, tile), _filled(0.0, tile)
        noise = _filled(noise_level, tile)
        for component in range(len(clusters)):
            density = _log_density(tile, deltas, components, component)
            if clusters[component] < 0:
                noise = simd.maximum(density, noise)
            else:
                owner = simd.where(density > best, np.float64(clusters[component]), owner)
                best = simd.maximum(density, best)
        simd.store(found, 0, simd.where(best >= noise, owner, np.float64(noise_label)))
        simd.store(found, TILE, noise - best)
        for lane in range(count):
            labels[np.uint64(start + lane)] = np.int32(found[0, lane])
            scores[np.uint64(start + lane)] = found[1, lane]


@kernel
def raise_to_densities(
    points: np.ndarray, components: Gaussians, clusters: np.ndarray, logs: np.ndarray
) -> None:
    """Raise logs[point, cluster] to the log density of each of the cluster's components."""
    tile = _tiles(points.shape[1], components.means)
    deltas = _tiles(points.shape[1], components.means)
    found = np.empty(TILE, components.means.dtype)
    for start in range(0, len(points), TILE):
        count = _fill_tile(tile, points, start)
        for component, cluster in enumerate(clusters):
            simd.store(found, 0, _log_density(tile, deltas, components, component))
            for lane in range(count):
                logs[start + lane, cluster] = max(logs[start + lane, cluster], found[lane])


@inline
def _offer(
    owners: np.ndarray, shares: np.ndarray, row: int, n: int, component: int, log: float
) -> int:
    """Add an owner to a row that has `n`, in place of its weakest if it is full."""
    at = n
    if n == MOST_OWNERS:
        at = 0
        for other in range(1, n):
            if shares[row, other] < shares[row, at]:
                at = other
        if log <= shares[row, at]:
            return n
    owners[row, at], shares[row, at] = component, log
    return min(n + 1, MOST_OWNERS)


@kernel
def share_points(
    points: np.ndarray,
    components: Gaussians,
    noise_level: float,
    reach: float,
    owners: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Share each point among the components whose log density is within `reach` of the highest.

    Row i gets counts[i] owners, of which number k is the noise, and shares that add up to 1.
    `peaks` gets the highest log density, which belongs to the greatest share.
    """
    k = len(components.offsets)
    tile = _tiles(points.shape[1], components.means)
    deltas = _tiles(points.shape[1], components.means)
    densities = _tiles(k + 2, components.means)
    simd.store(densities, k * TILE, simd.splat(noise_level, TILE))
    for start in range(0, len(points), TILE):
        count = _fill_tile(tile, points, start)
        best = simd.splat(noise_level, TILE)
        for component in range(k):
            density = _log_density(tile, deltas, components, component)
            simd.store(densities, component * TILE, density)
            best = simd.maximum(density, best)
        simd.store(densities, (k + 1) * TILE, best)
        for row in range(start, start + count):
            counts[row] = 0
        for component in range(k + 1):
            lanes = simd.bits(simd.load(densities, component * TILE, TILE) >= best - reach)
            lanes &= (1 << count) - 1
            while lanes:
                lane = simd.lowest_bit(lanes)
                lanes &= lanes - 1
                row = start + lane
                log = densities[component, lane]
                counts[row] = _offer(owners, shares, row, counts[row], component, log)
        for row in range(start, start + count):
            peaks[row] = densities[k + 1, row - start]
            total = 0.0
            for at in range(counts[row]):
                gap = shares[row, at] - peaks[row]
                shares[row, at] = math.exp(gap) if gap else 1.0
                total += shares[row, at]
            for at in range(counts[row]):
                shares[row, at] /= total


@kernel
def add_moments(
    points: np.ndarray,
    weights: np.ndarray,
    owners: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    scales: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add round(weight × share × z zᵀ) to each owner's moments, where z = (scale (x - mean), 1).

    `moments` is (k + 1, r + 1, r + 1 rounded up to WIDTH); the lower triangles are filled.
    The noise gets its count only.
    """
    k, r = means.shape
    stride = moments.shape[2]
    z = np.zeros(stride)
    z[r] = 1.0
    zero = simd.reinterpret(_ROUND, np.int64)
    for row in range(len(points)):
        for at in range(counts[row]):
            component, weight = np.int64(owners[row, at]), weights[row] * shares[row, at]
            if component == k:
                moments[k, r, r] += simd.reinterpret(weight + _ROUND, np.int64) - zero
                continue
            for axis in range(np.uint64(r)):
                z[axis] = (points[row, axis] - means[component, axis]) * scales[component, axis]
            for first in range(0, r + 1, WIDTH):
                weighted = simd.load(z, first, WIDTH) * weight
                for other in range(first, r + 1):
                    term = simd.reinterpret(weighted * z[np.uint64(other)] + _ROUND, np.int64)
                    offset = (component * (r + 1) + other) * stride + first
                    simd.store(moments, offset, simd.load(moments, offset, WIDTH) + (term - zero))


@kernel
def add_overlaps(
    weights: np.ndarray,
    owners: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    """Add to overlaps[a, b] or [b, a] the entropy that the shares would lose if a and b were one.

    The diagonal gets each owner's own entropy.
    """
    entropies = np.empty(MOST_OWNERS)
    for row in range(len(counts)):
        if counts[row] == 1:
            continue
        for at in range(counts[row]):
            component, share = owners[row, at], shares[row, at]
            entropies[at] = -share * math.log(share)
            overlaps[component, component] += np.int64(weights[row] * entropies[at])
            for before in range(at):
                both = share + shares[row, before]
                if both > 0.05:
                    lost = entropies[at] + entropies[before] + both * math.log(both)
                    overlaps[component, owners[row, before]] += np.int64(weights[row] * lost)


@kernel
def add_profiles(
    points: np.ndarray,
    weights: np.ndarray,
    components: Gaussians,
    starts: np.ndarray,
    directions: np.ndarray,
    grids: np.ndarray,
    squared_radius: float,
    histograms: np.ndarray,
) -> None:
    """Histograms along lines that leave the components' centres, in each one's whitened units.

    Component p has the profiles starts[p] to starts[p + 1]. A point lies t = direction · (x - mean)
    along one, in bin (t - grid[0]) × grid[1]. It counts K = (1 - (distance from the axis /
    radius)²)² times its weight in histograms[profile, 0], and K² times in histograms[profile, 1].
    """
    n_bins = histograms.shape[2]
    tile = _tiles(points.shape[1], components.means)
    deltas = _tiles(points.shape[1], components.means)
    found = np.empty((2, TILE))
    for start in range(0, len(points), TILE):
        count = _fill_tile(tile, points, start)
        for component in range(len(starts) - 1):
            if starts[component] == starts[component + 1]:
                continue
            squared = (
                _log_density(tile, deltas, components, component) - components.offsets[component]
            ) * -2.0
            for profile in range(starts[component], starts[component + 1]):
                along = simd.splat(0.0, TILE)
                for axis in range(len(tile)):
                    delta = simd.load(tile, axis * TILE, TILE) - components.means[component, axis]
                    along += delta * directions[profile, axis]
                near = (along * along - squared) * (1 / squared_radius) + 1.0
                place = (along - grids[profile, 0]) * grids[profile, 1]
                lanes = simd.bits((near > 0.0) & (place >= 0.0) & (place < np.float64(n_bins)))
                lanes &= (1 << count) - 1
                simd.store(found, 0, near * near)
                simd.store(found, TILE, place)
                while lanes:
                    lane = simd.lowest_bit(lanes)
                    lanes &= lanes - 1
                    weight, at = weights[start + lane] * found[0, lane], int(found[1, lane])
                    histograms[profile, 0, at] += np.int64(weight)
                    histograms[profile, 1, at] += np.int64(weight * found[0, lane])


@kernel
def add_scatters(
    deltas: np.ndarray, weights: np.ndarray, groups: np.ndarray, scatters: np.ndarray
) -> None:
    """Add weight × delta deltaᵀ to each group's scatter matrix."""
    r = np.uint64(deltas.shape[1])
    for row in range(np.uint64(len(deltas))):
        group = np.uint64(groups[row])
        for first in range(r):
            for second in range(r):
                product = deltas[row, first] * deltas[row, second]
                scatters[group, first, second] += weights[row] * product


@kernel
def whiten(covariances: np.ndarray, whiteners: np.ndarray) -> None:
    """The inverse Cholesky factors of positive definite matrices, written over zeros."""
    r = covariances.shape[1]
    factor = np.empty(r)
    for component in range(len(covariances)):
        covariance, whitener = covariances[component], whiteners[component]
        for row in range(r):
            left = covariance[row, row]
            for before in range(np.uint64(row)):
                total = 0.0
                for axis in range(before + np.uint64(1)):
                    total += whitener[before, axis] * covariance[row, axis]
                factor[before] = total
                left -= total * total
            scale = 1 / math.sqrt(max(left, 1e-12 * covariance[row, row]))
            for before in range(np.uint64(row)):
                step = factor[before] * scale
                for axis in range(before + np.uint64(1)):
                    whitener[row, axis] -= step * whitener[before, axis]
            whitener[row, row] = scale
