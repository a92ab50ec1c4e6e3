"""Exact weighted medians by histograms. A cell is one column of one cluster.

Weights are whole numbers here, called masses, so their sums do not depend on the order. Empty
masses are all 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.kernels import simd
from hpcluster.kernels.compile import inline, kernel
from hpcluster.kernels.simd import LANES, get, put

FOUND, INSIDE, BELOW, ABOVE = range(4)  # where a cell's median is, seen from its window


class Hits(NamedTuple):
    """The values that lie inside their cell's window."""

    cells: np.ndarray  # int64
    values: np.ndarray  # float64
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

    `windows` is (k, vectors, 3, LANES): low ends, high ends, and pivots. The (k, vectors, 2,
    LANES) `counts` get the mass below each window, and the mass at its pivot, which may be great
    and is not listed. wanted[label] is the cluster's count of vectors to look at, then those.
    """
    (n, d), n_vectors, n_hits = rows.shape, windows.shape[1], 0
    ahead = stride * (1 + 512 // d)
    nothing = simd.convert(simd.splat(0, LANES), counts)
    for row in range(start, n, stride):
        label, mass = get(labels, row), get(masses, row) if len(masses) else 1
        listed = label * (n_vectors + 1)
        if not mass or not get(wanted, listed):
            continue
        if n_hits + d > len(hits.cells):
            return n_hits, row
        for which in range(listed + 1, listed + 1 + get(wanted, listed)):
            vector = get(wanted, which)
            column, at = vector * LANES, (label * n_vectors + vector) * LANES
            simd.prefetch(rows, (row + ahead) * d + column)
            values = simd.load_first(rows, row * d + column, min(d - column, LANES), LANES)
            values = simd.convert(values, windows)
            below = values < simd.load(windows, 3 * at, LANES)
            within = values <= simd.load(windows, 3 * at + LANES, LANES)
            equal = values == simd.load(windows, 3 * at + 2 * LANES, LANES)
            for place, flags in ((2 * at, below), (2 * at + LANES, equal)):
                added = simd.where(flags, mass, nothing)
                simd.store(counts, place, simd.load(counts, place, LANES) + added)
            inside = simd.bits(within & simd.invert(below | equal))
            while inside:
                lane, inside = column + simd.lowest_bit(inside), inside & (inside - 1)
                put(hits.cells, n_hits, label * d + lane)
                put(hits.values, n_hits, get(rows, row * d + lane))
                if len(masses):
                    put(hits.masses, n_hits, mass)
                n_hits += 1
    return n_hits, n


@inline
def _ordinal(value: float) -> np.uint64:
    """Counts the floats in order."""
    word = simd.reinterpret(value + 0.0, np.int64)
    return np.uint64(word ^ ((word >> 63) | (-1 << 63)))


@kernel
def add_hits(
    histogram: Histogram, hits: Hits, slot_of: np.ndarray, ranges: np.ndarray, by_ordinal: bool
) -> int:
    """Count the hits inside their slot's (low, high, bins / width), and keep only those.

    Bins of equal counts of floats narrow any window in a few rounds, whatever its values.
    """
    n_bins, n_kept, ends = histogram.masses.shape[1], 0, histogram.ends
    for hit in range(len(hits.cells)):
        cell, value = get(hits.cells, hit), get(hits.values, hit)
        slot, mass = get(slot_of, cell), get(hits.masses, hit) if len(hits.masses) else 1
        put(hits.cells, n_kept, cell)
        put(hits.values, n_kept, value)
        if len(hits.masses):
            put(hits.masses, n_kept, mass)
        n_kept += (get(ranges, 3 * slot) <= value) & (value <= get(ranges, 3 * slot + 1))
    for hit in range(n_kept):
        slot, value = get(slot_of, get(hits.cells, hit)), get(hits.values, hit)
        low = get(ranges, 3 * slot)
        position = (value - low) * get(ranges, 3 * slot + 2)
        if by_ordinal:
            width = np.float64(_ordinal(get(ranges, 3 * slot + 1)) - _ordinal(low))
            position = np.float64(_ordinal(value) - _ordinal(low)) / max(width, 1.0) * n_bins
        at = slot * n_bins + min(np.int64(position), n_bins - 1)
        mass = get(hits.masses, hit) if len(hits.masses) else 1
        put(histogram.masses, at, get(histogram.masses, at) + mass)
        put(ends, 2 * at, max(get(ends, 2 * at), -value))
        put(ends, 2 * at + 1, max(get(ends, 2 * at + 1), value))
    return n_kept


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
