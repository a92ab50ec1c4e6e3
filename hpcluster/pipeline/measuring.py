"""The pass that measures each cluster for the report: its radius, and its nearest rows."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.exact import FixedPoint
from hpcluster.kernels.base.deviations import MOST_BITS, add_squared_deviations
from hpcluster.kmeans.nearest import Costs
from hpcluster.metrics import METRICS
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
    costs, nearest = Costs(centers, metric), Shortlist(np.minimum(sizes, N_NEAREST))
    middle = np.einsum("i,ij->j", sizes / n_rows, centers)  # BLAS would round by its threads
    reach = np.maximum(np.abs(survey.high - middle), np.abs(survey.low - middle))
    reach[reach < np.finfo(float).tiny ** 0.5] = 1.0
    columns = (_SparseColumns if shard.sparse else _DenseColumns)(middle, reach, n_rows)
    # No metric exceeds twice the sum of the absolute differences.
    farthest = 2 * d * (survey.largest + max(centers.max(), -centers.min())) or 1.0
    lengths = FixedPoint(farthest, farthest * _PRECISION, n_rows)
    n_limbs = lengths.zeros(k, 1).size

    def visit(block: Block, totals: np.ndarray) -> None:
        rows, labels = block.rows, block.labels
        distances = metric.distances(costs.own(rows, np.maximum(labels, 0)))
        lengths.add(totals[:n_limbs].reshape(k, -1, 1), distances[:, None], labels=labels)
        nearest.offer(distances, rows_in_source(block), labels)
        columns.add(totals[n_limbs:], rows, labels)

    totals = shard.sum(lambda: np.zeros(n_limbs + columns.size, np.int64), visit)
    radii = lengths.to_floats(totals[:n_limbs].reshape(k, -1, 1))[:, 0] / np.maximum(sizes, 1)
    labels, rows, _ = nearest.winners(shard.group)
    table = np.full((k, N_NEAREST), -1)
    table[labels, np.arange(len(labels)) - np.searchsorted(labels, labels)] = rows
    return Measures(radii, table, columns.deviations(totals[n_limbs:]))


class _DenseColumns:
    """Sums of squared deviations from `middle`, none of which is further from it than `reach`."""

    def __init__(self, middle: np.ndarray, reach: np.ndarray, n_rows: int) -> None:
        bits = min(MOST_BITS, 62 - n_rows.bit_length())
        self._middle, self._gain, self._n_rows = middle, 2.0 ** (bits // 2) / reach, n_rows
        self.size = len(middle)

    def add(self, totals: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
        add_squared_deviations(totals, rows, labels, self._middle, self._gain)

    def deviations(self, totals: np.ndarray) -> np.ndarray:
        return np.sqrt(totals / self._n_rows) / self._gain


class _SparseColumns:
    """As `_DenseColumns`. One reach serves all columns, so the sums need more bits."""

    def __init__(self, middle: np.ndarray, reach: np.ndarray, n_rows: int) -> None:
        self._middle, self._n_rows, largest = middle, n_rows, float(reach.max()) ** 2
        self._format = FixedPoint(largest, largest * _PRECISION, n_rows)
        self._shape = self._format.zeros(len(middle), 1).shape
        self.size = len(middle) + math.prod(self._shape)

    def add(self, totals: np.ndarray, rows: Csr, labels: np.ndarray) -> None:
        if labels.min(initial=0) < 0:
            rows = rows.take(np.flatnonzero(labels >= 0))
        d, squares = len(self._middle), np.square(rows.data - self._middle[rows.indices])
        totals[:d] += np.bincount(rows.indices, minlength=d)
        self._format.add(totals[d:].reshape(self._shape), squares[:, None], labels=rows.indices)

    def deviations(self, totals: np.ndarray) -> np.ndarray:
        d = len(self._middle)
        of_stored = self._format.to_floats(totals[d:].reshape(self._shape))[:, 0]
        of_zeros = (self._n_rows - totals[:d]) * np.square(self._middle)
        return np.sqrt((of_stored + of_zeros) / self._n_rows)
