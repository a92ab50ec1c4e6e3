"""The contingency table of two labellings, as a list of the cells that are not empty.

A table that outgrows the memory is counted in several passes, each for a range of A's labels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.core.parallel import Group

_SHIFT = 32
_DENSE_CELLS_PER_ROW = 2  # up to this, counting in a full table is quicker than sorting

# Gives this rank's rows a piece at a time, as A's and B's codes, which are from 0 to 2³² - 1.
Pieces = Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]


class Cells(NamedTuple):
    keys: np.ndarray  # int64, rising; A's code is in the high bits, and B's in the low ones
    counts: np.ndarray

    @classmethod
    def empty(cls) -> Cells:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64))

    @classmethod
    def summed(cls, keys: np.ndarray, counts: np.ndarray) -> Cells:
        """From keys that are in any order, and may repeat."""
        order = np.argsort(keys, kind="stable")  # which merges runs that rise already
        keys = keys[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        return cls(keys[firsts], np.add.reduceat(counts[order], firsts))

    @classmethod
    def merged(cls, *parts: Cells) -> Cells:
        return cls.summed(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def counted(cls, a: np.ndarray, b: np.ndarray) -> Cells:
        if not len(a):
            return cls.empty()
        low = int(b.min())
        height, width = int(a.max()) + 1, int(b.max()) - low + 1
        if height * width > _DENSE_CELLS_PER_ROW * len(a):
            return cls(*np.unique(a.astype(np.int64) << _SHIFT | b, return_counts=True))
        places = np.multiply(a, width, dtype=np.int64)
        places += b
        places -= low
        counts = np.bincount(places)
        used = np.flatnonzero(counts)
        return cls(used // width << _SHIFT | used % width + low, counts[used])

    @property
    def a(self) -> np.ndarray:
        return self.keys >> _SHIFT

    @property
    def b(self) -> np.ndarray:
        return self.keys & (1 << _SHIFT) - 1

    def at(self, where: np.ndarray | slice) -> Cells:
        return Cells(self.keys[where], self.counts[where])

    def with_b(self, b: np.ndarray) -> Cells:
        return Cells.summed(self.a << _SHIFT | b, self.counts)


class _Part(NamedTuple):
    """The cells of A's codes below `stop`."""

    cells: Cells
    stop: int

    def plus(self, others: list[Cells], most_cells: int) -> _Part:
        """With more counts, and without the highest codes if it would be too large."""
        cells, stop = Cells.merged(self.cells, *others), self.stop
        if len(cells.keys) > most_cells:
            stop = min(stop, max(cells.keys[most_cells] >> _SHIFT, (cells.keys[0] >> _SHIFT) + 1))
        return _Part(cells.at(slice(np.searchsorted(cells.keys, stop << _SHIFT))), int(stop))


def count_cells(
    pieces: Pieces,
    n_codes: int,
    most_cells: int,
    group: Group,
    common_codes: Callable[[np.ndarray], np.ndarray],
) -> Iterator[Cells]:
    """Collective, and replicated. The table, in parts that each hold whole rows of it.

    `common_codes` is collective, and turns this rank's codes for B into those of all ranks.
    """

    def joined(one: _Part, other: _Part) -> _Part:
        return _Part(one.cells, min(one.stop, other.stop)).plus([other.cells], most_cells)

    start = 0
    while start < n_codes:
        part, waiting = _Part(Cells.empty(), n_codes), list[Cells]()
        with group.together():
            for a, b in pieces():
                if start or part.stop < n_codes:
                    wanted = (a >= start) & (a < part.stop)
                    a, b = a[wanted], b[wanted]
                waiting.append(Cells.counted(a, b))
                if sum(len(cells.keys) for cells in waiting) >= len(part.cells.keys):
                    part, waiting = part.plus(waiting, most_cells), []
            part = part.plus(waiting, most_cells)
        part = part._replace(cells=part.cells.with_b(common_codes(part.cells.b)))
        part = group.combine(part, joined)
        yield part.cells
        start = part.stop
