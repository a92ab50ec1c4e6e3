"""Rows that are kept in the 8 or 16 bits of their file, and widened for each visit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from hpcluster.kernels.base.widen import divide_rows, widen, widen_halves
from hpcluster.shard.block import Block, Key, Lifetime
from hpcluster.shard.memory.disk import Stored

CODES = Key("codes", lifetime=Lifetime.INPUT)
LENGTHS = Key("row lengths", lifetime=Lifetime.INPUT)  # where rows are scaled to length 1

Widening = Callable[[np.ndarray], np.ndarray]


def widening(values: np.ndarray) -> Widening:
    """The quickest way from codes to numbers, given the number for each code."""
    codes = np.arange(len(values), dtype=np.min_scalar_type(len(values) - 1))
    for integers in (codes, codes.view(f"i{codes.itemsize}")):
        if np.array_equal(values, integers):
            return partial(_from_integers, integers.dtype, values.dtype)
    halves = codes.itemsize == 2 and np.array_equal(values, codes.view(np.float16), equal_nan=True)
    return _from_halves if halves and values.dtype == np.float32 else partial(_from_table, values)


def _from_integers(stored: np.dtype, wide: np.dtype, codes: np.ndarray) -> np.ndarray:
    return codes.view(stored).astype(wide)


def _from_halves(codes: np.ndarray) -> np.ndarray:
    rows = np.empty(codes.shape, np.float32)
    widen_halves(codes.reshape(-1), rows.reshape(-1).view(np.int32))
    return rows


def _from_table(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    rows = np.empty(codes.shape, values.dtype)
    widen(codes.reshape(-1), values, rows.reshape(-1))
    return rows


class Widened(Stored):
    """A block's rows, made from its `CODES`, and divided by its `LENGTHS` if it has them."""

    def __init__(self, block: Block, widened: Widening) -> None:
        self._block, self._widened = block, widened

    def load(self) -> np.ndarray:
        return self._rows(self._block.get(CODES), self._block.get(LENGTHS))

    def take(self, local: np.ndarray) -> np.ndarray:
        block = self._block
        has_lengths = LENGTHS in block.held or LENGTHS in block.stored
        return self._rows(
            block.take(local, CODES), block.take(local, LENGTHS) if has_lengths else None
        )

    def is_slow(self) -> bool:
        return False  # the codes are read ahead, if they need to be

    def _rows(self, codes: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
        if lengths is None:
            return self._widened(codes)
        rows = np.empty(codes.shape)
        divide_rows(self._widened(codes), lengths, rows)
        return rows
