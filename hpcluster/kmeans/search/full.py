"""Every row against every centre."""

from __future__ import annotations

import threading
from typing import Self

import numpy as np

from hpcluster.kernels.base.simd import LANES
from hpcluster.kernels.search import bounds
from hpcluster.kernels.search.steps import ROWS, STEP
from hpcluster.kernels.search.tiles import Changes
from hpcluster.kmeans.search.frame import Frame
from hpcluster.metrics import Metric
from hpcluster.shard.block import Block, Key, Lifetime
from hpcluster.shard.shard import Shard

NO_OWNERS, NO_KEYS = np.empty(0, np.int32), np.empty(0, np.uint16)
NO_MARGINS = np.empty((0, 0), np.uint16)
_NO_RUNS = np.empty((0, 2), np.int32)

ORDER, OWNERS = (Key(f"search {name}", np.int32, Lifetime.CACHE) for name in ("order", "owners"))
_PACKED = {
    word: Key(f"search {word.__name__}", word, Lifetime.CACHE) for word in (np.int32, np.float32)
}

Moves = tuple[np.ndarray, np.ndarray]  # the rows whose label changed, and their previous labels


class _Scratch(threading.local):
    """A thread's lists of rows, kept because fresh pages cost more than a pruned pass."""

    size = -1

    def reserve(self, n_rows: int) -> _Scratch:
        if n_rows > self.size:
            self.size = n_rows
            self.every = np.arange(n_rows, dtype=np.int32)
            self.todo, *lists = np.empty((3, n_rows + 1), np.int32)
            self.changes = Changes(*lists)
        return self


scratch = _Scratch()


def count_tiles(block: Block) -> int:
    return -(-block.n_rows // ROWS)


class FullSearch:
    """Use as: `aim` at centres, `relabel` every block, and again; `close` at the end."""

    kept: tuple[Key, ...] = ()  # in the blocks, between passes

    def __init__(self, shard: Shard, metric: Metric, centers: np.ndarray) -> None:
        self.shard, self.metric = shard, metric
        self.frame = Frame(shard, metric, centers, pairs=True)

    def aim(self, centers: np.ndarray) -> None:
        """Prepare a pass with these centres, which the caller then leaves unchanged."""
        self.centers = centers
        self.frame.aim(centers)

    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        """Update `labels` in place. The result lasts until this thread's next call."""
        lists, frame = scratch.reserve(block.n_rows), self.frame
        layout = bounds.Tiling(lists.every, frame.no_words, NO_OWNERS, NO_KEYS, NO_MARGINS)
        todo = lists.every[: count_tiles(block)]
        return listed_moves(self._search(block, labels, frame, layout, todo, unpacked=True)[0])

    def forget(self, block: Block) -> None:
        """Free what is kept in this block."""
        if self.kept:
            block.drop(*self.kept, *_PACKED.values())

    def close(self) -> None:
        if self.kept:
            self.shard.drop_state(*self.kept, *_PACKED.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _new_list(self, room: int) -> np.ndarray:
        """All centres and their padding, and then room to list some."""
        k = len(self.centers)
        listed = np.empty(k + STEP + room, np.int32)
        listed[:k], listed[k : k + STEP] = np.arange(k), k
        return listed

    def _packed(self, block: Block, frame: Frame, spare_bytes: float, write: bool) -> np.ndarray:
        """Space for the block's tiles, or none if a row may not have that much."""
        if 4 * frame.words_kept > spare_bytes:
            return frame.no_words
        size = (count_tiles(block) * frame.words_kept + LANES + 1) * ROWS
        return block.array(_PACKED[frame.word], size, write)

    def _search(
        self,
        block: Block,
        labels: np.ndarray,
        frame: Frame,
        layout: bounds.Tiling,
        todo: np.ndarray,
        unpacked: bool,
        pruned: bool = False,
        given: tuple[np.ndarray, np.ndarray] | None = None,
        apart: np.ndarray = NO_MARGINS,
    ) -> tuple[int, int]:
        """The counts of labels changed and of candidates met. With no tile to do, a streamed
        block is not read.
        """
        if not len(todo):
            return 0, 0
        pruned = pruned or len(apart) > 0
        lists = given or (_NO_RUNS, self._new_list(pruned * len(self.centers) + ROWS + STEP))
        unpacked = unpacked or not len(layout.packed)
        n_changed, n_met, n_costs = bounds.search_tiles(
            block.rows,
            labels,
            todo,
            *frame.view(),
            layout,
            unpacked,
            pruned,
            apart,
            *lists,
            scratch.changes,
        )
        # If 16 bits leave too many near-ties, float32 takes over. An exact cost takes about as
        # long as a whole tile does to meet two centres.
        if frame.pairs and n_costs > 10_000 and 2 * n_costs > n_met + block.n_rows:
            floats = Frame(self.shard, self.metric, self.centers, pairs=False)
            floats.aim(self.centers)
            self.frame = floats
        return n_changed, n_met


def listed_moves(count: int) -> Moves:
    return scratch.changes.rows[:count], scratch.changes.previous[:count]
