"""The kernels of CLUBS‖ that read rows as they are stored."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import kernel
from hpcluster.kernels.base.cost_codes import EUCLIDEAN
from hpcluster.kernels.base.distance import cost
from hpcluster.kernels.base.sums import add_to_bins

WIDTH = 8
_FARTHEST = 1e40  # a stray value is held here, so that its square cannot overflow
_GROUP = 4  # rows projected at once, to hide the latency of the additions


@kernel
def select(rows: np.ndarray, columns: np.ndarray, scale: float, points: np.ndarray) -> None:
    """points = rows[:, columns] × scale."""
    if len(columns) == rows.shape[1]:
        values, scaled = rows.reshape(-1), points.reshape(-1)
        for at in range(len(values)):
            scaled[at] = min(max(values[at] * scale, -_FARTHEST), _FARTHEST)
        return
    for row in range(len(rows)):
        for axis in range(len(columns)):
            points[row, axis] = min(max(rows[row, columns[axis]] * scale, -_FARTHEST), _FARTHEST)


@kernel
def project(
    values: np.ndarray, origin: np.ndarray, axes: np.ndarray, floor: float, points: np.ndarray
) -> None:
    """Project onto r orthonormal axes, and add the log of the squared distance from their span.

    `axes` is (d, r rounded up to WIDTH) and `points` is (n, r + 1). Overwrites `values`.
    """
    (n, d), r, stride = values.shape, points.shape[1] - 1, axes.shape[1]
    found = np.empty((_GROUP, stride))
    for start in range(0, n, _GROUP):
        a, b, c = start, min(start + 1, n - 1), min(start + 2, n - 1)
        e = min(start + 3, n - 1)
        for row in range(a, e + 1):
            for column in range(np.uint64(d)):
                values[row, column] -= origin[column]
        for first in range(0, stride, WIDTH):
            sum_a = sum_b = sum_c = sum_e = simd.splat(0.0, WIDTH)
            for column in range(np.uint64(d)):
                axis = simd.load(axes, np.int64(column) * stride + first, WIDTH)
                sum_a += axis * values[a, column]
                sum_b += axis * values[b, column]
                sum_c += axis * values[c, column]
                sum_e += axis * values[e, column]
            simd.store(found, first, sum_a)
            simd.store(found, stride + first, sum_b)
            simd.store(found, 2 * stride + first, sum_c)
            simd.store(found, 3 * stride + first, sum_e)
        for row in range(a, e + 1):
            squares = simd.splat(0.0, WIDTH)
            for first in range(0, d, WIDTH):
                part = simd.load_first(values, row * d + first, d - first, WIDTH)
                squares += part * part
            left = simd.total(squares)
            for at in range(r):
                points[row, at] = found[row - a, at]
                left -= points[row, at] ** 2
            points[row, r] = math.log(left) if left > floor else math.log(floor)


@kernel
def add_squares(
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    bins: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Count each row that is no outlier, and add its weighted squared distance from its centre."""
    for row in range(len(rows)):
        label = labels[row]
        if label >= 0:
            sizes[label] += 1
            squared = cost(rows, row, centers, label, EUCLIDEAN)
            add_to_bins(bins, 0, squared * (weights[row] if len(weights) else 1.0))


@kernel
def digests(points: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """A word for each point, which is the same for equal points. -0 equals 0."""
    found = np.empty(len(points), np.int64)
    for row in range(len(points)):
        total = 0
        for axis in range(np.uint64(len(factors))):
            word = simd.reinterpret(points[row, axis] + 0.0, np.int64)
            total += (word ^ (word >> 32)) * factors[axis]
        found[row] = total
    return found


@kernel
def renumber(labels: np.ndarray, numbers: np.ndarray) -> None:
    """Replace each label by its number. The last number serves label -1."""
    for row in range(len(labels)):
        labels[row] = numbers[labels[row]]
