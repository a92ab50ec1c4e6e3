"""When to move rows from slow ranks to quick ones, and how many. No answer depends on it.

A row's work is the processor time that it takes, and a rank's pace is the seconds that it needs
for one second of work. Work belongs to rows and goes with them; pace belongs to the rank.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcluster.core.cores import usable_cores
from hpcluster.core.costs import MOVED_ROW_READINGS
from hpcluster.core.parallel import Group
from hpcluster.shard.block import Block

_WINDOW_SECONDS = 0.04  # ranks compare times no more often; a shorter time is mostly noise
_LEAST_GAIN = 0.04  # the share of an iteration that a move must save
_HISTORY = 24  # windows
_MEMORY = 0.6  # what is left of a block's measured work after the next window
_RECENT = 8  # windows that show how the work is divided now
_FIRST_PATIENCE = 2.0  # windows before the first move
_PATIENCE_GROWTH = 1.5  # at each move, so that noise is not chased
_LEAST_WORK = 0.01  # as a share of the busiest rank's; less shows no pace
_SNAP = 0.03  # a boundary this near a block's end moves there


class Judge:
    """Decides from the ranks' times alone, and so alike on every rank."""

    def __init__(self) -> None:
        self._paces: deque[np.ndarray] = deque(maxlen=_HISTORY)
        self._patience = _FIRST_PATIENCE
        self.gain = 0.0  # the share of the time that the last proposal would save
        self.restart()

    def restart(self) -> None:
        """The rows' work has changed. The ranks' paces have not."""
        self._works: deque[np.ndarray] = deque(maxlen=_HISTORY)
        self._seconds = 0.0

    def shares(self, works: np.ndarray, busies: np.ndarray, window: float) -> np.ndarray | None:
        """Note a window. Returns each rank's due share of the work, if that is clearly better.

        It is if it would have saved time in three quarters of the recent windows.
        """
        if not works.any():
            return None
        known = works > _LEAST_WORK * works.max()
        paces = busies / np.maximum(works, 1e-12)
        self._paces.append(np.where(known, paces, np.median(paces[known])))
        self._works.append(works / works.sum())
        self._seconds += window
        if len(self._works) < min(self._patience, _HISTORY):
            return None
        paces = np.array(self._paces)
        shares = 1 / np.median(paces, axis=0)
        shares /= shares.sum()
        present = np.median(np.array(self._works)[-_RECENT:], axis=0)
        savings = 1 - (shares * paces).max(axis=1) / (present * paces).max(axis=1)
        self.gain = float(np.sort(savings)[len(savings) // 4]) * min(1.0, busies.max() / window)
        return shares if self.gain > _LEAST_GAIN else None

    def pays(self, cost: float) -> bool:
        """Whether as much time has been lost as the move costs.

        Whenever the run ends, waiting for that is within a factor of two of the best choice.
        """
        if self.gain * self._seconds < cost:
            return False
        self._patience *= _PATIENCE_GROWTH
        return True


class Balancer:
    """Times the passes of a shard, and says when and where to move the boundaries."""

    def __init__(self, group: Group, n_threads: int, seconds_per_row: float) -> None:
        self.group, self.n_moves = group, 0
        self._seconds_per_row = max(group.gather_all(seconds_per_row)) * MOVED_ROW_READINGS
        mine = usable_cores()
        rivals = group.gather_on_node((mine, n_threads))
        crowd = sum(count * len(mine & cores) / len(cores) for cores, count in rivals)
        # A pass shorter than a time slice does not show that the core is shared.
        self._least_pace = max(1.0, crowd / len(mine)) / n_threads
        self._judge = Judge()
        self.restart()

    def restart(self) -> None:
        """The iteration now ending, or about to begin, is not like the others and is not timed."""
        self._countdown, self._n_iterations = 1, 0
        self._busy = self._earlier_work = self._since = 0.0
        self._judge.restart()

    def timed(self, visit: Callable[[Block, Any], None]) -> Callable[[Block, Any], None]:
        def timed_visit(block: Block, accumulator: Any) -> None:
            started = time.thread_time()
            visit(block, accumulator)
            block.seconds += time.thread_time() - started

        return timed_visit

    def add_pass(self, seconds: float) -> None:
        self._busy += seconds

    def boundaries(self, blocks: list[Block], n_samples: int) -> list[int] | None:
        """Collective, after an iteration. Each rank's first row and the end, if moving pays."""
        self._countdown -= 1
        if self._countdown:
            return None
        if not self._n_iterations:
            self._begin_window(blocks, 1, 0.0)
            return None
        recent = sum(block.seconds for block in blocks)
        work = max(recent - self._earlier_work, 0.0)
        busy, window = max(self._busy, work * self._least_pace), time.perf_counter() - self._since
        mine = recent, work, busy, window, sum(len(block.span) for block in blocks)
        recents, works, busies, windows, counts = np.array(self.group.gather_all(mine)).T
        shares, cuts = self._judge.shares(works, busies, windows.max()), None
        if shares is not None:
            starts, before = np.cumsum([0, *counts]), np.cumsum([0, *recents])
            targets = np.cumsum(shares)[:-1] * before[-1]
            shift = np.abs(np.interp(targets, before, starts) - starts[1:-1]).max()
            if self._judge.pays(shift * self._seconds_per_row):
                cuts = [0, *self._rows_at(blocks, targets, before), n_samples]
                self.n_moves += 1
        n_iterations = math.ceil(_WINDOW_SECONDS * self._n_iterations / windows.max())
        self._begin_window(blocks, n_iterations, _MEMORY)
        return cuts

    def _rows_at(self, blocks: list[Block], targets: np.ndarray, before: np.ndarray) -> list[int]:
        """Collective. The rows that have these amounts of work before them."""
        rank = self.group.rank
        here = targets[np.searchsorted(before, targets, "right") - 1 == rank] - before[rank]
        by_rank = self.group.gather_all([_row_after(blocks, work) for work in here])
        return [row for rows in by_rank for row in rows]

    def _begin_window(self, blocks: list[Block], n_iterations: int, memory: float) -> None:
        for block in blocks:
            block.seconds *= memory
        self._countdown = self._n_iterations = n_iterations
        self._busy, self._earlier_work = 0.0, sum(block.seconds for block in blocks)
        self._since = time.perf_counter()


def _row_after(blocks: list[Block], work: float) -> int:
    """The row of the source that has this much of the rank's work before it."""
    for block in blocks:
        if work < block.seconds:
            share = work / block.seconds
            share = 0 if share < _SNAP else 1 if share > 1 - _SNAP else share
            return block.span.start + round(share * len(block.span))
        work -= block.seconds
    return blocks[-1].span.stop
