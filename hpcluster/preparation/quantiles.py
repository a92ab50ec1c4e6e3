"""Exact quantiles of columns, from histograms that the ranks add up.

Each pass narrows a window around each quantile to one of its bins. Bins hold equal counts of
floats, so that a few passes are enough, however far any stray lies. Weights become whole masses.
With whole weights, or none, the quantiles are NumPy's of the rows repeated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hpcluster.kernels.preparation.columns import Windows, add_to_windows, flipped
from hpcluster.preparation.entries import as_entries
from hpcluster.preparation.moments import Bounds, Passes, sum_of_weights

_MOST_BINS = 1 << 18  # in all, unless the windows are so many that each has the least
_BIN_BITS = range(4, 13)  # of a window
_MASS_BITS = 61
_NOTHING = np.iinfo(np.int64).min
_NO_MASSES, _NO_ORIGIN = np.empty(0, np.int64), np.empty(0)


def histogram_bytes(n_windows: int) -> int:
    """Of each thread, with the copies that adding and searching it make."""
    return 72 * n_windows << _bin_bits(n_windows)


def _bin_bits(n_windows: int) -> int:
    return min(max((_MOST_BINS // n_windows).bit_length() - 1, _BIN_BITS[0]), _BIN_BITS[-1])


class Quantiles:
    """Building one is collective, as are its methods."""

    def __init__(self, rows: Passes, bounds: Bounds) -> None:
        self._rows, self._bounds = rows, bounds
        self._exponent, self._total = 0, rows.survey.n_rows
        if rows.weighted:
            room = _MASS_BITS - math.frexp(sum_of_weights(rows))[1]
            self._exponent = min(room, 0) if rows.survey.weight_resolution == 1 else room
            total = rows.sum(
                lambda: np.zeros(1, np.int64),
                lambda block, total: np.add.at(total, 0, self._masses(block).sum()),
            )
            self._total = int(total[0])
        self._unstored = np.zeros(rows.n_features, np.int64)  # the mass of each column's zeros

    def of_values(self, shares: Sequence[float]) -> np.ndarray:
        """(len(shares), d)."""
        places = [Fraction(share) * max(self._total - 1, 0) for share in shares]
        ranks = np.tile([int(place) for place in places], (self._rows.n_features, 1))
        lower, upper = self._select(ranks, self._bounds.low, self._bounds.high, _NO_ORIGIN)
        return (lower + (upper - lower) * [float(place % 1) for place in places]).T

    def median_distances(self, origin: np.ndarray) -> np.ndarray:
        """For each column, that of the values that differ from `origin`; or 0 if none does."""
        zeros, (low, high, _) = np.zeros(len(origin)), self._bounds
        no_distance = _ordinals(zeros)[:, None]
        n_equal = self._tally(_windows(no_distance, no_distance, 0), 0, origin)[:, :, 0, 0]
        ranks = np.minimum(n_equal + (self._total - n_equal) // 2, self._total - 1)
        return self._select(ranks, zeros, np.maximum(high - origin, origin - low), origin)[0][:, 0]

    def _select(
        self, ranks: np.ndarray, least: np.ndarray, most: np.ndarray, origin: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values that have these (d, m) masses below them, and those that follow them."""
        bits, ranks = _bin_bits(ranks.size), ranks.copy()
        low, high = (np.repeat(_ordinals(it)[:, None], ranks.shape[1], 1) for it in (least, most))
        following = high.copy()  # the least value above the window, or the greatest of all
        tied = np.ones(ranks.shape, bool)  # the next rank is in the window too
        while self._total and (low < high).any():
            bins = self._tally(_windows(low, high, bits), bits, origin)
            passed = np.cumsum(bins[..., 0], axis=2)
            own, next_ = ((passed <= ranks[..., None] + on).sum(axis=2) for on in (0, 1))
            (mass, negated, high), last = _at(bins, own), passed.shape[2] - 1
            parted = (own < next_) & (next_ <= last)
            following[parted] = -_at(bins, np.minimum(next_, last))[1][parted]
            ranks -= np.take_along_axis(passed, own[..., None], 2)[..., 0] - mass
            low, tied = -negated, own == next_
        return _floats(low), _floats(np.where(tied, low, following))

    def _tally(self, windows: Windows, bits: int, origin: np.ndarray) -> np.ndarray:
        """One pass. Returns the bins that `add_to_windows` describes."""
        rows, group = self._rows, self._rows.group

        def start() -> np.ndarray:
            return np.tile(np.array([0, _NOTHING, _NOTHING]), (*windows.low.shape, 1 << bits, 1))

        def add(block: Any, bins: np.ndarray) -> None:
            add_to_windows(bins, as_entries(block.rows), self._masses(block), windows, origin)

        bins, *others = rows.fold(start, add)
        for other in others:
            bins[..., 0] += other[..., 0]
            np.maximum(bins[..., 1:], other[..., 1:], out=bins[..., 1:])
        bins[..., 0], bins[..., 1:] = (
            group.sum(bins[..., 0].copy()),
            group.max(bins[..., 1:].copy()),
        )
        if rows.sparse:
            self._add_zeros(bins, windows, origin)
        return bins

    def _add_zeros(self, bins: np.ndarray, windows: Windows, origin: np.ndarray) -> None:
        if not len(origin):  # a window over all of a column shows what its rows do not store
            low, high, _ = self._bounds
            whole = (windows.low[:, 0] == _ordinals(low)) & (windows.high[:, 0] == _ordinals(high))
            self._unstored[whole] = self._total - bins[whole, 0, :, 0].sum(axis=1)
        zero = _ordinals(np.abs(origin) if len(origin) else np.zeros(len(bins)))[:, None]
        inside = (windows.low <= zero) & (zero <= windows.high) & (self._unstored[:, None] > 0)
        columns, which = np.nonzero(inside)
        at = (columns, which, ((zero - windows.low) >> windows.shift)[inside])
        bins[(*at, 0)] += self._unstored[columns]
        for end, sign in (1, -1), (2, 1):
            bins[(*at, end)] = np.maximum(bins[(*at, end)], sign * zero[columns, 0])

    def _masses(self, block: Any) -> np.ndarray:
        if not self._rows.weighted:
            return _NO_MASSES
        return np.rint(np.ldexp(block.weights, self._exponent)).astype(np.int64)


def _windows(low: np.ndarray, high: np.ndarray, bits: int) -> Windows:
    widths = high.view(np.uint64) - low.view(np.uint64)
    shift = np.maximum(np.frexp(widths.astype(np.float64))[1].astype(np.int64) - bits, 0)
    return Windows(*map(np.ascontiguousarray, (low, high, shift)))


def _at(bins: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The three tallies of one bin of each window."""
    return np.moveaxis(np.take_along_axis(bins, places[..., None, None], 2)[:, :, 0], 2, 0).copy()


def _ordinals(values: np.ndarray) -> np.ndarray:
    return flipped((values + 0.0).view(np.int64))


def _floats(ordinals: np.ndarray) -> np.ndarray:
    return flipped(ordinals).view(np.float64)
