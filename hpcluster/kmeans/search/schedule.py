"""When a block is worth sorting and pruning, from a cost model and the work that passes took."""

from __future__ import annotations

import enum
import os
from typing import NamedTuple

from hpcluster.kernels.tiles import STEP


class Step(enum.Enum):
    PACK = enum.auto()  # the first pass
    REST = enum.auto()  # every centre, without margins
    SORT = enum.auto()  # sort, pack again, and set margins
    RENEW = enum.auto()  # set margins after a rest
    PRUNE = enum.auto()


class TileCosts(NamedTuple):
    """Rough cycles for one tile. Only their ratios matter, and those vary little by processor."""

    k: int
    n_words: int
    row_bytes: int
    packed: bool

    def packing(self) -> float:
        return 300 + 5 * self.row_bytes

    def meeting(self, n_tiles: float, n_met: float) -> float:
        """Reading this share of a tile, and meeting so many centres."""
        reading = 14 * self.n_words if self.packed else self.packing()
        working = n_met * (1.1 * self.n_words + 5)
        return 100 * n_tiles + max(n_tiles * reading, working + n_tiles * reading / 3)

    def unpruned(self) -> float:
        return self.meeting(1, -(-self.k // STEP) * STEP)

    def pruned(self, n_tiles: float, n_met: float, n_changed: float) -> float:
        """Sorted rows also cost more to move between clusters, as they lie scattered."""
        upkeep = 40 + self.k / 16 + 200 * n_tiles + 7 * n_met + 600 * n_changed
        return upkeep + self.meeting(n_tiles, n_met)

    def sorting(self) -> float:
        return 900 + 1.5 * self.packing()


class Schedule:
    """One block's plan. It sorts once the cost of not sorting has added up to that of a sort."""

    def __init__(self, costs: TileCosts, pruning: str) -> None:
        self._costs, self._pruning = costs, pruning
        self.is_sorted = False
        self._next = Step.PACK
        self._avoidable = 0.0  # what pruning, or pruning in a better order, might have saved
        self._threshold = costs.sorting() * float(os.environ.get("GROUP", 1))
        self._losses = self._rest = 0
        self._next_rest = 2

    def next_step(self) -> Step:
        self.is_sorted |= self._next is Step.SORT
        return self._next

    def record(self, step: Step, n_tiles: float, n_met: float, n_changed: float) -> None:
        """Take in a pass: its tiles visited and centres met by tile, and labels changed by row."""
        costs, auto = self._costs, self._pruning == "auto"
        unpruned, floor = costs.unpruned(), costs.pruned(0.6, 0.6 * STEP, 0)
        if not self.is_sorted:
            self._avoidable += max(unpruned - floor, unpruned / 10)
            due = self._pruning == "always" or (auto and self._avoidable >= self._threshold)
            self._next = Step.SORT if due else Step.REST
        elif step is Step.SORT:
            self._avoidable, self._next = 0, Step.PRUNE
            self._threshold = float(os.environ.get("MOST", 2)) * max(
                self._threshold, costs.sorting() + unpruned
            )
        elif step is Step.REST:
            self._rest -= 1
            self._next = Step.REST if self._rest else Step.RENEW
        else:
            pruned = costs.pruned(n_tiles, n_met, n_changed)
            self._losses = self._losses + 1 if pruned > unpruned else 0
            self._avoidable += (pruned if not self._losses else 0) * (step is Step.PRUNE)
            self._next = Step.SORT if self._avoidable >= self._threshold else Step.PRUNE
            if auto and self._losses >= 3:
                self._next, self._losses = Step.REST, 0
                self._rest, self._next_rest = self._next_rest, 2 * self._next_rest
