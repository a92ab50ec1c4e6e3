"""Asking memory for rows before they are needed."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline

AHEAD = 1024  # values, in a pass that reads rows in turn


@inline
def fetch_row(rows: np.ndarray, row: int) -> None:
    """Ask for the start of a row; the processor sees to the rest."""
    place = simd.location(rows, row * rows.shape[1])
    last = min(place + 512, simd.location(rows, (row + 1) * rows.shape[1] - 1))
    while place < last:
        simd.prefetch_at(place)
        place += 64
    simd.prefetch_at(last)
