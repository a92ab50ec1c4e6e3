"""Arrays for kernels whose vectors must not straddle cache lines."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.zeros(n_bytes + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(shape)
