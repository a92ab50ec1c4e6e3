"""Turn values that are stored in 8 or 16 bits into the numbers that they stand for."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base.compile import kernel


@kernel
def widen(codes: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Set the flat `out` to `values[codes]`. A table serves any type, byte order or packing."""
    for at in range(len(codes)):
        out[at] = values[codes[at]]
