"""Gaussian components over even noise: what gives points to clusters, under both rule sets."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpcluster.clubs.components import Components, diagonal_matrices, diagonals
from hpcluster.clubs.index import ComponentIndex
from hpcluster.kernels.clubs import assign as clubs_assign
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

REACH = 6.0  # a component whose log density is further below the highest gets no share
_EXPECTED = 0.9997  # of a Gaussian's rows; the farther ones are odd
_RIDGE = 2e-6
_MOST_UNINDEXED = 512  # it is quicker to try so few components in turn than to search a tree


class Shares(NamedTuple):
    """Who owns each point; owner k is the noise. Only the first counts[i] entries of row i hold."""

    owners: np.ndarray
    shares: np.ndarray
    counts: np.ndarray


@dataclass
class Mixture:
    """A component's log density at x is offset - |whitener (x - mean)|² / 2."""

    means: np.ndarray  # (k, r)
    whiteners: np.ndarray  # (k, r, r), lower triangular
    full: np.ndarray  # (k,) bool; otherwise the whitener is diagonal
    offsets: np.ndarray
    clusters: np.ndarray  # (k,) each component's label; -1 for a component of the background
    noise_level: float  # the log density of the noise
    noise_label: int = -1  # 0 in a model of version 0.1.0 that found no structure

    @property
    def gaussians(self) -> clubs_assign.Gaussians:
        return clubs_assign.Gaussians(self.means, self.whiteners, self.full, self.offsets)

    @functools.cached_property
    def _narrowed(self) -> clubs_assign.Gaussians:
        """In float32, which labels twice as fast, unless its rounding would matter."""
        magnitudes = np.abs(self.whiteners) * (np.abs(self.means[:, None]) + 1e-20)
        if magnitudes.max(initial=0) > 1e4 or np.abs(self.means).max(initial=0) > 1e20:
            return self.gaussians
        means, whiteners, offsets = (
            it.astype(np.float32) for it in (self.means, self.whiteners, self.offsets)
        )
        return clubs_assign.Gaussians(means, whiteners, self.full, offsets)

    @property
    def n_clusters(self) -> int:
        return len(np.unique(self.clusters[self.clusters >= 0]))

    def label(self, points: np.ndarray, scored: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Each point's label, and its outlier score, which is positive just for an outlier.

        Unless they are `scored`, outliers may get a score of inf, which is quicker to find.
        """
        if len(self.clusters) <= _MOST_UNINDEXED:
            return self._label_by_all(points)
        gaussians, noise = self._narrowed, np.full(len(points), self.noise_level)
        noise = self._indices[0].densest(points, noise.astype(gaussians.means.dtype))[0]
        best, owners = self._indices[1].densest(points, noise)
        labels = np.append(self.clusters, np.int32(self.noise_label))[owners]
        scores = np.where(owners < 0, np.inf, noise - best).astype(np.float64)
        if scored or self.noise_label >= 0:
            scores[owners < 0] = self._label_by_all(points[owners < 0])[1]
        return labels, scores

    def _label_by_all(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels, scores = np.empty(len(points), np.int32), np.empty(len(points))
        noise = float(self.noise_level), int(self.noise_label)
        clubs_assign.label_points(points, self._narrowed, self.clusters, *noise, labels, scores)
        return labels, scores if self.noise_label < 0 else np.minimum(scores, 0)

    @functools.cached_property
    def _indices(self) -> list[ComponentIndex]:
        """Of the background's components, and of the clusters'."""
        kinds = self.clusters < 0, self.clusters >= 0
        return [ComponentIndex(self._narrowed, np.flatnonzero(it), self.factors()) for it in kinds]

    def probabilities(self, points: np.ndarray, n_clusters: int) -> np.ndarray:
        """(n, n_clusters + 1), the noise last: in proportion to each one's densest component."""
        logs = np.full((len(points), n_clusters + 1), -np.inf, self._narrowed.means.dtype)
        logs[:, -1] = self.noise_level if self.noise_label < 0 else -np.inf
        clubs_assign.raise_to_densities(points, self._narrowed, self.clusters, logs)
        densities = np.exp((logs - logs.max(axis=1, keepdims=True)).astype(np.float64))
        return np.asarray(densities / densities.sum(axis=1, keepdims=True))

    def owners(self, points: np.ndarray) -> np.ndarray:
        """The densest component at each point, or -1 for an outlier."""
        numbers = np.where(self.clusters < 0, -1, np.arange(len(self.clusters))).astype(np.int32)
        return replace(self, clusters=numbers).label(points, False)[0].astype(np.int64)

    def odd(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Flags the outliers, and the points far out in their cluster's tail.

        A cluster too small for the sample is among them, even where a large one claims its rows.
        """
        return np.asarray(scores > self._odd_scores.take(labels))

    @functools.cached_property
    def _odd_scores(self) -> np.ndarray:
        lowest = np.full(self.clusters.max(initial=-1) + 2, np.inf)
        np.minimum.at(lowest, self.clusters, self.offsets)
        tail = chi_squared_quantile(_EXPECTED, self.means.shape[1]) / 2
        scores = self.noise_level - lowest + tail
        scores[-1] = -np.inf  # for label -1
        return scores

    def share(self, points: np.ndarray, reach: float = REACH) -> tuple[Shares, np.ndarray]:
        """Each point's owners, and the log density of the strongest."""
        shape = len(points), clubs_assign.MOST_OWNERS
        shares = Shares(np.empty(shape, np.int16), np.zeros(shape), np.empty(len(points), np.int8))
        peaks = np.empty(len(points))
        level = float(self.noise_level)
        clubs_assign.share_points(points, self.gaussians, level, reach, *shares, peaks)
        return shares, peaks

    def log_density(self, points: np.ndarray) -> np.ndarray:
        shares, peaks = self.share(points)
        return np.asarray(peaks - np.log(shares.shares.max(axis=1)))

    def factors(self) -> np.ndarray:
        """The covariances' Cholesky factors, which are the inverses of the whiteners."""
        factors = diagonal_matrices(1 / diagonals(self.whiteners))
        factors[self.full] = _inverses(self.whiteners[self.full])
        return factors

    def inverse_deviations(self) -> np.ndarray:
        """One over each component's standard deviation on each axis."""
        scales = diagonals(self.whiteners).copy()
        scales[self.full] = 1 / np.sqrt(np.square(_inverses(self.whiteners[self.full])).sum(axis=2))
        return scales

    def subset(self, chosen: np.ndarray) -> Mixture:
        means, whiteners, full, offsets = (values[chosen] for values in self.gaussians)
        noise = self.noise_level, self.noise_label
        return Mixture(means, whiteners, full, offsets, self.clusters[chosen], *noise)

    @classmethod
    def join(cls, parts: list[Mixture], noise_level: float) -> Mixture:
        """The clusters of all, numbered one part after another."""
        means, whiteners, full, offsets = map(
            np.concatenate, zip(*(it.gaussians for it in parts), strict=True)
        )
        starts = np.cumsum([0, *(it.clusters.max(initial=-1) + 1 for it in parts)])
        clusters = [
            np.where(it.clusters < 0, -1, it.clusters + at)
            for it, at in zip(parts, starts, strict=False)
        ]
        return cls(
            means, whiteners, full, offsets, np.concatenate(clusters).astype(np.int32), noise_level
        )


def _inverses(triangles: np.ndarray) -> np.ndarray:
    """Of lower triangular matrices, by forward substitution."""
    inverses = np.zeros_like(triangles)
    for row in range(triangles.shape[1] if len(triangles) else 0):
        inverses[:, row] = -(triangles[:, row, :row, None] * inverses[:, :row]).sum(axis=1)
        inverses[:, row, row] = 1.0
        inverses[:, row] /= triangles[:, row, row, None]
    return inverses


@functools.cache
def chi_squared_quantile(share: float, degrees: int) -> float:
    """By bisection on the incomplete gamma series, as SciPy is slow to import."""
    shape, low, high = degrees / 2, 0.0, 40.0 + 2 * degrees
    for _ in range(50):
        half = (low + high) / 4
        terms = np.cumprod(half / (shape + np.arange(1, 400)))
        below = (1 + terms.sum()) * math.exp(shape * math.log(half) - half - math.lgamma(shape + 1))
        low, high = (2 * half, high) if below < share else (low, 2 * half)
    return low


class Assignment(NamedTuple):
    """What one pass gave to each component."""

    components: Components
    noise: float
    # (k + 1, k + 1), the noise last: the entropy lost by joining two; the diagonal is each one's.
    overlaps: np.ndarray


Batches = Callable[[Block], Iterator[tuple[np.ndarray, np.ndarray]]]


def assign(
    shard: Shard, batches: Batches, unit: float, mixture: Mixture, reach: float, overlap: bool
) -> Assignment:
    """Collective. Share the (points, weights) of each block's batches; a weight of 1 is `unit`.

    Components that get nothing have a count of 0. The components are numbered from 0.
    """
    k, r = mixture.means.shape
    shape = (k + 1, r + 1, r + 1 + -(r + 1) % clubs_assign.WIDTH)
    size, side = int(np.prod(shape)), (k + 1) * overlap
    # In units of each component's own spread, a fixed point keeps its precision at any scale.
    scales = mixture.inverse_deviations()

    def add(block: Block, sums: np.ndarray) -> None:
        moments, overlaps = sums[:size].reshape(shape), sums[size:].reshape(side, side)
        for points, weights in batches(block):
            shares, _ = mixture.share(points, reach)
            clubs_assign.add_moments(points, weights, *shares, mixture.means, scales, moments)
            if overlap:
                clubs_assign.add_overlaps(weights, *shares, overlaps)

    sums = shard.sum(lambda: np.zeros(size + side * side, np.int64), add) / unit
    moments, overlaps = sums[:size].reshape(shape), sums[size:].reshape(side, side)
    counts, totals, products = moments[:k, r, r], moments[:k, r, :r], moments[:k, :r, :r]
    shifts = totals / np.maximum(counts, 1e-9)[:, None]
    scatters = np.where(np.tri(r, dtype=bool), products, products.transpose(0, 2, 1))
    scatters -= totals[:, :, None] * shifts[:, None, :]
    # A ridge above the sums' rounding keeps a collapsing component's scatter positive definite.
    scatters += diagonal_matrices(_RIDGE * (counts[:, None] + diagonals(products)))
    scatters /= scales[:, :, None] * scales[:, None, :]
    components = Components(np.arange(k), counts.copy(), mixture.means + shifts / scales, scatters)
    overlaps = overlaps + overlaps.T - np.diag(np.diag(overlaps))
    return Assignment(components, float(moments[k, r, r]), overlaps)
