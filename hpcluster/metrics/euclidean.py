"""The straight-line distance, whose cost is its square."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hpcluster.kernels.base import cost_codes
from hpcluster.metrics.base import Metric

if TYPE_CHECKING:
    import numpy as np


class Euclidean(Metric):
    name = "euclidean"
    code = cost_codes.EUCLIDEAN
    takes_sparse_rows = True
    closeness = 0.249  # half the distance, squared, less a margin for rounding

    def move_bounds(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        import numpy as np

        from hpcluster.kernels.base.distance import own_costs

        return own_costs(new, np.arange(len(new), dtype=np.int32), old, self.code) ** 0.5
