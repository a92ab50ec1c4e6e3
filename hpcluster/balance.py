"""Moving rows from slow ranks to quick ones, between iterations.

Each rank keeps one range of rows, in rank order; only the boundaries move. A row's state is sent
with it, and the row itself is read again from the input. No answer depends on any of this.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hpcluster.block import Block
from hpcluster.memory.keeper import Keeper
from hpcluster.parallel import Group, usable_cores

_WINDOW_SECONDS = 0.05  # ranks compare times no more often; a shorter time is mostly noise
_LEAST_LOSS = 0.06  # the share of an iteration that must be spent waiting
_MEMORY = 0.5  # what is left of a window's weight after the next one
_SNAP = 0.05  # a boundary this near a block's end moves there


class Parcel(NamedTuple):
    """A block without its rows."""

    span: range
    first: int
    state: dict[str, np.ndarray]
    cache: dict[str, Any]


class _Timing(NamedTuple):
    work: float  # processor seconds in visits
    busy: float  # seconds from the start of a pass to this rank's end of it
    window: float  # all seconds
    reading: float  # what taking over a row has cost this rank, in seconds
    n_rows: int


class Balancer:
    """Times the passes of a shard, and says when and where to move the boundaries."""

    def __init__(self, group: Group, n_threads: int, seconds_per_row: float) -> None:
        self.group, self.seconds_per_row = group, seconds_per_row
        self.n_moves = 0
        mine = usable_cores()
        rivals = group.gather_on_node((mine, n_threads))
        crowd = sum(count * len(mine & cores) / len(cores) for cores, count in rivals)
        # A pass shorter than a time slice does not show that the core is shared.
        self._most_speed = n_threads * min(1.0, len(mine) / crowd)
        self._busy = 0.0
        self.restart([])

    def restart(self, blocks: list[Block]) -> None:
        """Forget the times so far. The next iteration is not like the others, and is not timed."""
        self._countdown, self._n_iterations, self._lost, self._n_losses = 1, 0, 0.0, 0
        self._fade(blocks, 0.0)

    def moved(self, blocks: list[Block], n_arrived: int, seconds: float) -> None:
        """Collective. Learn what moving costs."""
        most, seconds = self.group.max(np.array([n_arrived, seconds]))
        self.seconds_per_row = seconds / most if most else self.seconds_per_row
        self.restart(blocks)

    def timed(self, visit: Callable[[Block, Any], None]) -> Callable[[Block, Any], None]:
        def timed_visit(block: Block, accumulator: Any) -> None:
            started = time.thread_time()
            visit(block, accumulator)
            block.seconds += time.thread_time() - started

        return timed_visit

    def add_pass(self, seconds: float) -> None:
        self._busy += seconds

    def boundaries(self, blocks: list[Block], n_samples: int) -> list[int] | None:
        """Collective, after an iteration. Each rank's new first row and the end, if moving pays.

        It pays once the time lost in waiting is as much as the move would cost: whenever the run
        ends, that is within a factor of two of the best choice.
        """
        self._countdown -= 1
        if self._countdown:
            return None
        if not self._n_iterations:
            self._countdown = self._n_iterations = 1
            self._fade(blocks, 0.0)
            return None
        work = sum(block.seconds for block in blocks)
        busy, window = max(self._busy, work / self._most_speed), time.perf_counter() - self._since
        mine = _Timing(work, busy, window, self.seconds_per_row, sum(len(b.span) for b in blocks))
        works, busies, windows, readings, counts = np.array(self.group.gather_all(mine)).T
        iteration = windows.max() / self._n_iterations
        self._countdown = self._n_iterations = math.ceil(_WINDOW_SECONDS / iteration)

        speeds = _speeds(works, busies)
        loss = 1 - works.sum() / speeds.sum() / busies.max() if works.any() else 0.0
        lost = loss * min(busies.max() * (1 - _MEMORY), windows.max())
        uneven = lost > _LEAST_LOSS * windows.max()
        self._lost, self._n_losses = (self._lost + lost, self._n_losses + 1) if uneven else (0.0, 0)
        targets = np.cumsum(speeds)[:-1] / speeds.sum() * works.sum()
        starts, before = np.cumsum([0, *counts]), np.cumsum([0, *works])
        shifts = np.abs(np.interp(targets, before, starts) - starts[1:-1])
        pays = self._n_losses > 1 and self._lost > shifts.max() * readings.max()
        if not pays:
            self._fade(blocks, _MEMORY)
            return None
        owners = np.searchsorted(before, targets, "right") - 1
        rank = self.group.rank
        cuts = [_row_after(blocks, target - before[rank]) for target in targets[owners == rank]]
        self.n_moves += 1
        return [0, *(cut for listed in self.group.gather_all(cuts) for cut in listed), n_samples]

    def _fade(self, blocks: list[Block], factor: float) -> None:
        self._busy *= factor
        for block in blocks:
            block.seconds *= factor
        self._since = time.perf_counter()


def _speeds(works: np.ndarray, busies: np.ndarray) -> np.ndarray:
    """Processor seconds a second. A rank with next to no work is taken to be like the others."""
    known = works > 0.01 * works.max()
    speeds = works / np.maximum(busies, 1e-12)
    return np.where(known, speeds, np.median(speeds[known]) if known.any() else 1.0)


def _row_after(blocks: list[Block], work: float) -> int:
    """The row of the source that has this much of the rank's work before it."""
    for block in blocks:
        if work < block.seconds:
            share = work / block.seconds
            share = 0 if share < _SNAP else 1 if share > 1 - _SNAP else share
            return block.span.start + round(share * len(block.span))
        work -= block.seconds
    return blocks[-1].span.stop


