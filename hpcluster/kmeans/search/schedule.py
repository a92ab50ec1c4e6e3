"""When a block is worth sorting and pruning, from a cost model and the work that passes took."""

from __future__ import annotations

import enum
from typing import NamedTuple

from hpcluster.core.costs import CROWDED_UNPRUNED, LEAST_UNPRUNED, TileCycles
from hpcluster.kernels.search.steps import STEP

# Guesses at passes that have not happened yet.
_SETTLED_CHANGES = 0.03  # the share of labels that change, once the first iterations are over
_LEAST_VISITED, _MOST_VISITED = 0.03, 0.9  # the share of tiles that a pruned pass visits
_VISITED_PER_ROOT_OF_CHANGES = 4
_MOST_MET = 0.25  # the share of centres that a visited tile meets
_MET_PER_ROOT_OF_K = 2
_PASSES_BEFORE_PRUNING = 3  # their work is that of unpruned passes
_UNPRUNED_PASSES = 2  # with which bounds begin
_OWNERS_PER_WIDTH = 1.7  # along one axis, for a cell as wide as a cluster

# When to sort, and when to stop pruning for a while.
_LEAST_SAVING = 1 / 20  # of an unpruned pass; in a long run, sorting is always tried at last
_RESORTING_SAVES = 1 / 3  # of a pruned pass, or of what pruning saves if that is less
_PAYBACK = 1.5  # the passes that are left must be able to save this many times a sort's price
_PRICE_GROWTH = 1.5  # each sort raises the price of the next
_LOSSES_BEFORE_REST = 3  # pruned passes in a row that were slower than unpruned ones
_FIRST_REST, _LONGEST_REST = 2, 16  # passes


class Step(enum.Enum):
    PACK = enum.auto()  # the first pass
    REST = enum.auto()  # every centre, without margins
    SORT = enum.auto()  # sort, pack again, and set margins
    RENEW = enum.auto()  # set margins after a rest
    PRUNE = enum.auto()


class TileCosts(NamedTuple):
    """The cycles that each kind of pass takes, on average over the tiles of a block."""

    k: int
    n_words: int
    row_bytes: int
    packed: bool
    cycles: TileCycles = TileCycles()

    def packing(self) -> float:
        return self.cycles.pack + self.cycles.pack_per_row_byte * self.row_bytes

    def meeting(self, visited: float, n_met: float) -> float:
        """Reading the share `visited` of the tiles, and meeting `n_met` centres for each tile."""
        cycles = self.cycles
        reading = visited * (cycles.read_per_word * self.n_words if self.packed else self.packing())
        working = n_met * (cycles.meet_per_word * self.n_words + cycles.meet)
        return cycles.visit * visited + max(reading, working + reading * cycles.unhidden_reading)

    def unpruned(self) -> float:
        return self.meeting(1, -(-self.k // 4) * 4)

    def pruned(self, visited: float, n_met: float, changed: float) -> float:
        """A pass with margins, in which the share `changed` of the labels changes."""
        cycles = self.cycles
        wearing = cycles.wear + cycles.wear_per_center * self.k
        renewing = cycles.renew * visited + cycles.renew_per_center * n_met
        return wearing + renewing + cycles.scattered_moves * changed + self.meeting(visited, n_met)

    def sorting(self) -> float:
        return self.cycles.sort + self.cycles.sort_packings * self.packing()

    def likely_pruned(self, changed: float = _SETTLED_CHANGES) -> float:
        """A guess at coming passes. The fewer labels change, the fewer rows lie near an edge."""
        visited = min(_LEAST_VISITED + _VISITED_PER_ROOT_OF_CHANGES * changed**0.5, _MOST_VISITED)
        n_met = max(STEP, min(_MOST_MET * self.k, STEP + _MET_PER_ROOT_OF_K * self.k**0.5))
        return self.pruned(visited, visited * n_met, min(changed / 2, _SETTLED_CHANGES))

    def average_pass(self, crowding: float, n_passes: int) -> float:
        """For wide rows. Bounds prune the less, the more centres crowd a row."""
        left = LEAST_UNPRUNED + CROWDED_UNPRUNED * crowding
        return self.unpruned() * (left + (1 - left) * min(_UNPRUNED_PASSES / n_passes, 1))

    def without_grid(self, n_passes: int) -> float:
        """All passes of a search by tiles, sorted once or never, whichever is quicker."""
        unpruned = self.unpruned()
        beginning = self.sorting() + _PASSES_BEFORE_PRUNING * unpruned
        return min(n_passes * unpruned, beginning + (n_passes - 2) * self.likely_pruned())

    def with_grid(self, d: int, n_tiles: int, n_passes: int) -> float:
        """As if rows and centres filled the space evenly, which is the grid's worst case."""
        cycles = self.cycles
        n_owners = (1 + _OWNERS_PER_WIDTH * (self.k / n_tiles) ** (1 / d)) ** d
        disputed = min(n_owners - 1, 1) * (cycles.cell + cycles.cell_per_owner * n_owners)
        return self.sorting() + n_passes * (disputed + cycles.grid_per_center * self.k / n_tiles)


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
        self._next_rest = _FIRST_REST
        self.grades = self._first_sort_is_due(1.0)  # the coming pass notes the keys to sort by

    def next_step(self) -> Step:
        self.is_sorted |= self._next is Step.SORT
        return self._next

    def record(self, step: Step, visited: float, n_met: float, changed: float) -> None:
        """Take in a finished pass, whose work is counted as for `TileCosts.pruned`."""
        costs, unpruned = self._costs, self._costs.unpruned()
        self._n_left -= 1
        if not self.is_sorted:
            self._next = Step.SORT if self.grades else Step.REST
            self.grades = self.grades or self._first_sort_is_due(changed)
        elif step is Step.SORT:
            self._missed, self._next = 0, Step.PRUNE
            self._price = max(_PRICE_GROWTH * self._price, costs.sorting() + unpruned)
        elif step is Step.REST:
            self._rest -= 1
            self._next = Step.REST if self._rest else Step.RENEW
        else:
            pruned = costs.pruned(visited, n_met, changed)
            self._n_losses = self._n_losses + 1 if pruned > unpruned else 0
            # Rows drift from their sorted order. Where nothing prunes, a new one will not help.
            saving = _RESORTING_SAVES * min(pruned, unpruned - pruned)
            due = not self._n_losses and self._sort_is_due(saving)
            self._next = Step.SORT if due else Step.PRUNE
            if self._pruning == "auto" and self._n_losses >= _LOSSES_BEFORE_REST:
                self._next, self._n_losses = Step.REST, 0
                self._rest = self._next_rest
                self._next_rest = min(2 * self._rest, _LONGEST_REST)

    def _first_sort_is_due(self, changed: float) -> bool:
        unpruned = self._costs.unpruned()
        saving = max(unpruned - self._costs.likely_pruned(changed), _LEAST_SAVING * unpruned)
        due = self._sort_is_due(saving)
        return self._pruning == "always" or (self._pruning == "auto" and due)

    def _sort_is_due(self, saving: float) -> bool:
        self._missed += saving
        return min(2 * self._missed, saving * (self._n_left - 1) / _PAYBACK) >= self._price
