"""The pass that measures each cluster for the report: its radius, and its nearest rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hpcluster.exact import FixedPoint
from hpcluster.kernels.base.measures import MOST_BITS, measure_rows
from hpcluster.kmeans.nearest import Costs
from hpcluster.metrics import METRICS, Metric
from hpcluster.model import Model
from hpcluster.result import Measures
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard
from hpcluster.shard.shortlist import Shortlist, rows_in_source
from hpcluster.source import Csr

N_NEAREST = 3
_PRECISION = 2.0**-64  # of a sum, as a share of its largest possible term


def measure_clusters(shard: Shard, model: Model) -> Measures:
    """Collective. Replicated, and the same on any ranks. Weights do not count."""
    centers, sizes, metric = model.centers, model.sizes, METRICS[model.metric]
    (k, d), n_rows, survey = centers.shape, max(int(sizes.sum()), 1), shard.survey
    nearest = Shortlist(np.minimum(sizes, N_NEAREST))
    middle = np.einsum("i,ij->j", sizes / n_rows, centers)  # BLAS would round by its threads
    reach = np.maximum(np.abs(survey.high - middle), np.abs(survey.low - middle))
    reach[reach < np.finfo(float).tiny ** 0.5] = 1.0
    # No metric exceeds twice the sum of the absolute differences.
    farthest = 2 * d * (survey.largest + max(centers.max(), -centers.min())) or 1.0
    lengths = FixedPoint(farthest, farthest * _PRECISION, n_rows)
    n_limbs = lengths.zeros(k, 1).size
    kind = _SparseRows if shard.sparse else _DenseRows
    gauge = kind(centers, metric, lengths, middle, reach, n_rows)

    def visit(block: Block, totals: np.ndarray) -> None:
        labels, limits = block.labels, nearest.limits()
        near, distances = gauge.add(totals[:n_limbs], totals[n_limbs:], block.rows, labels, limits)
        nearest.offer(distances, rows_in_source(block)[near], labels[near])

    totals = shard.sum(lambda: np.zeros(n_limbs + gauge.size, np.int64), visit)
    radii = lengths.to_floats(totals[:n_limbs].reshape(k, -1, 1))[:, 0] / np.maximum(sizes, 1)
    labels, rows, _ = nearest.winners(shard.group)
    table = np.full((k, N_NEAREST), -1)
    table[labels, np.arange(len(labels)) - np.searchsorted(labels, labels)] = rows
    return Measures(radii, table, gauge.deviations(totals[n_limbs:]))


@dataclass
class _Rows:
    """Sums of distances from the centres, and of squared deviations from the `middle`.

    `add` also returns the places and distances of the rows within their cluster's limit.
    """

    centers: np.ndarray
    metric: Metric
    lengths: FixedPoint
    middle: np.ndarray
    reach: np.ndarray  # no value is further from the middle
    n_rows: int


@dataclass
class _DenseRows(_Rows):
    """Its sums are whole numbers of one unit for each column."""

    def __post_init__(self) -> None:
        bits = min(MOST_BITS, 62 - self.n_rows.bit_length())
        self._gain, self.size = 2.0 ** (bits // 2) / self.reach, len(self.middle)

    def add(
        self,
        limbs: np.ndarray,
        totals: np.ndarray,
        rows: np.ndarray,
        labels: np.ndarray,
        limits: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        metric = self.metric.code, self.metric.cost_is_square, float(self.metric.inertia_per_cost)
        near, distances = np.empty(len(labels), np.int64), np.empty(len(labels))
        sums = self.middle, self._gain, totals, self.lengths.magic, limbs
        count = measure_rows(rows, labels, self.centers, metric, *sums, limits, near, distances)
        return near[:count], distances[:count]

    def deviations(self, totals: np.ndarray) -> np.ndarray:
        return np.sqrt(totals / self.n_rows) / self._gain


@dataclass
class _SparseRows(_Rows):
    """One reach serves all columns, so the sums need more bits."""

    def __post_init__(self) -> None:
        largest, self._costs = float(self.reach.max()) ** 2, Costs(self.centers, self.metric)
        self._format = FixedPoint(largest, largest * _PRECISION, self.n_rows)
        self._shape = self._format.zeros(len(self.middle), 1).shape
        self.size = len(self.middle) + math.prod(self._shape)

    def add(
        self,
        limbs: np.ndarray,
        totals: np.ndarray,
        rows: Csr,
        labels: np.ndarray,
        limits: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        distances = self.metric.distances(self._costs.own(rows, np.maximum(labels, 0)))
        self.lengths.add(limbs.reshape(len(limits), -1, 1), distances[:, None], labels=labels)
        near = np.flatnonzero(distances <= limits[labels])
        if labels.min(initial=0) < 0:
            rows = rows.take(np.flatnonzero(labels >= 0))
        d, squares = len(self.middle), np.square(rows.data - self.middle[rows.indices])
        totals[:d] += np.bincount(rows.indices, minlength=d)
        self._format.add(totals[d:].reshape(self._shape), squares[:, None], labels=rows.indices)
        return near, distances[near]

    def deviations(self, totals: np.ndarray) -> np.ndarray:
        d = len(self.middle)
        of_stored = self._format.to_floats(totals[d:].reshape(self._shape))[:, 0]
        of_zeros = (self.n_rows - totals[:d]) * np.square(self.middle)
        return np.sqrt((of_stored + of_zeros) / self.n_rows)
