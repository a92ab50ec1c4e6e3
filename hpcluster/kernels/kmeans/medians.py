"""Exact weighted medians by histograms. A cell is one column of one cluster.

Weights are whole numbers here, called masses, so their sums do not depend on the order. Empty
masses are all 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.simd import LANES, get, put

FOUND, INSIDE, BELOW, ABOVE = range(4)  # where a cell's median is, seen from its window
_SIGNS = np.array([-1.0, 1.0])
_BATCH = 256  # vectors


class Hits(NamedTuple):
    """The values that lie inside their cell's window."""

    cells: np.ndarray  # int32: cluster × columns, padded to whole vectors, + column
    values: np.ndarray  # of the windows' type
    masses: np.ndarray


class Histogram(NamedTuple):
    masses: np.ndarray  # (slots, bins) int64
    ends: np.ndarray  # (slots, bins, 2): minus the least value, and the greatest


@kernel
def scan(
    rows: np.ndarray,
    start: int,
    stride: int,
    labels: np.ndarray,
    masses: np.ndarray,
    wanted: np.ndarray,
    windows: np.ndarray,
    counts: np.ndarray,
    hits: Hits,
) -> tuple[int, int]:
    """List hits until the lists are full. Returns their count, and the row to go on from.

    `windows` is (clusters, vectors, 3, LANES): low ends, high ends, and pivots. The (clusters,
    vectors, 2, LANES) `counts` get the mass below each window, and the mass at its pivot, which
    may be great and is not listed. wanted[label] is the cluster's place in those, its count of
    vectors to look at, and then their numbers.
    """
    (n, d), n_vectors, n_hits = rows.shape, windows.shape[1], 0
    n_rows, nothing = _BATCH // n_vectors + 1, simd.convert(simd.splat(0, LANES), counts)
    size, ahead = n_rows * n_vectors + 4, stride * (1 + 1024 // d) * d
    lists, lengths = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    offsets, places = np.empty(size, np.int64), np.empty(size, np.int64)
    owners, flags = np.empty(size, np.int64), np.zeros(size, np.uint16)
    # Several short loops, since a store whose address comes late holds up the loads behind it.
    for first in range(start, n, n_rows * stride):
        if n_hits + size * LANES > len(hits.cells):
            return n_hits, first
        n_here, count = min(n_rows, (n - first + stride - 1) // stride), 0
        for at in range(n_here):
            row = first + at * stride
            listed = get(labels, row) * (n_vectors + 2)
            put(lists, at, listed)
            put(lengths, at, get(wanted, listed + 1) if not len(masses) or get(masses, row) else 0)
        for at in range(n_here):
            listed, length, row = get(lists, at), get(lengths, at), first + at * stride
            for which in range(max(length, 1) if n_vectors > 1 else 1):
                column = get(wanted, listed + 2 + which) * LANES
                put(owners, count + which, row)
                put(offsets, count + which, row * d + column)
                put(places, count + which, get(wanted, listed) * n_vectors * LANES + column)
            count += length
        for item in range(count):
            at, offset = get(places, item), get(offsets, item)
            simd.prefetch(rows, offset + ahead)
            if offset + LANES <= n * d:  # what lies beyond the row meets windows of NaN
                values = simd.convert(simd.load(rows, offset, LANES), windows)
            else:
                values = simd.convert(simd.load_first(rows, offset, n * d - offset, LANES), windows)
            below = values < simd.load(windows, 3 * at, LANES)
            within = values <= simd.load(windows, 3 * at + LANES, LANES)
            equal = values == simd.load(windows, 3 * at + 2 * LANES, LANES)
            mass = get(masses, get(owners, item)) if len(masses) else 1
            lows = simd.load(counts, 2 * at, LANES) + simd.where(below, mass, nothing)
            ties = simd.load(counts, 2 * at + LANES, LANES) + simd.where(equal, mass, nothing)
            simd.store(counts, 2 * at, lows)
            simd.store(counts, 2 * at + LANES, ties)
            put(flags, item, simd.bits(within & simd.invert(below | equal)))
        simd.store(flags, count, simd.splat(np.uint16(0), 4))
        for four in range(0, count, 4):
            word = simd.lane(simd.reinterpret(simd.load(flags, four, 4), np.int64), 0)
            while word:
                bit, word = simd.lowest_bit(word), word & (word - 1)
                item, lane = four + (bit >> 4), bit & 15
                put(hits.cells, n_hits, get(places, item) + lane)
                put(hits.values, n_hits, get(rows, get(offsets, item) + lane))
                if len(masses):
                    put(hits.masses, n_hits, get(masses, get(owners, item)))
                n_hits += 1
    return n_hits, n


def least_room(d: int) -> int:
    """The hits that `scan` must have room for."""
    return (_BATCH + 5) * LANES + d


@inline
def _ordinal(value: float) -> np.uint64:
    """Counts the floats in order."""
    word = simd.reinterpret(value + 0.0, np.int64)
    return np.uint64(word ^ ((word >> 63) | (-1 << 63)))


@kernel
def keep_hits(hits: Hits, slot_of: np.ndarray, ranges: np.ndarray) -> int:
    """Move the hits that are inside their slot's range to the front, and count them."""
    n_kept = 0
    for hit in range(len(hits.cells)):
        cell, value = get(hits.cells, hit), get(hits.values, hit)
        slot = get(slot_of, cell)
        put(hits.cells, n_kept, cell)
        put(hits.values, n_kept, value)
        if len(hits.masses):
            put(hits.masses, n_kept, get(hits.masses, hit))
        n_kept += (get(ranges, 3 * slot) <= value) & (value <= get(ranges, 3 * slot + 1))
    return n_kept


@kernel
def add_hits(
    histogram: Histogram, hits: Hits, slot_of: np.ndarray, ranges: np.ndarray, by_ordinal: bool
) -> None:
    """Count hits, all inside their slot's (low, high, bins / width).

    Bins of equal counts of floats narrow any window in a few rounds, whatever its values.
    """
    n_bins, ends = histogram.masses.shape[1], histogram.ends
    for hit in range(len(hits.cells)):
        slot, value = get(slot_of, get(hits.cells, hit)), np.float64(get(hits.values, hit))
        low = get(ranges, 3 * slot)
        position = (value - low) * get(ranges, 3 * slot + 2)
        if by_ordinal:
            width = np.float64(_ordinal(get(ranges, 3 * slot + 1)) - _ordinal(low))
            position = np.float64(_ordinal(value) - _ordinal(low)) / max(width, 1.0) * n_bins
        at = slot * n_bins + min(np.int64(position), n_bins - 1)
        mass = get(hits.masses, hit) if len(hits.masses) else 1
        put(histogram.masses, at, get(histogram.masses, at) + mass)
        both = simd.load(_SIGNS, 0, 2) * value
        simd.store(ends, 2 * at, simd.maximum(simd.load(ends, 2 * at, 2), both))


@kernel
def narrow(
    histogram: Histogram, totals: np.ndarray, under: np.ndarray, ranges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Shrink each slot's range to where its median is. Returns the verdicts and the mass seen.

    `under` is the mass below the range. Where the mass divides evenly, the two middle values
    are averaged. A median that is found is left in ranges[slot, 0]. One that lies outside
    leaves the range at that end of the window.
    """
    (n_slots, n_bins), masses, ends = histogram.masses.shape, histogram.masses, histogram.ends
    verdicts, seen = np.empty(n_slots, np.int8), np.zeros(n_slots, np.int64)
    for slot in range(n_slots):
        total, passed, first = get(totals, slot), get(under, slot), slot * n_bins
        lower = upper = -1
        for at in range(first, first + n_bins):
            before, passed = passed, passed + get(masses, at)
            lower = at if (2 * before < total) & (2 * passed >= total) else lower
            upper = at if (2 * before <= total) & (2 * passed > total) else upper
        seen[slot] = passed - under[slot]
        low, high, verdict = ranges[slot, 0], ranges[slot, 1], FOUND
        if 2 * under[slot] >= total:
            verdict = BELOW
            high = (
                low if 2 * under[slot] > total else -get(ends, 2 * upper) if upper >= 0 else np.inf
            )
        elif upper < 0:
            verdict, low = ABOVE, get(ends, 2 * lower + 1) if lower >= 0 else high
            under[slot] = passed
        elif lower < upper:
            low = (get(ends, 2 * lower + 1) - get(ends, 2 * upper)) / 2
        else:
            low, high = -get(ends, 2 * lower), get(ends, 2 * lower + 1)
            verdict = FOUND if low == high else INSIDE
            for at in range(first, lower):
                under[slot] += get(masses, at)
        ranges[slot, 0], ranges[slot, 1], verdicts[slot] = low + 0.0, high, verdict
    return verdicts, seen
