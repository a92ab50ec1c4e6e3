"""Random numbers as a function of a key and a global row number."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base.compile import inline, kernel


@inline
def uniform(key: int, number: int) -> float:
    """The `number`th value in (0, 1) of the SplitMix64 stream that starts at `key`."""
    word = np.uint64(key) + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    word ^= word >> np.uint64(31)
    return (np.int64(word >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def uniforms(key: int, first: int, count: int) -> np.ndarray:
    values = np.empty(count)
    for row in range(count):
        values[row] = uniform(key, first + row)
    return values


@kernel
def uniforms_at(key: int, numbers: np.ndarray) -> np.ndarray:
    values = np.empty(len(numbers))
    for at in range(len(numbers)):
        values[at] = uniform(key, numbers[at])
    return values
