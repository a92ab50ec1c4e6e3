"""Arrays of rounded coordinates, as the kernels of `kernels.search.strips` take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.core.aligned import aligned_bytes, aligned_zeros
from hpcluster.kernels.search.steps import ROWS
from hpcluster.kernels.search.strips import put_in_strips

PAIRS, BYTES = np.int32, np.uint32  # the words that hold coordinates of 16 bits, and of 8
PER_WORD = {PAIRS: 2, BYTES: 4}


def padded(count: int, multiple: int) -> int:
    return count + -count % multiple


def empty_codes(count: int, n_words: int, word: Any) -> np.ndarray:
    return aligned_bytes(4 * count * n_words).view(word).reshape(count, n_words)


def coordinates_of(codes: np.ndarray) -> np.ndarray:
    """A view with one integer for each coordinate."""
    return codes.view(np.int8 if codes.dtype == BYTES else np.int16)


def in_strips(codes: np.ndarray, multiple: int = ROWS) -> np.ndarray:
    """The codes, transposed. Their number is padded with points that mean nothing."""
    strips = aligned_zeros((padded(len(codes), multiple) * codes.shape[1],), codes.dtype)
    put_in_strips(codes, np.arange(len(codes)), np.arange(len(codes), dtype=np.int32), strips)
    return strips
