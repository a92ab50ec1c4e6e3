"""Turn values that are stored in 8 or 16 bits into the numbers that they stand for."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base.compile import kernel

# The bits of float16, and what turns its exponent into that of float32.
_SIGN, _INFINITY, _LEAST_NORMAL = 0x8000, 0x7C00, 0x0400
_MORE_MANTISSA_BITS = 13
_BIAS, _SPECIAL_BIAS = (127 - 15) << 23, (255 - 31) << 23
_LEAST_HALF = np.float32(2.0**-24)


@kernel
def widen(codes: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Set the flat `out` to `values[codes]`. A table serves any type, byte order or packing."""
    for at in range(len(codes)):
        out[at] = values[codes[at]]


@kernel
def widen_halves(codes: np.ndarray, out: np.ndarray) -> None:
    """Set the int32 `out` to the float32 bits of these float16 bits. It is quicker than a table."""
    for at in range(len(codes)):
        half = np.int32(codes[at])
        size, sign = np.int32(half & ~_SIGN), np.int32((half & _SIGN) << 16)
        bias = _SPECIAL_BIAS if size >= _INFINITY else _BIAS
        normal = np.int32((size << _MORE_MANTISSA_BITS) + bias)
        subnormal = np.float32(np.float32(size) * _LEAST_HALF).view(np.int32)
        out[at] = np.int32((subnormal if size < _LEAST_NORMAL else normal) | sign)


@kernel
def divide_rows(rows: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> None:
    """Set the float64 `out` to each row over its length."""
    for row in range(len(rows)):
        length = lengths[row]
        for column in range(rows.shape[1]):
            out[row, column] = np.float64(rows[row, column]) / length
