"""Exact sums of sparse rows by cluster, as (k, d, n_limbs) accumulators."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.sparse.search import fetch_row
from hpcluster.source import Csr


@kernel
def sort_moves(
    labels: np.ndarray, moved: np.ndarray, previous: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that enter each cluster and, as ~row, those that leave; and where each list starts.

    One cluster's sums stay in cache while its rows are added.
    """
    starts = np.zeros(k + 3, np.int64)
    for at in range(len(moved)):
        starts[labels[moved[at]] + 2] += 1
        starts[previous[at] + 2] += previous[at] >= 0
    for label in range(k + 2):
        starts[label + 1] += starts[label]
    listed = np.empty(starts[k + 2], np.int32)
    for at in range(len(moved)):
        for label, entry in ((labels[moved[at]], moved[at]), (previous[at], np.int32(~moved[at]))):
            if label >= 0:
                listed[starts[label + 1]] = entry
                starts[label + 1] += 1
    return listed, starts


@inline
def _row(listed: np.ndarray, at: int) -> int:
    entry = get(listed, min(at, len(listed) - 1))
    return max(entry, ~entry)


@kernel
def move_rows(
    limbs: np.ndarray,
    marks: np.ndarray,
    rows: Csr,
    weights: np.ndarray,
    listed: np.ndarray,
    starts: np.ndarray,
    clusters: tuple[int, int],
    magic: np.ndarray,
) -> None:
    """Apply the sorted moves of a range of clusters.

    Each sum that is touched gets its bit set in the (k, ⌈d / 64⌉) `marks`, unless that is empty.
    """
    flat, d, n_limbs = limbs.reshape(-1), limbs.shape[1], limbs.shape[2]
    data, indices, indptr, _ = rows
    for label in range(clusters[0], clusters[1]):
        for at in range(starts[label], starts[label + 1]):
            # Rows lie far apart: ask for the ends of one, the entries of another, and the sums
            # of a third.
            simd.prefetch(indptr, _row(listed, at + 8))
            fetch_row(rows, _row(listed, at + 4))
            row = _row(listed, at + 1)
            for entry in range(get(indptr, row), get(indptr, row + 1)):
                simd.prefetch(flat, (label * d + get(indices, entry)) * n_limbs)
            row = _row(listed, at)
            start, stop = get(indptr, row), get(indptr, row + 1)
            factor = (get(weights, row) if len(weights) else 1.0) * (1 if listed[at] >= 0 else -1)
            # Eight entries are loaded at once, since each store holds up the loads behind it.
            for entry in range(start, stop, 8):
                count = min(stop - entry, 8)
                columns = simd.convert(simd.load_first(indices, entry, count, 8), np.int64)
                values = simd.convert(simd.load_first(data, entry, count, 8), np.float64) * factor
                for limb in range(n_limbs):  # as in `sums.add_value`
                    shifted, bias = values + magic[limb], simd.reinterpret(magic[limb], np.int64)
                    units = simd.reinterpret(shifted, np.int64) - bias
                    places = columns * n_limbs + (label * d * n_limbs + limb)
                    for lane in range(8):
                        place = simd.lane(places, lane)
                        put(flat, place, get(flat, place) + simd.lane(units, lane))
                    values -= shifted - magic[limb]
                for lane in range(8 if marks.size else 0):
                    column = simd.lane(columns, lane)
                    word = label * marks.shape[1] + (column >> 6)
                    put(marks, word, get(marks, word) | (1 << (column & 63)))


@kernel
def carry_marked(
    limbs: np.ndarray, chosen: np.ndarray, marks: np.ndarray, packed: np.ndarray, outwards: bool
) -> None:
    """Move the marked sums of the chosen clusters out to `packed`, or add them back from it."""
    d, n_limbs, place = limbs.shape[1], limbs.shape[2], 0
    for which in range(len(chosen)):
        for word in range(marks.shape[1]):
            bits = marks[which, word]
            while bits:
                first = (chosen[which] * d + 64 * word + simd.lowest_bit(bits)) * n_limbs
                bits &= bits - 1
                for at in range(first, first + n_limbs):
                    if outwards:
                        put(packed, place, get(limbs, at))
                    put(limbs, at, 0 if outwards else get(limbs, at) + get(packed, place))
                    place += 1


@kernel
def renew_centers(
    centers: np.ndarray,
    previous: np.ndarray,
    limbs: np.ndarray,
    units: np.ndarray,
    weights: np.ndarray,
    unit_length: bool,
    clusters: tuple[int, int],
) -> None:
    """Set a range of centres to their means. One of no weight, or no direction, stays as it was."""
    d, n_limbs = limbs.shape[1], limbs.shape[2]
    for label in range(clusters[0], clusters[1]):
        center, length = centers[label], weights[label]
        if length:
            sums = limbs[label]
            for column in range(d):
                put(center, column, get(sums, (column + 1) * n_limbs - 1) * units[n_limbs - 1])
            for limb in range(n_limbs - 2, -1, -1):
                for column in range(d):
                    value = get(sums, column * n_limbs + limb) * units[limb]
                    put(center, column, get(center, column) + value)
            for column in range(d):
                put(center, column, get(center, column) / length)
        if length and unit_length:
            squares = simd.splat(0.0, 8)
            for column in range(0, d, 8):
                values = simd.load_first(center, column, min(d - column, 8), 8)
                squares += values * values
            length = np.sqrt(simd.total(squares))
            for column in range(d):
                put(center, column, get(center, column) / length)
        if not length:
            for column in range(d):
                put(center, column, get(previous, label * d + column))
