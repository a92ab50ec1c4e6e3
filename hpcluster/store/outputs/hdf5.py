"""Writing HDF5 on a disk that may fill. The library crashes if a write fails while it closes."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

_LARGE_BYTES = 1 << 19  # only a dataset's values are written so many at once, and never on closing


class _Shield(io.FileIO):
    """After a failure it keeps small writes in memory, where the library finds them again."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        view, start = memoryview(data).cast("B"), self.tell()
        try:
            while not self.failure and (done := self.tell() - start) < len(view):
                super().write(view[done:])
        except OSError as error:
            self.failure = error
        if self.failure and len(view) >= _LARGE_BYTES:
            raise self.failure
        if self.failure:
            self._unwritten.append((start, bytes(view)))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for at, data in self._unwritten:
            low, high = max(at, start), min(at + len(data), start + len(view))
            if low < high:
                view[low - start : high - start] = data[low - at : high - at]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextmanager
def writing_hdf5(path: Path, mode: str = "w", libver: Any = None) -> Iterator[h5py.File]:
    """Like `h5py.File` in mode w or r+, but a failed write raises OSError, at the end or before."""
    with _Shield(path, "w+" if mode == "w" else mode) as shield:
        with h5py.File(shield, mode, libver=libver, rdcc_nbytes=0) as file:
            yield file
        if shield.failure:
            raise shield.failure
