"""Chunked HDF5 datasets, inflated once a chunk and outside the HDF5 library's lock.

`benchmarks/store/hdf5_reading.py` times this beside h5py, which also reads an unwritten chunk
as zeros.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
from h5py import h5z

from hpcluster.store.inputs.direct.arrays import (
    Box,
    LibraryArray,
    as_bytes,
    extent,
    overlap,
    within,
)

try:
    from deflate import DeflateError
    from deflate import zlib_decompress as _inflate  # libdeflate: over twice zlib's speed
except ImportError:
    DeflateError = zlib.error  # type: ignore[misc,assignment]

    def _inflate(data: bytes, size: int) -> bytes:  # type: ignore[misc]
        return zlib.decompress(data, bufsize=size)


OWN_PIPELINES = ((), (h5z.FILTER_DEFLATE,), (h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE))
_MIN_ROOM = 1 << 25


@dataclass(eq=False)
class ChunkedArray(LibraryArray):
    chunks: tuple[int, ...]
    pipeline: tuple[int, ...] | None  # one of OWN_PIPELINES, or None if the library decodes
    written: np.ndarray | None  # which chunks exist, unless all do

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
        room = max(_MIN_ROOM, 3 * len(cells) * prod(self.chunks) * self.dtype.itemsize)
        for cell in cells:
            part = overlap(cell, box)
            target = values[within(part, box)]
            if self.pipeline == () and extent(part) == self.chunks and target.flags.c_contiguous:
                self._read_stored(cell, as_bytes(target))
                continue
            nbytes = prod(extent(cell)) * self.dtype.itemsize
            key = (id(self), *(side.start for side in cell))
            chunk = self.handles.chunk(key, partial(self._load, cell), nbytes, target.nbytes, room)
            _copy(chunk[within(part, cell)], target)
        return values

    def _cells(self, box: Box) -> Iterator[Box]:
        """The written chunks that the box meets, clipped to the dataset."""
        spans = [
            [slice(low, min(low + n, size)) for low in range(side.start // n * n, side.stop, n)]
            for side, n, size in zip(box, self.chunks, self.shape, strict=True)
        ]
        for cell in itertools.product(*spans):
            index = (side.start // n for side, n in zip(cell, self.chunks, strict=True))
            if self.written is None or self.written[tuple(index)]:
                yield cell

    def _read_stored(self, cell: Box, out: memoryview | None = None) -> tuple[int, bytes]:
        dataset = self.handles.dataset(self.path, self.name)
        return dataset.id.read_direct_chunk(tuple(side.start for side in cell), out=out)

    def _load(self, cell: Box) -> np.ndarray:
        if self.pipeline is None:
            return super().read(cell)
        skipped_filters, stored = self._read_stored(cell)
        size = prod(self.chunks) * self.dtype.itemsize
        if skipped_filters:
            return super().read(cell)
        try:
            flat = np.frombuffer(_inflate(stored, size) if self.pipeline else stored, np.uint8)
        except (DeflateError, zlib.error):
            flat = np.empty(0, np.uint8)
        if flat.size != size:
            return super().read(cell)  # an unfiltered edge, or damage that the library names
        if h5z.FILTER_SHUFFLE in self.pipeline:
            flat = np.stack(list(flat.reshape(self.dtype.itemsize, -1)), axis=1).ravel()
        return flat.view(self.dtype).reshape(self.chunks)


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """NumPy is slow over a short last axis, so each short run moves as one item."""
    run = target.shape[-1] * target.itemsize
    if target.ndim > 1 and run <= 256 and not target.dtype.hasobject:
        item = f"u{run}" if run in (1, 2, 4, 8) else f"V{run}"
        source, target = source.view(item), target.view(item)
    target[...] = source
