"""Search that packs a block's rows once, sorts them by cluster, and skips what margins settle."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.kernels.search import bounds
from hpcluster.kernels.search.panel import TRUSTED
from hpcluster.kernels.search.steps import ROWS
from hpcluster.kmeans.search.frame import Frame
from hpcluster.kmeans.search.full import (
    NO_KEYS,
    NO_MARGINS,
    NO_OWNERS,
    ORDER,
    OWNERS,
    FullSearch,
    Moves,
    count_tiles,
    listed_moves,
    scratch,
)
from hpcluster.kmeans.search.schedule import Schedule, Step, TileCosts
from hpcluster.metrics import Metric
from hpcluster.shard.block import Block, Key, Lifetime
from hpcluster.shard.shard import Shard

_KEYS, _MARGINS = (Key(f"search {name}", np.uint16, Lifetime.CACHE) for name in ("keys", "margins"))
_SCHEDULE = Key("search schedule", lifetime=Lifetime.CACHE)
_FEW_CENTERS, _MANY_CENTERS, _ROWS_PER_CENTER = 40, 1500, 64  # for a table of their distances


class BoundedSearch(FullSearch):
    """`pruning` is never, auto or always. It keeps only what the memory budget has room for."""

    kept = ORDER, OWNERS, _KEYS, _MARGINS, _SCHEDULE

    def __init__(
        self, shard: Shard, metric: Metric, centers: np.ndarray, pruning: str, n_passes: int
    ) -> None:
        super().__init__(shard, metric, centers)
        self.centers, k, self._n_left = centers, len(centers), n_passes + 1
        self._width = -(-k // bounds.SWEEP) * bounds.SWEEP
        self._padding = (np.arange(self._width) >= k).astype(np.uint16)
        self._in_turn: np.ndarray | None = None
        self._spare = shard.spare_bytes_per_row()
        for_pruning = 10 + 2 * self._width / ROWS  # order, owners, keys and margins
        self._row_bytes = shard.n_features * shard.dtype.itemsize
        # They may go to disk where that is much less to read than the rows that they can save.
        spills = shard.streamed and (pruning == "always" or 4 * for_pruning <= self._row_bytes)
        self._pruning = pruning if for_pruning <= self._spare or spills else "never"
        self._spare -= for_pruning * (self._pruning != "never")

    def aim(self, centers: np.ndarray) -> None:
        if self._pruning != "never":
            moves = self.metric.move_bounds(self.centers, centers) * (self.frame.scale * 1.000001)
            self._ticks = np.zeros(self._width, np.uint16)
            self._ticks[: len(moves)] = np.ceil(np.minimum(moves, bounds.FAR))
        self._n_left -= 1
        self._apart: dict[Frame, np.ndarray] = {}
        super().aim(centers)

    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        lists, frame, n_tiles = scratch.reserve(block.n_rows), self.frame, count_tiles(block)
        if not n_tiles:
            return listed_moves(0)
        held_frame, schedule = block.notes.get(_SCHEDULE, (None, None))
        if held_frame is not frame:
            packs = 4 * frame.words_kept <= self._spare
            costs = TileCosts(len(self.centers), frame.n_words, self._row_bytes, packs)
            schedule = Schedule(costs, self._pruning, self._n_left)
            block.notes[_SCHEDULE] = frame, schedule
        was_sorted, step = schedule.is_sorted, schedule.next_step()
        graded = schedule.grades and not (was_sorted and step is Step.REST)
        layout = self._layout(block, frame, schedule.is_sorted, graded, step)
        todo = lists.every[:n_tiles]
        if step is Step.SORT:
            old = self._layout(block, frame, was_sorted, graded, step)
            bounds.sort_rows(labels, old, layout, self._clusters_in_turn(block))
        elif step is Step.PRUNE:
            todo = lists.todo[: bounds.wear_margins(layout, self._ticks, self._padding, lists.todo)]
        unpacked, pruned = step in (Step.PACK, Step.SORT), step is Step.PRUNE
        apart = self._distances_apart(frame) if step is Step.SORT else NO_MARGINS
        n_changed, n_met = self._search(
            block, labels, frame, layout, todo, unpacked, pruned, apart=apart
        )
        schedule.record(step, len(todo) / n_tiles, n_met / n_tiles, n_changed / block.n_rows)
        return listed_moves(n_changed)

    def _layout(
        self, block: Block, frame: Frame, is_sorted: bool, graded: bool, step: Step
    ) -> bounds.Tiling:
        n_tiles = count_tiles(block)
        padded = n_tiles * ROWS
        order, fresh = scratch.every, step in (Step.PACK, Step.SORT)
        packed = self._packed(block, frame, self._spare, fresh)
        owners, keys, margins = NO_OWNERS, NO_KEYS, NO_MARGINS
        if graded:
            keys = block.array(_KEYS, padded)
        if is_sorted:
            order = block.array(ORDER, padded, fresh)
            owners = block.array(OWNERS, padded)
        if is_sorted and step is not Step.REST:
            margins = block.array(_MARGINS, n_tiles * self._width).reshape(n_tiles, -1)
        return bounds.Tiling(order, packed, owners, keys, margins)

    def _distances_apart(self, frame: Frame) -> np.ndarray:
        """Lower bounds on the distances between centres, or none where they would not pay."""
        (k, d), n_rows = self.centers.shape, self.shard.n_local_rows
        pays = _FEW_CENTERS <= k <= min(_MANY_CENTERS, n_rows / _ROWS_PER_CENTER)
        if not (pays and self.metric.is_euclidean):
            return NO_MARGINS
        if frame not in self._apart:
            # Clipping only brings them closer together, and keeps their squares finite.
            points = (self.centers - frame.origin[:d]) * frame.scale
            points = points.clip(-TRUSTED, TRUSTED).astype(np.float32)
            lengths = np.einsum("ij,ij->i", points, points) * (1 - 3 * (d + 8) * 2.0**-24)
            squares = (-2 * points) @ points.T
            squares += lengths
            squares += lengths[:, None]
            apart = np.zeros((k, self._width), np.uint16)
            apart[:, :k] = np.sqrt(squares.clip(0, bounds.FAR**2, out=squares), out=squares)
            self._apart[frame] = apart
        return self._apart[frame]

    def _clusters_in_turn(self, block: Block) -> np.ndarray:
        """Where a tile spans several clusters, they should be neighbours."""
        if self._in_turn is None:
            k = len(self.centers)
            together = k if block.n_rows > 4 * ROWS * k else max(8, 4 * ROWS * k // block.n_rows)
            together = max(together, math.isqrt(k) // 2)
            self._in_turn = _by_neighbourhood(self.centers, np.arange(k, dtype=np.int32), together)
        return self._in_turn


def by_tiles(
    shard: Shard, metric: Metric, centers: np.ndarray, pruning: str, n_passes: int
) -> FullSearch:
    """A single pass has nothing to keep."""
    if n_passes == 1:
        return FullSearch(shard, metric, centers)
    return BoundedSearch(shard, metric, centers, pruning, n_passes)


def _by_neighbourhood(centers: np.ndarray, numbers: np.ndarray, together: int) -> np.ndarray:
    """Order centres so that those near in the order lie close, down to runs of `together`."""
    if len(numbers) <= together:
        return numbers
    deltas = centers[numbers] - centers[numbers].mean(axis=0)
    deltas /= np.abs(deltas).max() or 1
    along = deltas @ deltas[np.argmax(np.einsum("ij,ij->i", deltas, deltas))]
    numbers = numbers[np.argsort(deltas @ (along @ deltas))]  # one step towards the principal axis
    halves = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    return np.concatenate([_by_neighbourhood(centers, half, together) for half in halves])
