"""Principal axes: of a covariance matrix, or of one too large to form, from its products.

The results have the same bits on any processor. Axes are columns, from the greatest variance down,
and each one's largest entry is positive.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcluster.kernels.base.hashing import uniforms
from hpcluster.kernels.preparation.products import PADDING
from hpcluster.preparation.algebra import (
    Pause,
    eigenpairs,
    no_pause,
    orthonormal,
    power_of_two_above,
    product,
)

_SPARE_AXES = 10  # searched for beside those wanted, which then settle sooner
_MOST_BLOCKS = 4  # in the basis; it then restarts from its best half
_BLOCKS_IN_USE = 8  # beside the basis, as products and their copies
_MOST_PRODUCTS = 60
_TOLERANCE = 0.003  # the share of its variance that the average axis may still lack
_ROUNDING = 1e-13  # a direction that is this much shorter than the products is their rounding


class Axes(NamedTuple):
    variances: np.ndarray  # (count,)
    axes: np.ndarray  # (d, count), orthonormal


def principal_axes(
    covariance: np.ndarray, count: int | None = None, pause: Pause = no_pause
) -> Axes:
    """The first `count` axes of a (d, d) matrix, or all. It takes about 10 d³ operations."""
    variances, vectors = eigenpairs(covariance, pause)
    return _signed(variances[:count], vectors[:count])


def leading_axes(
    times: Callable[[np.ndarray], np.ndarray], d: int, count: int, pause: Pause = no_pause
) -> Axes:
    """The first `count` axes, where `times` multiplies the covariance by a (d, b) matrix.

    Fewer come back if the rows span fewer directions.
    """
    search = AxisSearch.start(np.ones(d, bool), count)
    while len(search.block):
        search = search.advanced(times(search.block.T), pause)
    return search.result(pause)


def block_width(count: int) -> int:
    """How many directions a search for `count` axes multiplies at a time."""
    return count + _SPARE_AXES + -(count + _SPARE_AXES) % PADDING


def search_bytes(d: int, count: int) -> int:
    """The basis, its copy while it grows, and the blocks in use."""
    n_vectors = _MOST_BLOCKS * block_width(count)
    return 8 * (d * (2 * n_vectors + _BLOCKS_IN_USE * block_width(count)) + 4 * n_vectors**2)


class AxisSearch(NamedTuple):
    """The block Lanczos method with thick restarts, between two products.

    It has ended when `block` is empty. Its fields are arrays and numbers, as a checkpoint's are.
    """

    n_wanted: int
    block: np.ndarray  # (b, d), the directions to multiply next
    basis: np.ndarray  # (m, d), orthonormal rows
    projection: np.ndarray  # (m, m), the covariance in that basis
    variances: np.ndarray  # the best so far
    n_products: int = 0

    @classmethod
    def start(cls, used: np.ndarray, count: int) -> AxisSearch:
        """The axes will be zero in the columns that are not `used`."""
        d, width = len(used), block_width(count)
        block = (uniforms(0, 0, width * d).reshape(width, d) - 0.5) * used
        block = orthonormal(orthonormal(block, 1e-8), 0.5)
        return cls(count, block, np.empty((0, d)), np.empty((0, 0)), np.zeros(count))

    def advanced(self, products: np.ndarray, pause: Pause = no_pause) -> AxisSearch:
        """The next state, given the (d, b) products of the covariance with `block`."""
        basis, n_old = np.concatenate((self.basis, self.block)), len(self.basis)
        along = product(basis, products, pause)
        projection = np.zeros((len(basis), len(basis)))
        projection[:n_old, :n_old], projection[:, n_old:] = self.projection, along
        projection = np.triu(projection) + np.triu(projection, 1).T
        found = eigenpairs(projection, pause, with_vectors=False)[0][: self.n_wanted]
        variances = np.pad(found, (0, self.n_wanted - len(found)))
        n_products, block = self.n_products + 1, basis[:0]
        if n_products < _MOST_PRODUCTS and not self._has_settled(variances):
            block = _new_directions(products, along, basis, pause)
        most = _MOST_BLOCKS * block_width(self.n_wanted)
        if len(basis) + len(block) > most:
            values, vectors = eigenpairs(projection, pause)
            basis = np.ascontiguousarray(product(vectors[: most // 2], basis, pause))
            projection = np.diag(values[: most // 2])
        return AxisSearch(self.n_wanted, block, basis, projection, variances, n_products)

    def result(self, pause: Pause = no_pause) -> Axes:
        variances, vectors = eigenpairs(self.projection, pause)
        count = self.n_wanted
        return _signed(variances[:count], product(vectors[:count], self.basis, pause))

    def _has_settled(self, variances: np.ndarray) -> bool:
        """At worst the lack falls as 1 / products², and is then the last gain × products / 2."""
        real = variances > _ROUNDING * variances[0]
        gains = 1 - self.variances[real] / variances[real]
        return not real.any() or gains.mean() * (self.n_products + 1) / 2 < _TOLERANCE


def _new_directions(
    products: np.ndarray, along: np.ndarray, basis: np.ndarray, pause: Pause
) -> np.ndarray:
    """Orthonormal rows for what the products hold beyond the basis. Once is not exact enough."""
    block = np.ascontiguousarray(product(along.T, basis, pause))
    np.subtract(products.T, block, out=block)
    block /= power_of_two_above(float(np.abs(along).max()))
    block = orthonormal(block, _ROUNDING, pause)
    block -= product(product(basis, block.T, pause).T, basis, pause)
    return orthonormal(block, 0.5, pause)


def _signed(variances: np.ndarray, vectors: np.ndarray) -> Axes:
    flipped = vectors.max(axis=1, initial=0) < -vectors.min(axis=1, initial=0)
    axes = np.ascontiguousarray(vectors.T * np.where(flipped, -1.0, 1.0))
    return Axes(np.maximum(variances, 0), axes)
