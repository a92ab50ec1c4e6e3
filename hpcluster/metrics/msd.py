"""The morphological similarity distance of SMGK-means: Euclid's, times 2 - |Σδ| / Σ|δ|."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from hpcluster.kernels.base import cost_codes
from hpcluster.metrics.base import Metric
from hpcluster.metrics.euclidean import Euclidean

if TYPE_CHECKING:
    import numpy as np


class MorphologicalSimilarity(Metric):
    name = "msd"
    code = cost_codes.MSD
    suits_grid = False
    can_cycle = True
    closeness = 0.062  # Euclid's, over the square of the greatest stretch

    def move_bounds(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        # It has no triangle inequality, but its gradient is bounded.
        return Euclidean().move_bounds(old, new) * (2 + 2 * math.sqrt(old.shape[1]))
