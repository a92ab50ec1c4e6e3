"""Arrays for kernels whose vectors must not straddle cache lines."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def aligned_bytes(n_bytes: int, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    room = allocate(n_bytes + 64, np.uint8)
    start = -room.ctypes.data % 64
    return room[start : start + n_bytes]


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    return aligned_bytes(n_bytes, np.zeros).view(dtype).reshape(shape)