def exchange(
    group: Group, keeper: Keeper, blocks: list[Block], boundaries: list[int]
) -> tuple[list[Block], set[Block]]:
    """Collective. This rank's blocks within the new boundaries, and those that have no rows yet."""
    old = np.cumsum([0, *group.gather_all(sum(len(block.span) for block in blocks))]).tolist()
    mine, arrived = set(blocks), set()

    def unpack(parcel: Parcel) -> None:
        block = Block(parcel.span, keeper)
        block.first, block.held, block.cache = parcel.first, parcel.state, parcel.cache
        keeper.end(block)
        keeper.unread(block)
        mine.add(block)
        arrived.add(block)

    def pack(block: Block) -> list[Parcel]:
        keeper.begin(block)
        parcels = list(_pack(block, boundaries))
        keeper.remove(block)
        mine.remove(block)
        return parcels

    with group.together():
        for block in blocks:
            if any(block.span.start < cut < block.span.stop for cut in boundaries):
                for parcel in pack(block):
                    unpack(parcel)

    # A block at a time, to stay within the budget. A rank that fails still sends and receives
    # to the end, or its partner would wait for ever.
    failures: list[Exception] = []

    def carefully(act: Callable[[Any], Any], item: Any) -> Any:
        try:
            return None if failures else act(item)
        except Exception as failure:
            failures.append(failure)

    for giver, taker, rows in _transfers(old, boundaries):
        if group.rank == giver:
            for block in [block for block in mine if block.span.start in rows]:
                if parcels := carefully(pack, block):
                    group.send(parcels[0], taker)
            group.send(None, taker)
        elif group.rank == taker:
            while parcel := group.receive(giver):
                carefully(unpack, parcel)
    with group.together():
        if failures:
            raise failures[0]
    return sorted(mine, key=lambda block: block.span.start), arrived & mine


def _transfers(old: list[int], new: list[int]) -> list[tuple[int, int, range]]:
    """Each sender, receiver and range of rows, in an order that all ranks can follow.

    Any one order is free of deadlock. In this one, every other pair of neighbours works at once.
    """
    edges = sorted({*old, *new})
    senders, receivers = (np.searchsorted(ends, edges[:-1], "right") - 1 for ends in (old, new))
    pieces = zip(senders.tolist(), receivers.tolist(), pairwise(edges), strict=True)
    moves = [(giver, taker, range(*ends)) for giver, taker, ends in pieces if giver != taker]
    return sorted(moves, key=lambda move: (min(move[:2]) % 2, move[2].start))


def _pack(block: Block, cuts: list[int]) -> Iterator[Parcel]:
    """The block's parts between those `cuts` that fall inside it."""
    start, stop = block.span.start, block.span.stop
    names = {*block.held, *block.stored} - {*block.cache} - block.flat_names
    state = {name: block.get(name) for name in names if not name.startswith(".")}
    tokens = {name: it for name, it in block.cache.items() if isinstance(it, int | float | str)}
    kept = block.kept
    for ends in pairwise([start, *sorted({cut for cut in cuts if start < cut < stop}), stop]):
        low, high = (
            end - start if kept is None else int(kept[: end - start].sum()) for end in ends
        )
        part = {name: values[low:high].copy() for name, values in state.items()}
        yield Parcel(
            range(*ends), block.first + low, part, {} if block.flat_names else dict(tokens)
        )
