"""Read HDF5 datasets: through the library, or outside its lock where that is faster.

`benchmarks/store/hdf5_reading.py` times the inflating of chunks beside h5py's.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import h5py
import numpy as np
from h5py import h5s, h5z

from hpcluster.store.inputs.direct.arrays import Box, StoredArray, as_bytes, extent
from hpcluster.store.inputs.direct.chunks import ChunkedArray

try:
    from deflate import DeflateError
    from deflate import zlib_decompress as _inflate  # libdeflate: over twice zlib's speed
except ImportError:
    DeflateError = zlib.error  # type: ignore[misc,assignment]

    def _inflate(data: bytes, size: int) -> bytes:  # type: ignore[misc]
        return zlib.decompress(data, bufsize=size)


OWN_PIPELINES = ((), (h5z.FILTER_DEFLATE,), (h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE))


@dataclass(eq=False)
class LibraryArray(StoredArray):
    """A dataset that the HDF5 library reads."""

    name: str
    verbatim: bool  # whether `dtype` describes the stored bytes, which then need no conversion
    blank: bool = field(default=False, kw_only=True)
    external: list[Path] = field(default_factory=list, kw_only=True)  # files of raw values

    def read(self, box: Box) -> np.ndarray:
        lengths = extent(box)
        if not all(lengths):
            return np.empty(lengths, self.dtype)
        dataset = self.handles.dataset(self.path, self.name, self.dtype.hasobject)
        if self.dtype.kind == "O" and len(box) == 1 and not h5py.check_ref_dtype(self.dtype):
            self.handles.headers(self.path).check_texts(dataset, box[0])
        if not self.verbatim:
            return dataset[box]
        values, space = np.empty(lengths, self.dtype), dataset.id.get_space()
        space.select_hyperslab(tuple(side.start for side in box), lengths)
        dataset.id.read(h5s.create_simple(lengths), space, values, dataset.id.get_type())
        return values

    def is_blank(self) -> bool:
        return self.blank

    def files(self, box: Box | None = None) -> list[Path]:
        return [self.path, *self.external]


@dataclass(eq=False)
class Hdf5Chunks(ChunkedArray):
    library: LibraryArray
    pipeline: tuple[int, ...] | None  # one of OWN_PIPELINES, or None if the library decodes

    def load_into(self, cell: Box, target: np.ndarray) -> bool:
        if self.pipeline == ():
            self._read_stored(cell, as_bytes(target))
        return self.pipeline == ()

    def load(self, cell: Box) -> np.ndarray:
        if self.pipeline is None:
            return self.library.read(cell)
        skipped_filters, stored = self._read_stored(cell)
        size = prod(self.chunks) * self.dtype.itemsize
        if skipped_filters:
            return self.library.read(cell)
        try:
            flat = np.frombuffer(_inflate(stored, size) if self.pipeline else stored, np.uint8)
        except (DeflateError, zlib.error):
            flat = np.empty(0, np.uint8)
        if flat.size != size:
            return self.library.read(cell)  # an unfiltered edge, or damage that the library names
        if h5z.FILTER_SHUFFLE in self.pipeline:
            flat = np.stack(list(flat.reshape(self.dtype.itemsize, -1)), axis=1).ravel()
        return flat.view(self.dtype).reshape(self.chunks)

    def _read_stored(self, cell: Box, out: memoryview | None = None) -> tuple[int, bytes]:
        dataset = self.handles.dataset(self.path, self.library.name, False)
        return dataset.id.read_direct_chunk(tuple(side.start for side in cell), out=out)
