"""When glibc gives freed memory back to the system. Other allocators are left as they are."""

from __future__ import annotations

import ctypes
from contextlib import suppress

import numpy as np

_LARGEST_IN_HEAP = 31 << 20  # glibc maps any array of 32 MiB or more by itself


def expect_temporaries(n_bytes: int) -> None:
    """Let arrays of this size in all reuse their pages, which the system would otherwise clear.

    glibc keeps free up to twice the largest array that it has unmapped (see mallopt(3)). This one
    is never touched, and so takes no memory.
    """
    np.empty(min(n_bytes, _LARGEST_IN_HEAP), np.uint8)


def trim_heap() -> None:
    """glibc keeps freed arrays for the thread that made them, where no other can use them."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
