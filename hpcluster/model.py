"""What every algorithm returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Model:
    """A replicated clustering. Its labels stay with their rows, in each `Block.labels`."""

    algorithm: str  # the command's name: kmeans, clubs or pic
    centers: np.ndarray  # (k, d) float64, in the shard's units, which is after scaling
    sizes: np.ndarray  # (k,) int64, rows in each cluster
    inertia: float
    n_iter: int
    converged: bool
    metric: str = "euclidean"
    # Saved with the result: scalars as root attributes, arrays by path ("history/shift").
    attributes: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # findings to show in the summary
