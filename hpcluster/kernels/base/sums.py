"""Adding floats into integer accumulators, where the order cannot matter."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.fetch import AHEAD

WIDTH = 8  # accumulators in a line of the cache
N_BINS = 256  # one for each eight binary exponents
HALF_BITS = 30
_RUN, _FEW_BINS = 512, 6  # values that are binned together, and the bins that they usually span
_CACHED_LIMBS = 1 << 17  # about as many accumulators stay in the cache of a core


@inline
def add_value(limbs: np.ndarray, offset: int, stride: int, value: float, magic: np.ndarray) -> None:
    """Add `value` to the limbs at offset, offset + stride, … of a flat array.

    Adding a limb's magic number rounds to that limb's unit and leaves the count of units in the
    low bits. Rounding is symmetric, so adding -value undoes it exactly.
    """
    for limb in range(len(magic)):
        shifted = value + magic[limb]
        units = simd.reinterpret(shifted, np.int64) - simd.reinterpret(magic[limb], np.int64)
        limbs[np.uint64(offset + limb * stride)] += units
        value -= shifted - magic[limb]
        if not value:
            break


@inline
def _add_to_limb(limbs: np.ndarray, at: int, away: int, values: Any, magic: float) -> Any:
    """Returns what is left for the finer limbs."""
    shifted = values + magic
    units = simd.reinterpret(shifted, np.int64) - simd.reinterpret(magic, np.int64)
    simd.add_to(limbs, at, units)
    if away >= 0:
        simd.add_to(limbs, away, 0 - units)
    return values - (shifted - magic)


@inline
def _add_lanes(
    limbs: np.ndarray, at: int, away: int, stride: int, values: Any, magic: np.ndarray, top: float
) -> None:
    """As `add_value`, for a vector. It is also taken off the limbs at any `away` from 0 up.

    `top` is magic[0], which is often all that is needed.
    """
    values, limb = _add_to_limb(limbs, at, away, values, top), 1
    while simd.bits(values != 0) and limb < len(magic):
        further = away + limb * stride if away >= 0 else away
        values = _add_to_limb(limbs, at + limb * stride, further, values, simd.get(magic, limb))
        limb += 1


@inline
def add_row(
    limbs: np.ndarray,
    offset: int,
    rows: np.ndarray,
    row: int,
    factor: float,
    magic: np.ndarray,
    ahead: int = 0,
    away: int = -1,
) -> None:
    """Add factor × rows[row] to the (n_limbs, d) accumulators at `offset` of a flat array.

    It is taken off those at `away`, unless that is negative. The row that starts at element
    `ahead` is fetched meanwhile.
    """
    d = rows.shape[1]
    column, away, top = 0, away if away >= 0 else -d, simd.get(magic, 0)
    while column + 16 <= d:
        values = simd.convert(simd.load(rows, row * d + column, 16), np.float64) * factor
        _add_lanes(limbs, offset + column, away + column, d, values, magic, top)
        simd.prefetch(rows, ahead + column)
        if rows.itemsize == 8:  # two lines
            simd.prefetch(rows, ahead + column + 8)
        column += 16
    if column + 8 <= d:
        eight = simd.convert(simd.load(rows, row * d + column, 8), np.float64) * factor
        _add_lanes(limbs, offset + column, away + column, d, eight, magic, top)
        simd.prefetch(rows, ahead + column)
        column += 8
    if column + 4 <= d:
        four = simd.convert(simd.load(rows, row * d + column, 4), np.float64) * factor
        _add_lanes(limbs, offset + column, away + column, d, four, magic, top)
        column += 4
    if column + 2 <= d:
        pair = simd.convert(simd.load(rows, row * d + column, 2), np.float64) * factor
        _add_lanes(limbs, offset + column, away + column, d, pair, magic, top)
        column += 2
    if column < d:
        last = simd.convert(simd.load(rows, row * d + column, 1), np.float64) * factor
        _add_lanes(limbs, offset + column, away + column, d, last, magic, top)


@kernel
def add_rows(
    limbs: np.ndarray, rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, magic: np.ndarray
) -> None:
    """Add each weighted row to limbs[label], of shape (k, n_limbs, d), unless its label is -1.

    Empty `weights` are all 1, and empty `labels` all 0.
    """
    flat, size = limbs.reshape(-1), limbs.shape[1] * limbs.shape[2]
    for row in range(len(rows)):
        label = labels[row] if len(labels) else 0
        if label >= 0:
            weight = weights[row] if len(weights) else 1.0
            add_row(flat, label * size, rows, row, weight, magic, row * rows.shape[1] + AHEAD)


@kernel
def limbs_to_floats(limbs: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(k, n_limbs, d) accumulators as (k, d) sums."""
    k, n_limbs, d = limbs.shape
    sums = np.zeros((k, d))
    for cluster in range(k):
        for limb in range(n_limbs - 1, -1, -1):
            for column in range(d):
                sums[cluster, column] += limbs[cluster, limb, column] * units[limb]
    return sums


