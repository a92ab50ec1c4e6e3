"""Choosing the sketch with which wide rows rule out centres, by trying several on a few rows.

Sketches only filter, so nothing here needs the same bits on every rank or processor.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hpcluster.core.costs import SketchCycles
from hpcluster.kernels.search.axes import Sketcher
from hpcluster.kernels.search.packing import BYTES_ARE_FAST
from hpcluster.kmeans.search.codes import BYTES, PAIRS, PER_WORD, coordinates_of, in_strips
from hpcluster.preparation.axes import principal_axes

_CYCLES = SketchCycles()
_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 256)
_TRIAL_CENTERS = 2048
# A few rows pass most of the centres that pass at all, so a long search is worth a longer trial.
_TRIAL_ROWS, _MOST_TRIAL_ROWS, _PAIRS_PER_TRIAL_ROW = 64, 256, 1 << 23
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


class Sketches:
    """The sketches that suit a sample of rows, which are packed in 16 bits."""

    def __init__(self, packed: np.ndarray, most_width: int) -> None:
        self._rows = coordinates_of(packed).astype(np.float32)
        self._widths = [width for width in _WIDTHS if width <= most_width]

    @cached_property
    def _axes(self) -> np.ndarray:
        return _axes_of(self._rows, self._widths[-1] - 1)

    @cached_property
    def _along(self) -> np.ndarray:
        return self._rows @ self._axes.T

    def trials(self, centers: np.ndarray, n_rows: int = 0) -> Iterator[Trial]:
        """For a search of `n_rows`. `centers` are float32, in the units of the packed rows."""
        count = min(n_rows * len(centers) // _PAIRS_PER_TRIAL_ROW, _MOST_TRIAL_ROWS)
        picked = slice(None, None, -(-len(self._rows) // max(count, _TRIAL_ROWS)))
        rows, along = self._rows[picked], self._along[picked]
        stride = -(-len(centers) // _TRIAL_CENTERS)
        least = [_squares_to(rows, it).min(axis=1) for it in np.array_split(centers, stride)]
        nearest = np.sqrt(np.maximum(np.min(least, axis=0), 0))[:, None]
        row_squares, center_squares = _squares(rows), _squares(centers[::stride])
        centers_along = centers[::stride] @ self._axes.T

        def trial(word: Any, width: int, projected: bool, squares: np.ndarray) -> Trial:
            scale = self._scale(word, self._coordinates(width, projected, slice(None, None, 16)))
            reach = nearest + 2.2 * math.sqrt(width / 12) / scale  # both sketches are rounded
            n_passing = np.count_nonzero(squares <= np.square(reach)) * stride / len(rows)
            return Trial(word, width, projected, max(1.0, n_passing))

        if BYTES_ARE_FAST:
            yield trial(BYTES, rows.shape[1], False, _squares_to(rows, centers[::stride]))
        for width in self._widths:
            ours = _with_rest(along[:, : width - 1], row_squares)
            theirs = _with_rest(centers_along[:, : width - 1], center_squares)
            bounds = row_squares[:, None] + center_squares - 2 * (ours @ theirs.T)
            for word in (PAIRS, BYTES) if BYTES_ARE_FAST else (PAIRS,):
                yield trial(word, width, True, bounds)

    def sketcher(self, trial: Trial) -> Sketcher:
        coordinates = self._coordinates(trial.width, trial.projected, slice(None, None, 4))
        origin, scale = coordinates.mean(axis=0), self._scale(trial.word, coordinates)
        limit = 127.0 if trial.word is BYTES else _PAIR_LIMIT
        if not trial.projected:
            return Sketcher(np.empty(0, PAIRS), 1.0, origin, scale, limit)
        axes = np.zeros((trial.width, self._axes.shape[1]))
        axes[:-1] = np.rint(self._axes[: trial.width - 1] * _AXIS_LENGTH)
        # No eigenvalue exceeds the largest sum of a row's magnitudes (Gershgorin).
        longest = math.sqrt(np.abs(axes @ axes.T).sum(axis=1).max()) * (1 + 1e-9)
        strips = in_strips(axes.astype(np.int16).view(PAIRS))
        return Sketcher(strips, 1 / (longest or 1), origin, scale, limit)

    def _coordinates(self, width: int, projected: bool, picked: slice) -> np.ndarray:
        rows = self._rows[picked]
        return _with_rest(self._along[picked, : width - 1], _squares(rows)) if projected else rows

    @staticmethod
    def _scale(word: Any, coordinates: np.ndarray) -> float:
        if word is PAIRS:
            return _PAIR_SCALE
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


def _with_rest(along: np.ndarray, squares: np.ndarray) -> np.ndarray:
    return np.column_stack((along, np.sqrt(np.maximum(squares - _squares(along), 0))))


def _axes_of(rows: np.ndarray, count: int) -> np.ndarray:
    """(count, d): the direction of the mean, and then roughly the principal axes across it.

    With the mean among the axes, what they leave of a row is what is its own.
    """
    mean = rows.mean(axis=0)
    first = mean / (np.linalg.norm(mean) or 1)
    rest = rows - np.outer(rows @ first, first)
    covariance = rest.T @ rest
    covariance /= np.trace(covariance) or 1
    # A few steps of subspace iteration leave a small matrix to decompose.
    basis = np.random.default_rng(0).standard_normal(
        (len(mean), min(len(mean), count + 16)), np.float32
    )
    for _ in range(3):
        basis = np.linalg.qr(covariance @ basis)[0]
    axes = basis @ principal_axes((basis.T @ covariance @ basis).astype(float), count - 1).axes
    return np.linalg.qr(np.column_stack((first, axes)))[0].T.astype(np.float32)
