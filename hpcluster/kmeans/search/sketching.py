"""Choosing the sketch with which wide rows rule out centres, by trying several on a few rows.

Sketches only filter, so nothing here needs the same bits on every rank or processor.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hpcluster.core.costs import SketchCycles
from hpcluster.kernels.search.axes import Sketcher
from hpcluster.kernels.search.packing import BYTES_ARE_FAST
from hpcluster.kmeans.search.codes import BYTES, PAIRS, PER_WORD, coordinates_of, in_strips

_CYCLES = SketchCycles()
_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 256)
_TRIAL_CENTERS = 1024
# A few rows pass most of the centres that pass at all, so a long search is worth a longer trial.
_TRIAL_ROWS, _MOST_TRIAL_ROWS, _ROWS_PER_TRIAL_ROW = 64, 256, 1500
_SCALING_ROWS = 256
_SPARE_AXES, _STEPS = 16, 3  # of the search for the axes
_UNCLIPPED = 0.9995  # the share of 8-bit coordinates that fit their box
_AXIS_LENGTH = 32000  # in 16 bits
# In 16 bits. Sketches are then so short that no sum of their products overflows.
_PAIR_SCALE, _PAIR_LIMIT = 0.15, 32000.0


class Trial(NamedTuple):
    """One kind of sketch, and how it did."""

    word: Any
    width: int  # its coordinates
    projected: bool
    n_passing: float  # centres that a row has to meet in all its columns

    def cycles(self, k: int, d: int, n_passes: int) -> float:
        """For one row in one pass, if its sketch is made once for `n_passes`."""
        making = _CYCLES.pack_per_column * d
        making += _CYCLES.per_word * self.width * d / 2 if self.projected else 0
        testing = k * (_CYCLES.per_center + _CYCLES.per_word * self.width / PER_WORD[self.word])
        meeting = self.n_passing * (_CYCLES.meet + _CYCLES.meet_per_column * d)
        meeting *= _CYCLES.uncached if k * d > _CYCLES.cached_values else 1
        return making / n_passes + _CYCLES.row + _CYCLES.row_per_column * d + testing + meeting


BEST_CASE = Trial(PAIRS, _WIDTHS[0], True, 3.0)
FINE_CASE = Trial(BYTES if BYTES_ARE_FAST else PAIRS, 96, True, 3.0)  # the best with many axes


class _Projected(NamedTuple):
    points: np.ndarray
    along: np.ndarray  # their coordinates on the axes
    squares: np.ndarray  # their squared lengths

    def sketches(self, width: int, projected: bool = True) -> np.ndarray:
        if not projected:
            return self.points
        along = self.along[:, : width - 1]
        return np.column_stack((along, np.sqrt(np.maximum(self.squares - _squares(along), 0))))


class Sketches:
    """The sketches that suit a sample of rows, which are packed in 16 bits."""

    def __init__(self, packed: np.ndarray, most_width: int) -> None:
        self._rows = coordinates_of(packed).astype(np.float32)
        self._widths = [width for width in _WIDTHS if width <= most_width]
        self._axes = _axes_of(self._rows, self._widths[-1] - 1)
        self._few = self._projected(_spaced(self._rows, _SCALING_ROWS))

    def trials(self, centers: np.ndarray, unit: float, n_rows: int) -> Iterator[Trial]:
        """For a search of `n_rows`. The `centers` are packed too, and count `unit` each."""
        count = min(max(n_rows // _ROWS_PER_TRIAL_ROW, _TRIAL_ROWS), _MOST_TRIAL_ROWS)
        rows = _spaced(self._rows, count)
        stride, least = -(-len(centers) // _TRIAL_CENTERS), np.full(len(rows), np.inf, np.float32)
        for first in range(stride):  # the last part then stands for them all
            some = coordinates_of(centers[first::stride]) * np.float32(unit)
            squares = _squares_to(rows, some)
            np.minimum(least, squares.min(axis=1), out=least)
        nearest = np.sqrt(np.maximum(least, 0))[:, None]

        def trial(word: Any, width: int, projected: bool, squares: np.ndarray) -> Trial:
            # Both sketches are rounded.
            reach = nearest + 2.2 * math.sqrt(width / 12) / self._scale(word, width, projected)
            n_passing = np.count_nonzero(squares <= np.square(reach)) * stride / len(rows)
            return Trial(word, width, projected, max(1.0, n_passing))

        if BYTES_ARE_FAST:
            yield trial(BYTES, rows.shape[1], False, squares)
        ours, theirs = self._projected(rows), self._projected(some)
        for width in self._widths:
            squares = _squares_to(ours.sketches(width), theirs.sketches(width))
            for word in (PAIRS, BYTES) if BYTES_ARE_FAST else (PAIRS,):
                yield trial(word, width, True, squares)

    def sketcher(self, trial: Trial) -> Sketcher:
        origin = self._few.sketches(trial.width, trial.projected).mean(axis=0)
        scale = self._scale(*trial[:3])
        limit = 127.0 if trial.word is BYTES else _PAIR_LIMIT
        if not trial.projected:
            return Sketcher(np.empty(0, PAIRS), 1.0, origin, scale, limit)
        axes = np.zeros((trial.width, self._axes.shape[1]))
        axes[:-1] = np.rint(self._axes[: trial.width - 1] * _AXIS_LENGTH)
        # No eigenvalue exceeds the largest sum of a row's magnitudes (Gershgorin).
        longest = math.sqrt(np.abs(axes @ axes.T).sum(axis=1).max()) * (1 + 1e-9)
        strips = in_strips(axes.astype(np.int16).view(PAIRS))
        return Sketcher(strips, 1 / (longest or 1), origin, scale, limit)

    def _projected(self, points: np.ndarray) -> _Projected:
        return _Projected(points, points @ self._axes.T, _squares(points))

    def _scale(self, word: Any, width: int, projected: bool) -> float:
        if word is PAIRS:
            return _PAIR_SCALE
        coordinates = self._few.sketches(width, projected)
        sizes = np.abs(coordinates - coordinates.mean(axis=0)).ravel()
        place = int(_UNCLIPPED * (len(sizes) - 1))
        # A finer scale would make float32's rounding count.
        return 127 / max(float(np.partition(sizes, place)[place]), 127.0)


def _squares(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _squares_to(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    squares = (-2 * rows) @ centers.T
    squares += _squares(centers)
    squares += _squares(rows)[:, None]
    return squares


def _spaced(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[:: -(-len(rows) // count)]


def _axes_of(rows: np.ndarray, count: int) -> np.ndarray:
    """(count, d): the direction of the mean, and then roughly the principal axes across it.

    With the mean among the axes, what they leave of a row is what is its own.
    """
    mean = rows.mean(axis=0)
    first = mean / (np.linalg.norm(mean) or 1)
    rest = rows - mean  # far from the origin, float32 would lose the spread
    moments = rest.T @ rest
    moments /= np.trace(moments) or 1
    # A few steps of subspace iteration leave a small matrix to decompose.
    shape = len(mean), min(len(mean), count + _SPARE_AXES)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_STEPS):
        basis = np.linalg.qr(np.column_stack((first, moments @ basis[:, 1:])))[0]
    across = basis[:, 1:]
    axes = across @ np.linalg.eigh(across.T @ moments @ across)[1][:, :-count:-1]
    return np.column_stack((basis[:, 0], axes)).T
