"""What a first look at the rows tells: their bounds, and how finely they must be summed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hpcluster.exact import FixedPoint
from hpcluster.kernels.base.survey import survey_rows
from hpcluster.source import Csr, Rows


@dataclass
class Survey:
    """Bounds on some rows. Sparse rows have one bound for all their stored values."""

    low: np.ndarray  # (d,) float64
    high: np.ndarray
    resolution: float  # every value is a multiple of this; NaN if one is not finite
    largest_weight: float = 1.0
    weight_resolution: float = 1.0
    n_rows: int = 0
    n_weighted: int = 0  # rows whose weight is not zero

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray) -> Survey:
        values = rows.data[:, None] if isinstance(rows, Csr) else rows
        bounds, resolution = _bounds_and_resolution(values)
        n_rows = rows.shape[0]
        if not len(weights):
            return cls(bounds[0], bounds[1], resolution, 1.0, 1.0, n_rows, n_rows)
        weight_bounds, step = _bounds_and_resolution(weights[:, None])
        if np.array_equal(weights, np.rint(weights)):
            step = 1.0
        n_weighted = int(np.count_nonzero(weights))
        return cls(bounds[0], bounds[1], resolution, weight_bounds[1, 0], step, n_rows, n_weighted)

    @classmethod
    def union(cls, parts: list[Survey]) -> Survey:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.min([part.low for part in parts], axis=0),
            np.max([part.high for part in parts], axis=0),
            min(part.resolution for part in parts),
            max(part.largest_weight for part in parts),
            min(part.weight_resolution for part in parts),
            sum(part.n_rows for part in parts),
            sum(part.n_weighted for part in parts),
        )

    @property
    def largest(self) -> float:
        return max(-float(self.low.min()), float(self.high.max()), 0.0)

    def row_format(self) -> FixedPoint:
        """Holds any sum of weighted rows exactly."""
        resolution = min(self.resolution, self.largest or 1.0) * self.weight_resolution
        return FixedPoint(self.largest * self.largest_weight, resolution, self.n_rows)

    def weight_format(self) -> FixedPoint:
        return FixedPoint(self.largest_weight, self.weight_resolution, self.n_rows)


def _bounds_and_resolution(values: np.ndarray) -> tuple[np.ndarray, float]:
    wide = values.dtype == np.float64
    bounds = np.empty((2, values.shape[1]), np.float64 if wide else np.float32)
    smallest = survey_rows(values, bounds)
    resolution = 1.0 if values.dtype == np.uint8 else smallest * 2.0 ** (-53 if wide else -24)
    return bounds.astype(np.float64), resolution
