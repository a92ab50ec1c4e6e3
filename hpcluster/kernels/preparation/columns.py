"""Statistics of columns, from dense or sparse rows (see `entries.as_entries`), in any order.

Empty weights or masses are all 1, and a row of weight 0 is not looked at.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.sums import add_value
from hpcluster.kernels.preparation.rows import column_of, entries_of
from hpcluster.source import Csr

_ALL_BUT_SIGN = 0x7FFFFFFFFFFFFFFF


@kernel
def add_bounds(ends: np.ndarray, counts: np.ndarray, rows: Csr, weights: np.ndarray) -> None:
    """Raise the (d, 2) `ends` to minus the least and to the greatest stored value; count those."""
    for row in range(rows.shape[0]):
        if len(weights) and not weights[row]:
            continue
        for entry in entries_of(rows, row):
            column, value = column_of(rows, row, np.int64(entry)), np.float64(rows.data[entry])
            ends[column, 0] = max(ends[column, 0], -value)
            ends[column, 1] = max(ends[column, 1], value)
            counts[column] += 1


@kernel
def add_powers(
    limbs: np.ndarray,
    rows: Csr,
    weights: np.ndarray,
    labels: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    power: int,
    magic: np.ndarray,
) -> None:
    """Add weight × ((value - origin) / unit) ** power to limbs[label], for a power of 0, 1 or 2.

    `limbs` is (k, n_limbs, d). Empty `labels` are all 0, and -1 is left out.
    """
    flat, d = limbs.reshape(-1), limbs.shape[2]
    for row in range(rows.shape[0]):
        weight = weights[row] if len(weights) else 1.0
        label = labels[row] if len(labels) else 0
        if label < 0 or not weight:
            continue
        first = label * limbs.shape[1] * d
        for entry in entries_of(rows, row):
            column = column_of(rows, row, np.int64(entry))
            value = (rows.data[entry] - origin[column]) / unit[column]
            value = value * value if power == 2 else value if power else 1.0
            add_value(flat, first + np.int64(column), d, value * weight, magic)


class Windows(NamedTuple):
    """For each column, some ranges of ordinals, each divided into bins of 2^shift."""

    low: np.ndarray  # (d, windows) int64
    high: np.ndarray
    shift: np.ndarray


@inline
def _ordinal(value: float) -> int:
    """Counts the floats in order, with 0 for zero."""
    word = simd.reinterpret(value + 0.0, np.int64)
    return word ^ ((word >> 63) & _ALL_BUT_SIGN)


def flipped(words: np.ndarray) -> np.ndarray:
    """Turns the bits of floats into their ordinals, and back."""
    return words ^ ((words >> 63) & _ALL_BUT_SIGN)


@kernel
def add_to_windows(
    bins: np.ndarray, rows: Csr, masses: np.ndarray, windows: Windows, origin: np.ndarray
) -> None:
    """Tally the values in the windows or, given an `origin`, their distances from it.

    `bins` is (d, windows, bins, 3): the mass, minus the least ordinal, and the greatest.
    """
    for row in range(rows.shape[0]):
        mass = masses[row] if len(masses) else 1
        if not mass:
            continue
        for entry in entries_of(rows, row):
            column, value = column_of(rows, row, np.int64(entry)), np.float64(rows.data[entry])
            ordinal = _ordinal(abs(value - origin[column]) if len(origin) else value)
            for which in range(np.uint64(bins.shape[1])):
                low = np.uint64(windows.low[column, which])
                above = np.uint64(ordinal) - low
                if above <= np.uint64(windows.high[column, which]) - low:
                    at = above >> np.uint64(windows.shift[column, which])
                    bins[column, which, at, 0] += mass
                    bins[column, which, at, 1] = max(bins[column, which, at, 1], -ordinal)
                    bins[column, which, at, 2] = max(bins[column, which, at, 2], ordinal)
