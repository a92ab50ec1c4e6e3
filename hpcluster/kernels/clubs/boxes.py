"""Rows against boxes: which box holds each row, and the boxes' marginal distributions.

A row's slot says which summary it joins; -1 is none.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel

WIDTH = 8


@inline
def _bin_of(value: float, low: float, scale: float, n_bins: int) -> int:
    """Values out of range join the end bins."""
    return np.uint64(min(max((value - low) * scale, 0.0), n_bins - 1.0))  # type: ignore[return-value]


@kernel
def route(
    points: np.ndarray,
    axes: np.ndarray,
    first_children: np.ndarray,
    limits: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """Move each point from its box down to a leaf: to the first child whose limit it is below."""
    for row in range(len(points)):
        box = np.int64(boxes[row])
        while axes[box] >= 0:
            value = points[row, axes[box]]
            box = first_children[box]
            while value >= limits[box]:  # the last child's is NaN
                box += 1
        boxes[row] = box


@kernel
def widen_bounds(points: np.ndarray, slots: np.ndarray, bounds: np.ndarray) -> None:
    """Raise bounds[slot, 0] to -x and bounds[slot, 1] to x, so that one maximum reduces both."""
    for row in range(len(points)):
        slot = slots[row]
        if slot >= 0:
            for axis in range(np.uint64(points.shape[1])):
                bounds[slot, 0, axis] = max(bounds[slot, 0, axis], -points[row, axis])
                bounds[slot, 1, axis] = max(bounds[slot, 1, axis], points[row, axis])


@kernel
def add_histograms(
    points: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    lows: np.ndarray,
    scales: np.ndarray,
    histograms: np.ndarray,
) -> None:
    """Add each point's weight, truncated, to histograms[slot, axis, (x - low) × scale]."""
    n_bins = histograms.shape[2]
    for row in range(len(points)):
        slot, weight = slots[row], np.int64(weights[row])
        if slot >= 0:
            for axis in range(np.uint64(points.shape[1])):
                at = _bin_of(points[row, axis], lows[slot, axis], scales[slot, axis], n_bins)
                histograms[slot, axis, at] += weight


@kernel
def add_marginals(
    points: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    low: np.ndarray,
    scale: np.ndarray,
    stretch: np.ndarray,
    marginals: np.ndarray,
) -> None:
    """Add weight × (g, 1, Σ stretch g²) to marginals[slot, axis, g[axis]], for grid cells g."""
    r, n_bins = points.shape[1], marginals.shape[2]
    whole = (r + 2) // WIDTH * WIDTH
    cells = np.empty(r, np.uint64)
    terms = np.empty(r + 2, np.int64)
    for row in range(len(points)):
        slot, weight = slots[row], np.int64(weights[row])
        if slot < 0:
            continue
        squares = 0.0
        for axis in range(np.uint64(r)):
            cells[axis] = _bin_of(points[row, axis], low[axis], scale[axis], n_bins)
            cell = np.int64(cells[axis])
            terms[axis] = weight * cell
            squares += stretch[axis] * (cell * cell)
        terms[r], terms[r + 1] = weight, weight * np.int64(squares + 0.5)
        for axis in range(np.uint64(r)):
            start = ((slot * r + np.int64(axis)) * n_bins + np.int64(cells[axis])) * (r + 2)
            for term in range(0, whole, WIDTH):
                sums = simd.load(marginals, start + term, WIDTH) + simd.load(terms, term, WIDTH)
                simd.store(marginals, start + term, sums)
            for term in range(whole, r + 2):
                simd.put(marginals, start + term, simd.get(marginals, start + term) + terms[term])


@inline
def _is_dip(low: float, peak: float) -> bool:
    return low <= 0.8 * peak and (peak - low) ** 2 > 25 * (peak + low)


@inline
def _scan_valleys(below: np.ndarray, window: int, cuts: np.ndarray) -> int:
    """List the bin edges at the floors of the valleys of one moving sum, and count them."""
    n_found, peak, low, first, last = 0, 0.0, 0.0, 0, 0
    for start in range(0, len(below) - window, max(1, window // 4)):
        count = below[start + window] - below[start]
        if _is_dip(low, peak) and _is_dip(low, count):
            cuts[n_found] = (first + last + window) // 2
            n_found += 1
            peak = -1.0
        if count > peak and not _is_dip(low, peak):
            peak, low, first, last = count, count, start, start
        elif count < low:
            low, first, last = count, start, start
        elif count == low:
            last = start
    return n_found


@inline
def _between_squares(below: np.ndarray, sums: np.ndarray, cuts: np.ndarray, n_cuts: int) -> float:
    """The sum of squares, in bins, that cutting a histogram at these edges removes."""
    n_bins = len(below) - 1
    gain, left = -(sums[n_bins] ** 2) / below[n_bins], 0
    for at in range(n_cuts + 1):
        right = cuts[at] if at < n_cuts else n_bins
        if below[right] > below[left]:
            gain += (sums[right] - sums[left]) ** 2 / (below[right] - below[left])
        left = right
    return gain


@kernel
def read_histograms(
    histograms: np.ndarray,
    valleys: np.ndarray,
    valley_gains: np.ndarray,
    halves: np.ndarray,
    half_gains: np.ndarray,
    cores: np.ndarray,
) -> None:
    """What each of m histograms says, in bins.

    valleys (m, n_bins): flags the valleys' edges, for the window that shows most
    valley_gains (m,): the share of the sum of squares that cutting there removes
    halves, half_gains (m,): the best single cut, and the sum of squares that it removes
    cores (m, 3): start, width and count of the window that stands out most, or of the whole
    """
    n_bins = histograms.shape[1]
    below, sums = np.zeros(n_bins + 1), np.zeros(n_bins + 1)
    cuts = np.empty(n_bins, np.int64)
    for which in range(len(histograms)):
        squares = 0.0
        for at in range(n_bins):
            count = histograms[which, at]
            below[at + 1], sums[at + 1] = below[at] + count, sums[at] + count * at
            squares += count * at * at
        total = float(below[n_bins])
        cores[which, 0], cores[which, 1], cores[which, 2] = 0, n_bins, total
        if total <= 0:
            continue
        squares -= float(sums[n_bins]) ** 2 / total
        for edge in range(1, n_bins):
            if 0 < below[edge] < total:
                excess = sums[edge] - below[edge] * sums[n_bins] / total
                gain = excess * excess * total / (below[edge] * (total - below[edge]))
                if gain > half_gains[which]:
                    halves[which], half_gains[which] = edge, gain
        most, strongest, window = 0, 8.0, n_bins // 2
        while window:
            n_cuts = (
                _scan_valleys(below, window, cuts) if total > 50 and 8 * window <= n_bins else 0
            )
            if n_cuts > most:
                most = n_cuts
                valley_gains[which] = _between_squares(below, sums, cuts, n_cuts) / squares
                for edge in range(n_bins):
                    valleys[which, edge] = False
                for at in range(n_cuts):
                    valleys[which, cuts[at]] = True
            start, inside = 0, 0.0
            for at in range(0, n_bins + 1 - window, max(1, window // 4)):
                if below[at + window] - below[at] > inside:
                    start, inside = at, below[at + window] - below[at]
            even, outside = total * window / n_bins, total - inside + 1e-9
            strength = inside * math.log(inside / even)
            strength += outside * math.log(outside / (total - even))
            if strength > strongest:  # the log likelihood ratio against an even spread
                strongest = strength
                cores[which, 0], cores[which, 1], cores[which, 2] = start, window, inside
            window //= 2