@inline
def _binned(value: float) -> tuple[int, int, int]:
    """The bin of a value's magnitude, and the two halves of the value in that bin's unit."""
    word = simd.reinterpret(value, np.int64) & 0x7FFFFFFFFFFFFFFF
    exponent = word >> 52
    mantissa = (word & 0xFFFFFFFFFFFFF) | (np.int64(exponent > 0) << 52)
    exponent = max(exponent, 1)
    mantissa <<= exponent & 7
    return exponent >> 3, mantissa & ((1 << HALF_BITS) - 1), mantissa >> HALF_BITS


@inline
def _add_to_bin(bins: np.ndarray, place: int, low: int, high: int) -> None:
    simd.put(bins, 2 * place, simd.get(bins, 2 * place) + low)
    simd.put(bins, 2 * place + 1, simd.get(bins, 2 * place + 1) + high)


@inline
def add_to_bins(bins: np.ndarray, which: int, value: float) -> None:
    """Add a value of any size, but not negative, to bins[which] of shape (N_BINS, 2)."""
    place, low, high = _binned(value)
    _add_to_bin(bins, which * N_BINS + place, low, high)


@kernel
def add_all_to_bins(
    bins: np.ndarray, values: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> None:
    """Add each weighted value to bins[label], with empty arrays read as in `add_rows`."""
    places, lows = np.empty(_RUN, np.int64), np.empty(_RUN, np.int64)
    highs = np.empty(_RUN, np.int64)
    for start in range(0, len(values), _RUN):
        count, first, last = min(_RUN, len(values) - start), N_BINS, 0
        for at in range(count):
            weight = simd.get(weights, start + at) if len(weights) else 1.0
            place, low, high = _binned(simd.get(values, start + at) * weight)
            places[at], lows[at], highs[at] = place, low, high
            first, last = min(first, place if low | high else N_BINS), max(last, place)
        if len(labels) or last - first >= _FEW_BINS:
            for at in range(count):
                label = simd.get(labels, start + at) if len(labels) else 0
                if label >= 0:
                    _add_to_bin(bins, label * N_BINS + places[at], lows[at], highs[at])
            continue
        for place in range(first, last + 1):  # in vectors, and no addition waits for another
            low = high = 0
            for at in range(count):
                low += lows[at] * (places[at] == place)
                high += highs[at] * (places[at] == place)
            _add_to_bin(bins, place, low, high)


@kernel
def bins_to_floats(bins: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(bins))
    for which in range(len(bins)):
        for at in range(N_BINS):
            low, high = bins[which, at, 0], bins[which, at, 1]
            if low or high:
                unit = simd.reinterpret(np.int64(max(8 * at, 1)) << 52, np.float64)
                scale = 2.0**-52 if at else 2.0**-53
                sums[which] += (high * 2.0**HALF_BITS + low) * scale * unit
    return sums


@kernel
def move_rows(
    limbs: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    moved: np.ndarray,
    previous: np.ndarray,
    magic: np.ndarray,
) -> None:
    """Move each of rows[moved] from its previous label's sum, unless that is -1, to its own."""
    flat, size = limbs.reshape(-1), limbs.shape[1] * limbs.shape[2]
    d = rows.shape[1]
    lead = 2 + 512 // (d + 12)  # rows, which is about as long as memory takes to answer
    for at in range(len(moved)):
        row = simd.get(moved, at)
        ahead = simd.get(moved, min(at + lead, len(moved) - 1)) * d
        simd.prefetch(rows, ahead + d - 1)
        if len(limbs) * d > _CACHED_LIMBS:
            following = min(at + 1, len(moved) - 1)
            for label in (
                simd.get(labels, simd.get(moved, following)),
                simd.get(previous, following),
            ):
                for column in range(0, d if label >= 0 else 0, WIDTH):
                    simd.prefetch_near(flat, label * size + column)
        weight = simd.get(weights, row) if len(weights) else 1.0
        into, away = simd.get(labels, row) * size, simd.get(previous, at) * size
        add_row(flat, into, rows, row, weight, magic, ahead, away)


@kernel
def move_counts(
    counts: np.ndarray, labels: np.ndarray, moved: np.ndarray, previous: np.ndarray
) -> None:
    """Count the rows that enter each cluster in counts[0], and those that leave in counts[1]."""
    k = counts.shape[1]
    if len(moved) < 16 * k:
        for at in range(len(moved)):
            counts[0, labels[moved[at]]] += 1
            counts[1, previous[at]] += previous[at] >= 0
        return
    # Four tallies in turn, since rows of one cluster would wait for each other's additions.
    entered, left = np.zeros(4 * k, np.int64), np.zeros(4 * k + 4, np.int64)
    for at in range(len(moved)):
        into = 4 * simd.get(labels, simd.get(moved, at)) + (at & 3)
        out_of = 4 * simd.get(previous, at) + 4 + (at & 3)
        simd.put(entered, into, simd.get(entered, into) + 1)
        simd.put(left, out_of, simd.get(left, out_of) + 1)
    for at in range(4 * k):
        counts[0, at >> 2] += entered[at]
        counts[1, at >> 2] += left[at + 4]
