"""The axes on which rows are clustered: their informative columns, or principal axes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hpcluster.clubs.domain import fence
from hpcluster.clubs.sample import PointSample
from hpcluster.core.randomness import stream_key
from hpcluster.kernels.clubs import rows as clubs_rows
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import pick
from hpcluster.source import Csr, Rows, densify

MOST_AXES = 32
_NARROWEST = 1e-80  # of the widest column; a narrower one counts as constant
_BATCH_VALUES = 1 << 18
_STEPS = 2.0**17  # of the widest column; products of such integers add exactly in float64


@dataclass
class Space:
    """Points are rows[:, columns] × scale. If there are `axes`, they are then projected.

    Projected points get one more coordinate, the log of their squared distance from the axes'
    span, so that a row which is odd only in the other directions still stands out.
    """

    columns: np.ndarray
    scale: float  # a power of two, so that squares neither overflow nor vanish
    origin: np.ndarray  # (d,) the middle of the data, in the rows' units
    axes: np.ndarray  # (len(columns), r) orthonormal, or empty
    floor: float  # the least squared distance that counts

    @property
    def projected(self) -> bool:
        return self.axes.size > 0

    @property
    def width(self) -> int:
        return self.axes.shape[1] + 1 if self.projected else len(self.columns)

    @property
    def units(self) -> np.ndarray:
        """What turns each coordinate into the rows' units."""
        units = np.full(self.width, 1 / self.scale)
        if self.projected:
            units[-1] = 1.0
        return units

    def points_of(self, rows: Rows, scratch: np.ndarray | None = None) -> np.ndarray:
        values = np.empty((rows.shape[0], len(self.columns))) if scratch is None else scratch
        dense = densify(rows) if isinstance(rows, Csr) else rows
        clubs_rows.select(dense, self.columns, self.scale, values)
        if not self.projected:
            return values
        points = np.empty((len(values), self.width))
        axes = np.pad(self.axes, ((0, 0), (0, -self.axes.shape[1] % clubs_rows.WIDTH)))
        clubs_rows.project(values, self.origin[self.columns] * self.scale, axes, self.floor, points)
        return points

    def sample_of(self, rows: PointSample) -> PointSample:
        """Collective."""
        return PointSample(
            rows.draw._replace(points=self.points_of(rows.draw.points)), rows.parent, rows.seed
        )

    def rows_near(self, points: np.ndarray) -> np.ndarray:
        """Rows that map to about these points."""
        rows = np.tile(self.origin, (len(points), 1))
        if self.projected:
            rows[:, self.columns] += np.einsum("pa,ca->pc", points[:, :-1], self.axes) / self.scale
        else:
            rows[:, self.columns] = points / self.scale
        return rows


def find_space(rows: PointSample, is_everything: bool) -> Space:
    """Collective. Drop constant and dependent columns, and project if over 32 remain.

    Principal axes lean towards the rows that gave them. So unless the sample `is_everything`,
    only half of it gives them, and the other half stands for the rows outside it.
    """
    low, high = fence(rows)
    origin, width = (low + high) / 2, high - low
    varying = np.flatnonzero(width > _NARROWEST * width.max())
    scale = math.ldexp(1.0, -max(math.frexp(width.max())[1], -1000))
    no_axes = np.empty((0, 0))
    if len(varying) <= 1:
        return Space(varying if len(varying) else np.zeros(1, np.int64), scale, origin, no_axes, 0)
    share = 1.0 if is_everything or len(varying) <= MOST_AXES else 0.5
    sums = _grid_products(rows, share, varying, low, high)

    def decide() -> Space:
        mean = sums[-1, :-1] / sums[-1, -1]
        covariance = sums[:-1, :-1] / sums[-1, -1] - np.outer(mean, mean)
        if len(varying) <= MOST_AXES:
            return Space(varying[_independent(covariance)], scale, origin, no_axes, 0.0)
        step = width[varying] * scale / _STEPS
        origin[varying] += mean * step / scale
        covariance *= np.outer(step, step)
        floor = 1e-6 * max(float(np.trace(covariance)), 1e-6)
        return Space(varying, scale, origin, _principal_axes(covariance, sums[-1, -1]), floor)

    return rows.group.on_root(decide)


def _grid_products(
    rows: PointSample, share: float, columns: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Collective. Σ g gᵀ for g = (the point on an integer grid, 1): exact, and so order-free."""
    low, high = low[columns], high[columns]
    middle, scale = (low + high) / 2, _STEPS / np.maximum(high - low, 1e-300)
    key = stream_key(rows.seed, "clubs axes")

    def add(block: Block, sums: np.ndarray) -> None:
        places = pick(block, key, share, np.arange(block.n_rows))
        for some in np.array_split(places, 1 + len(places) * len(columns) // _BATCH_VALUES):
            cells = np.ones((len(some), len(columns) + 1))
            values = block.rows[some[:, None], columns].clip(low, high)
            np.rint((values - middle) * scale, out=cells[:, :-1])
            np.add(sums, cells.T @ cells, out=sums, dtype=np.int64, casting="unsafe")

    return rows.shard.sum(lambda: np.zeros((len(columns) + 1,) * 2, np.int64), add)


def _independent(covariance: np.ndarray) -> np.ndarray:
    """The columns that earlier ones do not determine, to within the grid's rounding."""
    left = covariance.copy()
    kept: list[int] = []
    for column in range(len(left)):
        if not kept or left[column, column] > min(16.0, 1e-4 * covariance[column, column]):
            kept.append(column)
            left -= np.outer(left[column], left[column]) / max(left[column, column], 1e-9)
    return np.array(kept)


def _principal_axes(covariance: np.ndarray, n_points: int) -> np.ndarray:
    """The axes that stand out from noise, and as many more as the points can pay for.

    The threshold is Gavish and Donoho's, a multiple of the median singular value.
    """
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # LAPACK's bits depend on its threads
        variances, axes = np.linalg.eigh(covariance)
    rank = min(len(variances), n_points - 1)
    variances = variances[::-1][:rank]
    aspect = rank / max(len(covariance), n_points)
    threshold = np.polyval([0.56, -0.95, 1.82, 1.43], aspect) ** 2 * np.median(variances)
    count = max(int((variances > threshold).sum()), n_points // 1024, 2)
    real = int((variances > 1e-8 * variances[0]).sum())
    return np.ascontiguousarray(axes[:, ::-1][:, : max(1, min(count, real, MOST_AXES - 1))])
