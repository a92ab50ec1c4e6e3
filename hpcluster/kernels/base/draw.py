"""Choosing rows by a race whose outcome depends on their global numbers alone."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base.compile import kernel
from hpcluster.kernels.base.hashing import uniform
from hpcluster.kernels.base.simd import get, put


@kernel
def race(
    key: int,
    first: int,
    start: int,
    stop: int,
    masses: np.ndarray,
    weights: np.ndarray,
    limit: float,
    numbers: np.ndarray,
    times: np.ndarray,
) -> tuple[int, int]:
    """List the rows from `start` that finish within `limit`, until the lists are full.

    A row's time is exponential at the rate of its mass × weight, so the first few to finish are
    a weighted draw without replacement. Empty arrays are all ones. Returns the count listed and
    the row to go on from.
    """
    count = 0
    for row in range(start, stop):
        rate = (get(masses, row) if len(masses) else 1.0) * (
            get(weights, row) if len(weights) else 1.0
        )
        chance = uniform(key, first + row)
        if chance <= limit * rate * 1.000001:  # the time is never under chance / rate
            time = -np.log1p(-chance) / rate
            if time <= limit:
                put(numbers, count, first + row)
                put(times, count, time)
                count += 1
                if count == len(numbers):
                    return count, row + 1
    return count, stop


@kernel
def thin(
    key: int,
    first: int,
    costs: np.ndarray,
    weights: np.ndarray,
    per_cost: float,
    per_weight: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Keep each row with chance weight × (per_cost × cost + per_weight).

    Returns the rows kept, and the weights that make their sums unbiased.
    """
    kept, new_weights, count = np.empty(len(costs), np.int64), np.empty(len(costs)), 0
    for row in range(len(costs)):
        weight = get(weights, row) if len(weights) else 1.0
        chance = weight * (per_cost * get(costs, row) + per_weight)
        if uniform(key, first + row) < chance:
            kept[count], new_weights[count] = row, weight / min(chance, 1.0)
            count += 1
    return kept[:count].copy(), new_weights[:count].copy()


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
