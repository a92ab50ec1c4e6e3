"""What the searches for wide rows share."""

from __future__ import annotations

from typing import Self

import numpy as np

from hpcluster.core.blas import one_blas_thread
from hpcluster.kernels.search.steps import ROWS
from hpcluster.kmeans.search.full import FullSearch
from hpcluster.shard.block import Block, Key
from hpcluster.shard.shard import Shard

_SLAB_VALUES = 1 << 19  # rows that are not kept are rounded so many at a time, in the cache
_SLAB_WORK = 1e11  # products between two looks for a signal
_LEAST_WIDTH = 24  # of rows that can be sketched
_SAMPLED_BLOCKS = 4
_CROWDING_ROWS = 64
_CROWDING_VALUES = 1 << 20  # of centres, which are copied
_NOT_MUCH = 1.6


def sample_rows(shard: Shard, count: int) -> np.ndarray:
    """About so many of this rank's rows, evenly spaced in a few evenly spaced blocks."""
    blocks = [block for block in shard.blocks if block.n_rows]
    blocks = blocks[:: -(-len(blocks) // _SAMPLED_BLOCKS)]
    steps = [-(-block.n_rows // (count // len(blocks))) for block in blocks]
    parts = zip(blocks, steps, strict=True)
    return np.concatenate([it.take(np.arange(0, it.n_rows, step)) for it, step in parts])


def crowding(shard: Shard, centers: np.ndarray) -> float:
    """The share of the centres that are not much further from a row than its nearest is."""
    centers = centers[:: -(-centers.size // _CROWDING_VALUES)]
    rows, centers = sample_rows(shard, _CROWDING_ROWS) - centers[0], centers - centers[0]
    with one_blas_thread():
        squares = np.einsum("ij,ij->i", centers, centers) - 2 * (rows @ centers.T)
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    return float(np.mean(squares <= _NOT_MUCH**2 * squares.min(axis=1, keepdims=True)))


class Filter:
    """Used as `FullSearch` is. It leaves the work to the `other` search where it does not pay."""

    kept: tuple[Key, ...]  # in the blocks, between passes

    def __init__(self, other: FullSearch) -> None:
        self.shard, self._other = other.shard, other

    @staticmethod
    def serves(other: FullSearch) -> bool:
        """Whether a filter can be put before this search."""
        shard = other.shard
        suits = other.metric.is_euclidean and other.frame.pairs and shard.n_features >= _LEAST_WIDTH
        return suits and any(block.n_rows for block in shard.blocks)

    def slab_rows(self, k: int, are_kept: bool) -> int:
        """How many rows to search at a time."""
        d = self.shard.n_features
        return max(ROWS, int(_SLAB_WORK / (k * d)) if are_kept else _SLAB_VALUES // d)

    def forget(self, block: Block) -> None:
        block.drop(*self.kept)
        self._other.forget(block)

    def close(self) -> None:
        self.shard.drop_state(*self.kept)
        self._other.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()
