"""When a block is worth sorting and pruning, from a cost model and the work that passes took."""

from __future__ import annotations

import enum
from typing import NamedTuple

from hpcluster.kernels.search.steps import STEP


class Step(enum.Enum):
    PACK = enum.auto()  # the first pass
    REST = enum.auto()  # every centre, without margins
    SORT = enum.auto()  # sort, pack again, and set margins
    RENEW = enum.auto()  # set margins after a rest
    PRUNE = enum.auto()


class TileCosts(NamedTuple):
    """Rough cycles for one tile. Only their ratios matter; they were fitted on AVX-512."""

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
        return self.meeting(1, -(-self.k // 4) * 4)

    def pruned(self, n_tiles: float, n_met: float, n_changed: float) -> float:
        """Sorted rows also cost more to move between clusters, as they lie scattered."""
        upkeep = 40 + self.k / 16 + 200 * n_tiles + 7 * n_met + 600 * n_changed
        return upkeep + self.meeting(n_tiles, n_met)

    def sorting(self) -> float:
        return 2000 + 1.5 * self.packing()

    def likely_pruned(self, n_changed: float = 0.03) -> float:
        """A guess at coming passes. The fewer labels change, the fewer rows lie near an edge."""
        n_tiles = min(0.03 + 4 * n_changed**0.5, 0.9)
        n_met = max(STEP, min(self.k / 4, STEP + 2 * self.k**0.5))
        return self.pruned(n_tiles, n_tiles * n_met, min(n_changed / 2, 0.03))

    def without_grid(self, n_passes: int) -> float:
        unpruned = self.unpruned()
        sorted_once = self.sorting() + 3 * unpruned + (n_passes - 2) * self.likely_pruned()
        return min(n_passes * unpruned, sorted_once)

    def with_grid(self, d: int, n_tiles: int, n_passes: int) -> float:
        """As if rows and centres filled the space evenly, which is the grid's worst case."""
        n_owners = (1 + 1.7 * (self.k / n_tiles) ** (1 / d)) ** d
        visit = min(n_owners - 1, 1) * (200 + 90 * n_owners) + 150 * self.k / n_tiles
        return self.sorting() + n_passes * visit


class Schedule:
    """One block's plan. It sorts once the likely savings that it has passed up add up to half the
    cost of a sort, provided that enough passes may follow to earn that back.
    """

    def __init__(self, costs: TileCosts, pruning: str, n_passes: int) -> None:
        self._costs, self._pruning, self._n_left = costs, pruning, n_passes
        self.is_sorted = False
        self._next = Step.PACK
        self._missed, self._price = 0.0, costs.sorting()
        self._n_losses = self._rest = 0
        self._next_rest = 2
        self.grades = self._first_sort_is_due(1.0)  # the coming pass notes the keys to sort by

    def next_step(self) -> Step:
        self.is_sorted |= self._next is Step.SORT
        return self._next

    def record(self, step: Step, n_tiles: float, n_met: float, n_changed: float) -> None:
        """Take in a pass: its tiles visited and centres met by tile, and labels changed by row."""
        costs, unpruned = self._costs, self._costs.unpruned()
        self._n_left -= 1
        if not self.is_sorted:
            self._next = Step.SORT if self.grades else Step.REST
            self.grades = self.grades or self._first_sort_is_due(n_changed)
        elif step is Step.SORT:
            self._missed, self._next = 0, Step.PRUNE
            self._price = max(1.5 * self._price, costs.sorting() + unpruned)
        elif step is Step.REST:
            self._rest -= 1
            self._next = Step.REST if self._rest else Step.RENEW
        else:
            pruned = costs.pruned(n_tiles, n_met, n_changed)
            self._n_losses = self._n_losses + 1 if pruned > unpruned else 0
            # Rows drift from their sorted order. Where nothing prunes, a new one will not help.
            due = not self._n_losses and self._sort_is_due(min(pruned, unpruned - pruned) / 3)
            self._next = Step.SORT if due else Step.PRUNE
            if self._pruning == "auto" and self._n_losses >= 3:
                self._next, self._n_losses = Step.REST, 0
                self._rest, self._next_rest = self._next_rest, min(2 * self._next_rest, 16)

    def _first_sort_is_due(self, n_changed: float) -> bool:
        unpruned = self._costs.unpruned()
        due = self._sort_is_due(max(unpruned - self._costs.likely_pruned(n_changed), unpruned / 20))
        return self._pruning == "always" or (self._pruning == "auto" and due)

    def _sort_is_due(self, saving: float) -> bool:
        self._missed += saving
        return min(2 * self._missed, saving * (self._n_left - 1) / 1.5) >= self._price
