"""Rows that are kept in the 8 or 16 bits of their file, and widened for each visit."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.base.widen import widen
from hpcluster.shard.block import Block, Key, Lifetime
from hpcluster.shard.memory.disk import Stored

CODES = Key("codes", lifetime=Lifetime.INPUT)


class Widened(Stored):
    """A block's rows, made from its `CODES`. `values` is the number for each code."""

    def __init__(self, block: Block, values: np.ndarray) -> None:
        self._block, self._values = block, values

    def load(self) -> np.ndarray:
        return self._widened(self._block.get(CODES))

    def take(self, local: np.ndarray) -> np.ndarray:
        return self._widened(self._block.take(local, CODES))

    def is_slow(self) -> bool:
        return False  # the codes are read ahead, if they need to be

    def _widened(self, codes: np.ndarray) -> np.ndarray:
        rows = np.empty(codes.shape, self._values.dtype)
        widen(codes.reshape(-1), self._values, rows.reshape(-1))
        return rows
