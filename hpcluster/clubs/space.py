"""The axes on which rows are clustered: their informative columns, or principal axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcluster.clubs.domain import fence
from hpcluster.clubs.sample import PointSample
from hpcluster.core.monitor import Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.kernels.clubs import rows as clubs_rows
from hpcluster.preparation.algebra import product
from hpcluster.preparation.axes import Axes, leading_axes, principal_axes
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import pick
from hpcluster.source import Csr, Rows, densify

MOST_AXES = 32
_NARROWEST = 1e-80  # of the widest column; a narrower one counts as constant
_WIDEST_COVARIANCE = 512  # the axes of more columns are found from products with the rows
_GAVISH_DONOHO = 0.56, -0.95, 1.82, 1.43  # their threshold, as a polynomial in the aspect ratio
_POINTS_PER_AXIS = 1024  # that does not stand out
_LEAST_VARIANCE = 1e-8  # of the first axis's; less is rounding
_LEAST_RESIDUAL = 1e-6  # of the total variance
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
        """`scratch`, which is (len(rows), len(columns)), may hold the result."""
        n, step = rows.shape[0], max(1, _BATCH_VALUES // len(self.columns))
        dense = densify(rows) if isinstance(rows, Csr) else rows
        if self.projected and n > step and scratch is None:
            return np.vstack([self.points_of(dense[at : at + step]) for at in range(0, n, step)])
        values = np.empty((n, len(self.columns))) if scratch is None else scratch
        clubs_rows.select(dense, self.columns, self.scale, values)
        if not self.projected:
            return values
        points = np.empty((n, self.width))
        origin = self.origin[self.columns] * self.scale
        clubs_rows.project(values, origin, self._padded_axes, self.floor, points)
        return points

    @functools.cached_property
    def _padded_axes(self) -> np.ndarray:
        return np.pad(self.axes, ((0, 0), (0, -self.axes.shape[1] % clubs_rows.WIDTH)))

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
    step = width[varying] * scale / _STEPS  # of the grid, in the points' units
    batches = functools.partial(_on_grid, rows.seed, share, varying, low[varying], high[varying])
    pause = (rows.parent.monitor or Monitor()).journal.check

    def projection(mean: np.ndarray, found: Axes, total: float, n_points: int) -> Space:
        origin[varying] += mean * step / scale
        floor = _LEAST_RESIDUAL * max(total, _LEAST_RESIDUAL)
        return Space(varying, scale, origin, _informative(found, total, n_points), floor)

    def from_covariance(sums: np.ndarray) -> Space:
        mean = sums[-1, :-1] / sums[-1, -1]
        covariance = sums[:-1, :-1] / sums[-1, -1] - np.outer(mean, mean)
        if len(varying) <= MOST_AXES:
            return Space(varying[_independent(covariance)], scale, origin, no_axes, 0.0)
        covariance *= np.outer(step, step)
        found = principal_axes(covariance, pause=pause)
        return projection(mean, found, float(covariance.trace()), sums[-1, -1])

    def from_products(cells: list[np.ndarray]) -> Space:
        centred = np.concatenate(cells, dtype=np.float64)
        mean = centred.mean(axis=0)
        centred -= mean
        centred *= step / math.sqrt(len(centred))

        def times(directions: np.ndarray) -> np.ndarray:
            return product(centred.T, product(centred, directions, pause), pause)

        found = leading_axes(times, len(varying), MOST_AXES - 1, pause)
        return projection(mean, found, float(np.einsum("pc,pc", centred, centred)), len(centred))

    def add_products(block: Block, sums: np.ndarray) -> None:
        for cells in batches(block):
            np.add(sums, cells.T @ cells, out=sums, dtype=np.int64, casting="unsafe")

    if len(varying) <= _WIDEST_COVARIANCE:
        sums = rows.shard.sum(lambda: np.zeros((len(varying) + 1,) * 2, np.int64), add_products)
        return rows.group.on_root(lambda: from_covariance(sums))
    mine = rows.shard.map(lambda block: [it[:, :-1].astype(np.float32) for it in batches(block)])
    cells = [it for theirs in rows.group.gather_all(mine) for some in theirs for it in some]
    return rows.group.on_root(lambda: from_products(cells))


def _on_grid(
    seed: int, share: float, columns: np.ndarray, low: np.ndarray, high: np.ndarray, block: Block
) -> Iterator[np.ndarray]:
    """A share of the rows as (cell of an integer grid, 1), whose products add up exactly."""
    middle, scale = (low + high) / 2, _STEPS / np.maximum(high - low, 1e-300)
    places = pick(block, stream_key(seed, "clubs axes"), share, np.arange(block.n_rows))
    for some in np.array_split(places, 1 + len(places) * len(columns) // _BATCH_VALUES):
        cells = np.ones((len(some), len(columns) + 1))
        values = block.rows[some[:, None], columns].clip(low, high)
        np.rint((values - middle) * scale, out=cells[:, :-1])
        yield cells


def _independent(covariance: np.ndarray) -> np.ndarray:
    """The columns that earlier ones do not determine, to within the grid's rounding."""
    left = covariance.copy()
    kept: list[int] = []
    for column in range(len(left)):
        if not kept or left[column, column] > min(16.0, 1e-4 * covariance[column, column]):
            kept.append(column)
            left -= np.outer(left[column], left[column]) / max(left[column, column], 1e-9)
    return np.array(kept)


def _informative(found: Axes, total: float, n_points: int) -> np.ndarray:
    """The axes that stand out from noise, and as many more as the points can pay for.

    The threshold is Gavish and Donoho's, a multiple of the median singular value. Where only the
    leading axes are known, that median follows from the others' mean by Marchenko and Pastur's law.
    """
    d, variances = len(found.axes), found.variances
    rank = max(1, min(d, n_points - 1))
    aspect, n_unknown = rank / max(d, n_points), rank - len(variances)
    if n_unknown > 0:
        median = (total - variances.sum()) / n_unknown * (1 - aspect / 3)
    else:
        median = np.median(variances[:rank])
    threshold = np.polyval(_GAVISH_DONOHO, aspect) ** 2 * median
    count = max(int((variances > threshold).sum()), n_points // _POINTS_PER_AXIS, 2)
    real = int((variances > _LEAST_VARIANCE * variances[0]).sum())
    return np.ascontiguousarray(found.axes[:, : max(1, min(count, real, MOST_AXES - 1))])
