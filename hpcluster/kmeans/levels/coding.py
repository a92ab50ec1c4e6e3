"""Rows rounded to 8 or 16 bits, on a grid that is the same on every rank and processor."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.kmeans.neighbourhoods import Coded, encode
from hpcluster.kernels.search.packing import BYTES_ARE_FAST
from hpcluster.kernels.search.strips import PADDING
from hpcluster.kmeans.search.codes import BYTES, PAIRS, PER_WORD, empty_codes, padded
from hpcluster.shard.sampling import random_rows
from hpcluster.shard.shard import Shard

_PILOT_VALUES, _LEAST_PILOT_ROWS = 1 << 17, 256
_LONGEST = 23_000  # of a code, so that any squared distance fits an int32
_BULK = 0.002  # the share of the pilot rows, at either end of a column, that may be strays
# The box reaches this many times as far as the bulk does. Whatever lies beyond is clipped.
_ROOM = {8: 1.6, 16: 8.0}


class Grid(NamedTuple):
    """A row's code is (row - origin) × scale, rounded and clipped to ±limits."""

    origin: np.ndarray  # float64, padded
    scale: float
    limits: np.ndarray  # float64, whole numbers
    bits: int
    columns: np.ndarray  # those that are coded, since they vary

    @property
    def word(self) -> Any:
        """Where bytes are slow, the same 8-bit numbers lie in pairs."""
        return BYTES if self.bits == 8 and BYTES_ARE_FAST else PAIRS

    @property
    def n_words(self) -> int:
        return len(self.origin) // PER_WORD[self.word]

    def empty(self, count: int) -> Coded:
        return Coded(empty_codes(count, self.n_words, self.word), np.empty((count, 2), np.int32))

    def encode(self, rows: np.ndarray, coded: Coded) -> np.ndarray:
        """Returns the squared distance by which rounding and clipping move each row."""
        if len(self.columns) < rows.shape[1]:
            rows = rows.take(self.columns, axis=1)
        return encode(rows, self.origin, self.scale, self.limits, coded)

    def round_into(self, points: np.ndarray, coded: Coded) -> None:
        """Of float64 points that are in the grid's units already."""
        encode(points, np.zeros(len(self.origin)), 1.0, self.limits, coded)


def choose_grid(shard: Shard, bits: int, spherical: bool, key: int) -> Grid:
    """Collective. It spans all the rows, unless a few lie far outside the bulk of them."""
    least, most = shard.survey.low, shard.survey.high
    # On the sphere a constant column is a part of each length.
    columns = np.flatnonzero((least < most) | spherical | (least == most).all())
    d, least, most = len(columns), least[columns], most[columns]
    pilot = shard.take(random_rows(shard, max(_LEAST_PILOT_ROWS, _PILOT_VALUES // d), key))
    pilot = pilot[:, columns]
    pilot.sort(axis=0)
    n_strays = int(_BULK * len(pilot) + 0.5)
    low, high = pilot[n_strays], pilot[-1 - n_strays]
    reach = _ROOM[bits] * (high - low).max() / 2 or np.inf
    middle = (low + high) / 2
    low, high = np.maximum(least, middle - reach), np.minimum(most, middle + reach)
    origin, halves = np.zeros((2, padded(d, PADDING)))
    origin[:d], halves[:d] = (low + high) / 2, (high - low) / 2
    widest = float(halves.max()) or 1.0
    diagonal = math.sqrt(math.fsum(np.square(halves / widest))) or 1.0
    scale = min(2 ** (bits - 1) - 1, (_LONGEST - math.sqrt(d)) / diagonal) / widest
    return Grid(origin, scale, np.rint(halves * scale), bits, columns)
