"""Arrays that are stored in chunks, each of which is decoded once however it is read."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from math import prod

import numpy as np

from hpcluster.store.inputs.direct.arrays import Box, StoredArray, extent, overlap, within

_MIN_CACHE_BYTES = 1 << 25
_SHORT_RUN_BYTES = 256


def chunk_indices(box: Box, chunks: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The places, in the grid of chunks, of those that the box meets."""
    pairs = zip(box, chunks, strict=True)
    return itertools.product(*(range(side.start // n, -(-side.stop // n)) for side, n in pairs))


def chunk_counts(shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-size // length) for size, length in zip(shape, chunks, strict=True))


@dataclass(eq=False)
class ChunkedArray(StoredArray):
    chunks: tuple[int, ...]
    # Which chunks exist, unless all do. The values of the others are missing.
    written: np.ndarray | None = field(default=None, kw_only=True)

    @abstractmethod
    def load(self, cell: Box) -> np.ndarray:
        """One chunk. `cell` is its box, clipped to the array; the values need not be clipped."""

    def load_into(self, cell: Box, target: np.ndarray) -> bool:
        """Read a whole chunk without a copy, and say so, if its storage allows that."""
        return False

    def chunk_length(self, axis: int) -> int:
        return self.chunks[axis]

    def has_gaps(self) -> bool:
        return self.written is not None

    def gaps(self, box: Box) -> np.ndarray:
        if self.written is None:
            return super().gaps(box)
        pairs = zip(box, self.chunks, strict=True)
        return ~self.written[np.ix_(*(np.arange(s.start, s.stop) // n for s, n in pairs))]

    def read(self, box: Box) -> np.ndarray:
        allocate = np.empty if self.written is None else np.zeros
        values = allocate(extent(box), self.dtype)
        if values.size == 0:
            return values
        cells = list(self._cells(box))
        # Room for the chunks of this read, and of the reads on either side of it.
        room = max(_MIN_CACHE_BYTES, 3 * len(cells) * prod(self.chunks) * self.dtype.itemsize)
        for cell in cells:
            part = overlap(cell, box)
            target = values[within(part, box)]
            whole = extent(part) == self.chunks and target.flags.c_contiguous
            if whole and self.load_into(cell, target):
                continue
            nbytes = prod(extent(cell)) * self.dtype.itemsize
            key = (id(self), *(side.start for side in cell))
            chunk = self.handles.chunk(key, partial(self.load, cell), nbytes, target.nbytes, room)
            _copy(chunk[within(part, cell)], target)
        return values

    def _cells(self, box: Box) -> Iterator[Box]:
        """The written chunks that the box meets, clipped to the array."""
        for index in chunk_indices(box, self.chunks):
            if self.written is None or self.written[index]:
                sides = zip(index, self.chunks, self.shape, strict=True)
                yield tuple(slice(i * n, min((i + 1) * n, size)) for i, n, size in sides)


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """NumPy is slow over a short last axis, so each short run moves as one item."""
    run = target.shape[-1] * target.itemsize
    alike = source.dtype == target.dtype and source.strides[-1] == source.itemsize
    if target.ndim > 1 and run <= _SHORT_RUN_BYTES and alike and not target.dtype.hasobject:
        item = f"u{run}" if run in (1, 2, 4, 8) else f"V{run}"
        source, target = source.view(item), target.view(item)
    target[...] = source
