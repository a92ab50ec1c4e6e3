"""The covariance of the rows on all ranks, or its products, with the same bits on any ranks.

Each row's share of a sum is rounded to a whole number of units, and so they add in any order.
Sparse rows are centred only in the arithmetic, and stay sparse.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcluster.core.aligned import aligned_zeros
from hpcluster.kernels.preparation import products
from hpcluster.kernels.preparation.products import PADDING
from hpcluster.preparation.algebra import padded, product, repeated
from hpcluster.preparation.entries import span_of
from hpcluster.preparation.moments import Moments, Passes
from hpcluster.source import Csr, Rows

_TERM_BITS, _SUM_BITS = 50, 62
_DENSE_VALUES = 1 << 17  # in a batch of rows, which then stays in cache
_LEAST_DENSE_ROWS = 32
_SPARSE_VALUES = 1 << 17  # in the products of a batch of sparse rows
_LEAST_SPARSE_ROWS = 256


def dense_batch_rows(width: int) -> int:
    return max(_DENSE_VALUES // width, _LEAST_DENSE_ROWS)


def batches(rows: Rows, width: int) -> Iterator[tuple[slice, Rows]]:
    """Parts of the rows that suit a product with `width` columns."""
    if isinstance(rows, Csr):
        size = max(_SPARSE_VALUES // width, _LEAST_SPARSE_ROWS)
    else:
        size = dense_batch_rows(max(rows.shape[1], width))
    for start in range(0, rows.shape[0], size):
        yield slice(start, start + size), span_of(rows, start, start + size)


class Covariance:
    """Of the `chosen` columns that vary, which are `used`. Building one is collective."""

    def __init__(self, rows: Passes, chosen: np.ndarray) -> None:
        moments = Moments(rows)
        low, high, full = moments.bounds
        self._rows, self.means, self.used = rows, moments.means, chosen & (high > low)
        # What is taken from stored values. The rest of the mean is taken from each row's product.
        self._shift = np.where(full, self.means, 0.0)
        # Powers of two, which exceed any value's distance from its mean.
        self._units = np.ldexp(1.0 * self.used, np.maximum(np.frexp(high - low)[1], -1000))
        self._scales = self.used / np.where(self.used, self._units, 1.0)
        self._bits = min(_TERM_BITS, _SUM_BITS - rows.survey.n_rows.bit_length()) // 2 * 2
        self._heaviest = rows.survey.largest_weight or 1.0
        self._per_unit = 2.0**-self._bits * (self._heaviest / moments.weight)

    def whole(self) -> np.ndarray:
        """Collective. The (d, d) matrix, from one pass."""
        d = self._rows.n_features
        if self._rows.sparse:
            upper = self.times(np.diag(1.0 * self.used))
        else:
            scales, width = self._scales * 2.0 ** (self._bits // 2), d + -d % PADDING

            def add(block: Any, sums: np.ndarray) -> None:
                for part, some in batches(block.rows, width):
                    centred = padded(self._centred(some, block.weights[part], scales))
                    products.add_product(sums, centred, centred, True, True)

            sums = self._rows.sum(lambda: aligned_zeros((d, width), np.int64), add)
            upper = sums[:, :d] * self._per_unit * self._units[:, None] * self._units
        return np.triu(upper) + np.triu(upper, 1).T

    def times(self, directions: np.ndarray) -> np.ndarray:
        """Collective. The product with (d, b) directions that are zero in unused columns."""
        reach = product(self._units[None], np.abs(directions))[0]  # of any row along each
        reach[reach == 0] = 1
        if self._rows.sparse:
            right = padded(directions * (2.0**self._bits / reach))
            start = -product((self.means - self._shift)[None], right)
        else:
            right = padded(directions * self._units[:, None] / reach * 2.0**self._bits)

        def add(block: Any, sums: np.ndarray) -> None:
            for part, some in batches(block.rows, right.shape[1]):
                if isinstance(some, Csr):
                    self._add_sparse(sums, some, block.weights[part], right, start)
                else:
                    centred = self._centred(some, block.weights[part], self._scales)
                    products.add_product(sums, centred, product(centred, right), True, False)

        sums = self._rows.sum(lambda: aligned_zeros(right.shape, np.int64), add)
        found = sums[:, : len(reach)] * (self._per_unit * self._units)[:, None]
        found *= reach
        return found

    def squared_extents(self, axes: np.ndarray) -> np.ndarray:
        """For each axis, about the square of how far the columns that it lies in extend."""
        return product(np.square(self._units)[None], np.square(axes))[0]

    def resolution(self, axes: np.ndarray) -> np.ndarray:
        """For each axis, the most that the rounding of the sums adds to its variance."""
        return self.squared_extents(axes) * 2.0**-self._bits

    def _centred(self, rows: Any, weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
        centred = rows - self.means
        if len(weights):
            centred *= np.sqrt(weights / self._heaviest)[:, None]
        centred *= scales
        return centred

    def _add_sparse(
        self, sums: np.ndarray, rows: Csr, weights: np.ndarray, right: np.ndarray, start: np.ndarray
    ) -> None:
        """The rows' products sum to zero, so the second factor needs no centring."""
        along = repeated(start, rows.shape[0])
        products.add_sparse_product(along, rows, self._shift, right)
        if len(weights):
            along *= (weights / self._heaviest)[:, None]
        products.add_transposed_sparse_product(sums, rows, self._shift, self._scales, along)
