"""Components of the data as summaries: a count, a mean and a scatter matrix each."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcluster.kernels.clubs import assign as clubs_assign

_PRIOR_ROWS = 5.0  # the weight of a simpler shape in each estimate
# The criterion's log N is too cheap for small components, which are the best of many tries.
_SEARCH_COST = 3.0
# The variance of n rows is at most 1 + _DOUBT / n times too small by chance, unless they are so
# few that they may be one heavy row.
_DOUBT, _FEW_ROWS = 1e4, 50
_LOG_2PI = math.log(2 * math.pi)


@dataclass
class Components:
    numbers: np.ndarray  # as `History` names them
    counts: np.ndarray  # (k,)
    means: np.ndarray  # (k, r)
    scatters: np.ndarray  # (k, r, r), about the means

    @classmethod
    def from_variances(
        cls, numbers: np.ndarray, counts: np.ndarray, means: np.ndarray, variances: np.ndarray
    ) -> Components:
        return cls(numbers, counts, means, diagonal_matrices(variances * counts[:, None]))

    @classmethod
    def of_groups(cls, points: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Components:
        """The summary of each group of points. The groups are numbered from 0, without gaps."""
        counts, r = np.bincount(groups, weights).astype(float), points.shape[1]
        means = np.column_stack([np.bincount(groups, weights * it) for it in points.T])
        means = means / counts[:, None]
        scatters = np.zeros((len(counts), r, r))
        clubs_assign.add_scatters(points - means[groups], weights, groups, scatters)
        return cls(np.arange(len(counts)), counts, means, scatters)

    @classmethod
    def join(cls, parts: list[Components]) -> Components:
        return cls(*map(np.concatenate, zip(*(vars(it).values() for it in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, chosen: np.ndarray) -> Components:
        return Components(*(values[chosen] for values in vars(self).values()))

    def __add__(self, more: Components) -> Components:
        return Components.join([self, more])

    @property
    def variances(self) -> np.ndarray:
        return np.maximum(diagonals(self.scatters), 0) / self.counts[:, None]

    @property
    def covariances(self) -> np.ndarray:
        return np.asarray(self.scatters / self.counts[:, None, None])

    def merged(self, first: np.ndarray, second: np.ndarray) -> Components:
        """The unions of pairs, under the first component's number."""
        counts = self.counts[first] + self.counts[second]
        share = self.counts[second] / counts
        delta = self.means[second] - self.means[first]
        weighted = delta * (self.counts[first] * share)[:, None]
        scatters = self.scatters[first] + self.scatters[second]
        scatters += weighted[:, :, None] * delta[:, None, :]
        return Components(
            self.numbers[first], counts, self.means[first] + share[:, None] * delta, scatters
        )

    def pooled(self, groups: np.ndarray, n_groups: int) -> Components:
        """The union of each group, numbered as the groups are. Group -1 is left out."""
        members, groups = self[groups >= 0], groups[groups >= 0]
        counts = np.bincount(groups, members.counts, n_groups).astype(float)
        means = np.zeros((n_groups, self.means.shape[1]))
        np.add.at(means, groups, members.means * (members.counts / counts[groups])[:, None])
        delta = members.means - means[groups]
        between = members.counts[:, None, None] * delta[:, :, None] * delta[:, None, :]
        scatters = np.zeros((n_groups, *self.scatters.shape[1:]))
        np.add.at(scatters, groups, members.scatters + between)
        return Components(np.arange(n_groups), counts, means, scatters)

    def typical_variance(self, least: np.ndarray) -> np.ndarray:
        """On each axis, the median over rows: components of noise are many, but small."""
        if not len(self):
            return least
        variances = self.variances + least
        order = np.argsort(variances, axis=0, kind="stable")
        middle = (self.counts[order].cumsum(axis=0) < self.counts.sum() / 2).sum(axis=0)
        axes = np.arange(len(least))
        return np.asarray(variances[order[middle, axes], axes])


class Shapes(NamedTuple):
    """The Gaussian that describes each component best for its number of parameters."""

    covariances: np.ndarray  # (k, r, r)
    whiteners: np.ndarray
    full: np.ndarray  # bool; otherwise diagonal
    log_peaks: np.ndarray  # the log density at the mean, for a total mass of 1
    likelihoods: (
        np.ndarray
    )  # the log likelihood of the component's rows, with N log N for its share
    penalties: np.ndarray  # the Bayesian information criterion's

    @property
    def scores(self) -> np.ndarray:
        return np.asarray(self.likelihoods - self.penalties)


def fit_shapes(components: Components, typical: np.ndarray, least: np.ndarray) -> Shapes:
    """Choose among a multiple of the typical variances, free variances, and a full covariance.

    Each is shrunk towards the one before, at the component's own scale, so a tight cluster among
    broad ones stays tight.
    """
    counts, r = components.counts, len(least)
    n, variances = counts[:, None], components.variances + least
    ratios = variances / typical
    scaled = typical * (n * ratios.mean(axis=1, keepdims=True) + 0.5) / (n + 0.5)
    usual = typical * (n * np.sort(ratios, axis=1)[:, r // 2, None] + 0.5) / (n + 0.5)
    usual = np.minimum(usual, np.where(n < _FEW_ROWS, np.inf, variances * (1 + _DOUBT / n)))
    free = (n * variances + _PRIOR_ROWS * usual) / (n + _PRIOR_ROWS)
    simple = np.stack([scaled, free]) + least
    log_determinants = np.log(simple).sum(axis=2)
    spreads = (variances / simple).sum(axis=2)

    prior = _PRIOR_ROWS * simple[1]
    covariances = components.scatters + diagonal_matrices(2 * n * least + prior)
    covariances /= (counts + _PRIOR_ROWS)[:, None, None]
    whiteners = np.zeros_like(covariances)
    clubs_assign.whiten(covariances, whiteners)
    precisions = np.einsum("kab,kab->kb", whiteners, whiteners)
    spread = ((counts + _PRIOR_ROWS) * r - (precisions * (prior + n * least)).sum(axis=1)) / counts
    log_determinant = -2 * np.log(diagonals(whiteners)).sum(axis=1)

    log_peaks = -0.5 * (np.vstack([log_determinants, log_determinant]) + r * _LOG_2PI)
    likelihoods = counts * (np.log(counts) + log_peaks - 0.5 * np.vstack([spreads, spread]))
    n_parameters = np.array([r + 2, 2 * r + 1, r * (r + 3) / 2 + 1])
    penalties = 0.5 * n_parameters[:, None] * (np.log1p(counts) + _SEARCH_COST)
    scores = likelihoods - penalties
    scores[2, (counts <= 2 * r) | (r == 1)] = -np.inf
    kind, each = scores.argmax(axis=0), np.arange(len(components))
    full = kind == 2
    diagonal = simple[kind[~full], each[~full]]
    covariances[~full] = diagonal_matrices(diagonal)
    whiteners[~full] = diagonal_matrices(diagonal**-0.5)
    chosen = (values[kind, each] for values in (log_peaks, likelihoods, penalties))
    return Shapes(covariances, whiteners, full, *chosen)


def diagonals(matrices: np.ndarray) -> np.ndarray:
    return np.diagonal(matrices, axis1=1, axis2=2)


def diagonal_matrices(values: np.ndarray) -> np.ndarray:
    k, r = values.shape
    matrices = np.zeros((k, r * r))
    matrices[:, :: r + 1] = values
    return matrices.reshape(k, r, r)
