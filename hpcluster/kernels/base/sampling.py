"""Draw the rows that a result keeps for its report."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base.compile import kernel
from hpcluster.kernels.base.hashing import uniform


@kernel
def draw_by_label(
    key: int, first: int, labels: np.ndarray, chances: np.ndarray, drawn: np.ndarray
) -> int:
    """Put in `drawn` the rows that win their label's chance, and count them. -1 has the last."""
    count = 0
    for row in range(len(labels)):
        if uniform(key, first + row) < chances[labels[row]]:
            drawn[count] = row
            count += 1
    return count
