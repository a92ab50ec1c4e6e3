"""Search that skips the rows, and then the centres, that bounds show cannot matter."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels import bounds
from hpcluster.kernels.tiles import STEP
from hpcluster.kmeans.search.full import NO_FLOATS, NO_LOWERS, FullSearch, Moves, scratch
from hpcluster.metrics import Metric
from hpcluster.shard import Block, Shard

_STATE = ("gaps", "uppers", "lowers")


def bounds_per_row(k: int, group_size: int) -> int:
    return -(-k // (group_size * bounds.SWEEP)) * bounds.SWEEP


class BoundedSearch(FullSearch):
    """Keeps each row's gap and, with a `group_size`, a bound for each group of centres.

    `most_groups` is how many groups a row measures singly before a full search is cheaper.
    """

    def __init__(
        self,
        shard: Shard,
        metric: Metric,
        centers: np.ndarray,
        group_size: int = 0,
        most_groups: int = 0,
    ) -> None:
        super().__init__(shard, metric, centers)
        k = len(centers)
        self._centers = centers
        self._most_groups = most_groups
        self._width = bounds_per_row(k, group_size) if group_size else 0
        self.drift = self.drift._replace(place_of=np.arange(k, dtype=np.int32))
        if group_size > 1:
            n_groups = -(-k // group_size)
            members = np.full(n_groups * group_size + STEP, k, np.int32)
            members[:k] = _by_neighbourhood(centers, np.arange(k), group_size)
            self.drift.place_of[members[:k]] = np.arange(k)
            self.drift = self.drift._replace(
                members=members, group_size=group_size, n_groups=n_groups
            )
        self._era = object()
        self._restart()

    def aim(self, centers: np.ndarray) -> None:
        super().aim(centers)
        # The floor covers moves whose squares underflow.
        moves = self.metric.move_bounds(self._centers, centers) * (1 + 1e-9) + 1e-150
        moves = np.minimum(moves * self.panel.scale, 1e30)
        self._centers = centers
        bounds.add_moves(self.drift, moves)
        if self._width and np.median(self.drift.group[: self.drift.n_groups]) > bounds.FAR / 2:
            self._restart()
        if self.drift.group_size > 1:
            self.drift = self.drift._replace(lanes=bounds.in_lanes(self.panel, self.drift))

    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        lists = scratch.reserve(block.n_rows)
        gaps = block.state("gaps", np.float32, None)
        fresh = block.cache.get("bounds") is not self._era
        block.cache["bounds"] = self._era
        todo = lists.every[: block.n_rows]
        if not fresh:
            todo = lists.todo[: bounds.list_unsettled(labels, gaps, self.drift.gap, lists.todo)]
        if not self._width or not len(todo):
            return self._search(block, todo, bounds.RowState(labels, gaps, NO_FLOATS, NO_LOWERS))
        uppers = block.state("uppers", np.float32, None)
        lowers = block.state("lowers", np.uint16, None, self._width)
        state, n_changed = bounds.RowState(labels, gaps, uppers, lowers), 0
        if not fresh:
            n_left, n_changed, _ = bounds.search_groups(
                block.rows, todo, self.panel, state, self.drift, lists.changes, self._most_groups
            )
            todo = todo[:n_left]
        return self._search(block, todo, state, n_changed)

    def close(self) -> None:
        self.shard.drop_state("bounds", *_STATE)

    def _restart(self) -> None:
        """Begin new bounds: every block is searched in full at its next visit."""
        self._era = object()
        gap, own = np.zeros((2, len(self._centers)), np.float32)
        self.drift = self.drift._replace(
            gap=gap,
            own=own,
            group=np.zeros(self._width, np.float32),
            group_ticks=np.zeros(self._width, np.uint16),
        )


def _by_neighbourhood(centers: np.ndarray, numbers: np.ndarray, group_size: int) -> np.ndarray:
    """Order centres so that each run of `group_size` lies close together."""
    if len(numbers) <= group_size:
        return numbers
    deltas = centers[numbers] - centers[numbers].mean(axis=0)
    deltas /= np.abs(deltas).max() or 1
    along = deltas @ deltas[np.argmax(np.einsum("ij,ij->i", deltas, deltas))]
    for _ in range(2):  # towards the principal axis
        along = deltas @ (along @ deltas)
    numbers = numbers[np.argsort(along)]
    half = -(-len(numbers) // (2 * group_size)) * group_size
    parts = numbers[:half], numbers[half:]
    return np.concatenate([_by_neighbourhood(centers, part, group_size) for part in parts])
