"""Moving the changes of some clusters' exact sums from one array to another."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import kernel


@kernel
def carry(source: np.ndarray, taken: np.ndarray, target: np.ndarray, given: np.ndarray) -> None:
    """Add source[taken[i]] to target[given[i]], and leave zeros behind."""
    size = source.shape[1] * source.shape[2]
    for line in range(len(taken)):
        out_of, into = taken[line] * size, given[line] * size
        for entry in range(size):
            total = simd.get(target, into + entry) + simd.get(source, out_of + entry)
            simd.put(target, into + entry, total)
            simd.put(source, out_of + entry, 0)
