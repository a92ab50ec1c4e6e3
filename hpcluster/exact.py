"""Sums that are the same in any order: on any ranks, threads and blocks.

Accumulators are int64 arrays. Add them with +, reduce them with `Group.sum`, and turn them into
floats last.
"""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.base import sums

MAX_ROWS = 2**33  # what `Bins` can hold
NO_WEIGHTS = np.empty(0)  # kernels read an empty array as all ones
NO_LABELS = np.empty(0, np.int32)  # and this one as all zeros


class FixedPoint:
    """A format for sums of signed vectors, which can also subtract.

    It holds `n_terms` values of magnitude up to `largest`, each rounded to `resolution` or finer.
    """

    def __init__(self, largest: float, resolution: float, n_terms: int) -> None:
        limb_bits = min(50, 62 - max(n_terms, 1).bit_length())
        top = max(math.frexp(largest)[1], -1000)
        bottom = math.frexp(max(resolution, 5e-324))[1] - 1
        n_limbs = max(1, math.ceil((top - bottom) / limb_bits))
        exponents = [max(top - limb_bits * (limb + 1), -1074) for limb in range(n_limbs)]
        self.units = np.array([math.ldexp(1.0, exponent) for exponent in exponents])
        self.magic = self.units * (1.5 * 2.0**52)

    def zeros(self, k: int, d: int) -> np.ndarray:
        return np.zeros((k, len(self.units), d), np.int64)

    def add(
        self,
        limbs: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray = NO_WEIGHTS,
        labels: np.ndarray = NO_LABELS,
    ) -> None:
        """Add weight × row to its label's accumulator; -1 is left out."""
        sums.add_rows(limbs, rows, weights, labels, self.magic)

    def to_floats(self, limbs: np.ndarray) -> np.ndarray:
        """The (k, d) sums."""
        return sums.limbs_to_floats(limbs, self.units)


class Bins:
    """A format for sums of non-negative scalars, such as squared distances, of any range."""

    @staticmethod
    def zeros(k: int = 1) -> np.ndarray:
        return np.zeros((k, sums.N_BINS, 2), np.int64)

    @staticmethod
    def add(
        bins: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray = NO_WEIGHTS,
        labels: np.ndarray = NO_LABELS,
    ) -> None:
        """Add weight × value to its label's accumulator; -1 is left out."""
        sums.add_all_to_bins(bins, values, weights, labels)

    @staticmethod
    def to_floats(bins: np.ndarray) -> np.ndarray:
        """The (k,) sums."""
        return sums.bins_to_floats(bins)
