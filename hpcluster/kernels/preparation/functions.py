"""Logarithms and sines from series, since libraries round them differently on each processor.

Each is within a few units in the last place of float64.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel

_W = simd.LANES // 2
# Coefficients from the highest power of x² down, of atanh(x) / x, sin(x) / x and cos(x).
_ATANH = np.array([1 / power for power in range(21, 0, -2)])
_SINE = np.array([(-1) ** term / math.factorial(2 * term + 1) for term in range(8, -1, -1)])
_COSINE = np.array([(-1) ** term / math.factorial(2 * term) for term in range(8, -1, -1)])
_LOG_2 = 0.6931471805599453
_MANTISSA_BITS, _BIAS = 52, 1023
_ONE_BITS = _BIAS << _MANTISSA_BITS
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_WHOLE = 2.0**_MANTISSA_BITS  # from here, the low bits of a float count in ones
_WHOLE_BITS = int(np.float64(_WHOLE).view(np.int64))
_HUGE = 1e100  # beside its square, 1 is nothing


@inline
def _series(coefficients: np.ndarray, square: Any) -> Any:
    total = square * coefficients[0] + coefficients[1]
    for at in range(2, len(coefficients)):
        total = total * square + coefficients[at]
    return total


@inline
def _log1p(values: Any) -> Any:
    """Of a vector. 1 + x = 2^e × m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1))."""
    whole = values + 1.0
    bits = simd.reinterpret(whole, np.int64)
    biased = (bits + (_ONE_BITS - _ROOT_HALF_BITS)) >> _MANTISSA_BITS
    mantissa = simd.reinterpret(bits - ((biased - _BIAS) << _MANTISSA_BITS), np.float64)
    exponent = simd.reinterpret(biased | _WHOLE_BITS, np.float64) - (_WHOLE + _BIAS)
    # Near 0 the sum has lost digits that the value itself still has.
    excess = simd.where(exponent == 0, values, mantissa - 1.0)
    ratio = excess / (excess + 2.0)
    logarithm = exponent * _LOG_2 + (ratio + ratio) * _series(_ATANH, ratio * ratio)
    return simd.where(whole > 0, logarithm, np.nan)


@inline
def _load(values: np.ndarray, at: int) -> Any:
    return simd.convert(simd.load_first(values, at, min(len(values) - at, _W), _W), np.float64)


@inline
def _store(values: np.ndarray, at: int, vector: Any) -> None:
    simd.store_first(values, at, min(len(values) - at, _W), simd.convert(vector, values))


@kernel
def log1p(values: np.ndarray) -> None:
    """Replace each finite value x by ln(1 + x), which is NaN from -1 down."""
    for at in range(0, len(values), _W):
        _store(values, at, _log1p(_load(values, at)))


@kernel
def arcsinh(values: np.ndarray, cofactor: float) -> None:
    """Replace each value x by arcsinh(x / cofactor)."""
    for at in range(0, len(values), _W):
        signed = _load(values, at) / cofactor
        size = simd.absolute(signed)
        square = size * size
        rest = simd.where(size > _HUGE, size, square / (simd.sqrt(square + 1.0) + 1.0))
        found = _log1p(size + rest)
        _store(values, at, simd.where(signed < 0, found * -1.0, found))


@kernel
def on_circle(turns: np.ndarray, points: np.ndarray) -> None:
    """Set the (n, 2) points to the cosine and the sine of each of `turns`, which lie in ±1."""
    for at in range(len(turns)):
        quarters = np.rint(4 * turns[at])
        angle = (turns[at] - quarters / 4) * (2 * math.pi)
        cosine, sine = _series(_COSINE, angle * angle), angle * _series(_SINE, angle * angle)
        quadrant = np.int64(quarters) if abs(quarters) <= 4 else 0
        if quadrant & 1:
            cosine, sine = -sine, cosine
        sign = -1.0 if quadrant & 2 else 1.0
        points[at, 0], points[at, 1] = sign * cosine + 0.0, sign * sine + 0.0
