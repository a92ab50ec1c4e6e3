"""Every row against every centre."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from hpcluster.kernels import bounds, tiles
from hpcluster.kernels.simd import LANES
from hpcluster.metrics import Metric
from hpcluster.shard import Block, Shard

NO_FLOATS = np.empty(0, np.float32)
NO_LOWERS = np.empty((0, 0), np.uint16)
_NO_DRIFT = bounds.Drift(
    NO_FLOATS,
    NO_FLOATS,
    NO_FLOATS,
    np.empty(0, np.uint16),
    np.empty(0, np.int32),
    np.empty(0, np.int32),
    1,
    0,
    np.empty((0, 0, 0), np.float32),
)
_TYPICAL_TICKS = 4096  # a typical distance once scaled, which 16-bit bounds hold with room to grow

Moves = tuple[np.ndarray, np.ndarray]  # the rows whose label changed, and their previous labels


class _Scratch(threading.local):
    """A thread's lists of rows, kept because fresh pages cost more than a pruned pass."""

    size = -1

    def reserve(self, n_rows: int) -> _Scratch:
        if n_rows > self.size:
            self.size = n_rows
            self.every = np.arange(n_rows, dtype=np.int32)
            self.todo, *lists = np.empty((3, n_rows + 1), np.int32)
            self.changes = bounds.Changes(*lists)
        return self


scratch = _Scratch()


class FullSearch:
    """Use as: `aim` at centres, `relabel` every block, and again; `close` at the end."""

    def __init__(self, shard: Shard, metric: Metric, centers: np.ndarray) -> None:
        self.shard, self.metric = shard, metric
        k, d = centers.shape
        wide = shard.dtype == np.float64
        self._origin = np.zeros(-(-d // LANES) * LANES, np.float64 if wide else np.float32)
        sides = shard.survey.high - shard.survey.low
        typical = tiles.choose_frame(centers, math.sqrt(sides.dot(sides)), self._origin)
        most = 400 if wide else 100
        self._scale = _TYPICAL_TICKS * 2.0 ** -min(max(math.frexp(typical)[1] - 1, -most), most)
        members = np.minimum(np.arange(k + tiles.STEP, dtype=np.int32), k)
        self.drift = _NO_DRIFT._replace(members=members, n_groups=k)

    def aim(self, centers: np.ndarray) -> None:
        """Prepare a pass with these centres, which the caller then leaves unchanged."""
        code = self.metric.code
        narrow, offsets = tiles.narrow_centers(centers, self._origin, self._scale, code)
        self.panel = tiles.Panel(centers, narrow, offsets, self._origin, self._scale, code)

    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        """Update `labels` in place. The result lasts until this thread's next call."""
        state = bounds.RowState(labels, NO_FLOATS, NO_FLOATS, NO_LOWERS)
        return self._search(block, scratch.reserve(block.n_rows).every[: block.n_rows], state)

    def close(self) -> None:
        """Free the per-row state."""

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _search(
        self, block: Block, todo: np.ndarray, state: bounds.RowState, n_changed: int = 0
    ) -> Moves:
        if len(todo):
            n_changed = bounds.search_rows(
                block.rows, todo, self.panel, state, self.drift, scratch.changes, n_changed
            )
        return listed_moves(n_changed)


def listed_moves(count: int) -> Moves:
    return scratch.changes.rows[:count], scratch.changes.previous[:count]
