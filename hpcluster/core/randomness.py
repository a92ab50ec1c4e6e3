"""Randomness keyed by seed, purpose and global row number, and never by rank."""

from __future__ import annotations

import hashlib


def stream_key(seed: int, *purpose: str | int) -> int:
    """The key of an independent stream, for `kernels.hashing` or `numpy.random.default_rng`."""
    name = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1
