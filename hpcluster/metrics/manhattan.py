"""The sum of the absolute differences, which medians minimise."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hpcluster.kernels.base import cost_codes
from hpcluster.metrics.base import CenterRule, Metric

if TYPE_CHECKING:
    import numpy as np


class Manhattan(Metric):
    name = "manhattan"
    code = cost_codes.MANHATTAN
    center_rule = CenterRule.MEDIAN
    cost_is_square = False
    closeness = 0.499  # half the distance, less a margin for rounding

    def move_bounds(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return abs(new - old).sum(axis=1)
