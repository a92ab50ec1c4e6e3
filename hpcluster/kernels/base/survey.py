"""The first look at a block: column bounds, the smallest magnitude, and missing values."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import kernel
from hpcluster.kernels.base.fetch import AHEAD

WIDTH = simd.LANES


@kernel
def survey_rows(rows: np.ndarray, bounds: np.ndarray) -> float:
    """Set the (2, d) float `bounds` to each column's least and greatest value.

    Returns the smallest magnitude that is not zero, or NaN if any value is not finite.
    """
    n, d = rows.shape
    # Whole vectors run through a few rows at a time, so narrow rows cost no more than wide.
    period = d
    while period % WIDTH or period < 4 * WIDTH:
        period *= 2
    low, high = np.full(period, np.inf, bounds.dtype), np.full(period, -np.inf, bounds.dtype)
    smallest = simd.load(low, 0, WIDTH)
    poison = simd.convert(simd.splat(0.0, WIDTH), bounds)
    whole = n * d - n * d % period
    for start in range(0, whole, period):
        for at in range(0, period, WIDTH):
            simd.prefetch(rows, start + at + AHEAD)
            value = simd.convert(simd.load(rows, start + at, WIDTH), bounds)
            simd.store(low, at, simd.minimum(simd.load(low, at, WIDTH), value))
            simd.store(high, at, simd.maximum(simd.load(high, at, WIDTH), value))
            magnitude = simd.where(value == 0, np.inf, simd.absolute(value))
            smallest = simd.minimum(smallest, magnitude)
            poison += value - value
    least, flaw = np.float64(simd.least(smallest)), np.float64(simd.total(poison))
    for column in range(d):
        bounds[0, column], bounds[1, column] = low[column], high[column]
        for at in range(column + d, period, d):
            bounds[0, column] = min(bounds[0, column], low[at])
            bounds[1, column] = max(bounds[1, column], high[at])
    for row in range(whole // d, n):
        for column in range(d):
            scalar = np.float64(rows[row, column])
            bounds[0, column] = min(bounds[0, column], scalar)
            bounds[1, column] = max(bounds[1, column], scalar)
            least = min(least, abs(scalar)) if scalar else least
            flaw += scalar - scalar
    return least + flaw
