"""The columns' squared deviations, as whole numbers, whose sum does not depend on the order."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import kernel

MOST_BITS = 50  # of a square
_ROUNDER = 2.0**52  # adding it leaves a smaller number, rounded, in the low bits


@kernel
def add_squared_deviations(
    totals: np.ndarray, rows: np.ndarray, labels: np.ndarray, middle: np.ndarray, gain: np.ndarray
) -> None:
    """Add ((row - middle) × gain)², rounded, to the int64 `totals`, unless the label is -1."""
    zero = simd.reinterpret(_ROUNDER, np.int64)
    for row in range(len(rows)):
        if labels[row] >= 0:
            for column in range(rows.shape[1]):
                deviation = (rows[row, column] - middle[column]) * gain[column]
                totals[column] += (
                    simd.reinterpret(deviation * deviation + _ROUNDER, np.int64) - zero
                )
