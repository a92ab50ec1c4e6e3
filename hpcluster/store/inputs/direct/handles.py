"""The files that a source holds open, and its partly read chunks."""

from __future__ import annotations

import io
import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcluster.core.errors import InputError, Stopped
from hpcluster.store.headers import Headers
from hpcluster.store.heaps import check_read
from hpcluster.store.inputs.version import Version

_MAX_OPEN = 64  # a folder may hold more parts than a process may open


@contextmanager
def damage_named(path: Path) -> Iterator[None]:
    """The libraries report broken structures in many ways, and without the file's name."""
    try:
        yield
    except (InputError, Stopped, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cannot read {path}, which may be damaged: {error}") from error


class Descriptor:
    """A file that stays open for as long as any thread is reading it."""

    def __init__(self, path: Path) -> None:
        self._path, self._fd = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._fd)

    def fileno(self) -> int:
        return self._fd

    def read_into(self, buffer: memoryview, offset: int) -> None:
        while len(buffer):
            count = os.preadv(self._fd, [buffer], offset)
            if count == 0:
                raise InputError(f"{self._path} was cut short at byte {offset:,}; copy it again")
            buffer, offset = buffer[count:], offset + count


class _CheckedStream(io.RawIOBase):
    """As `heaps.CheckedFile`, but it borrows a descriptor for each read.

    So the structure of more files can be open than a process has descriptors for.
    """

    def __init__(self, borrow: Callable[[], Descriptor]) -> None:
        self._borrow, self._offset = borrow, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        from_end = whence == os.SEEK_END
        self._offset = offset + (os.fstat(self._borrow().fileno()).st_size if from_end else 0)
        return self._offset

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        file = self._borrow()
        count = os.preadv(file.fileno(), [buffer], self._offset)
        check_read(file.fileno(), self._offset, memoryview(buffer)[:count])
        self._offset += count
        return count


def _open_hdf5(path: Path, borrow: Callable[[Path], Descriptor] | None) -> h5py.File:
    try:
        if borrow is not None:
            return h5py.File(_CheckedStream(partial(borrow, path)), rdcc_nbytes=1 << 18)
        # Many cluster file systems have no locks. Large chunks are cached in `Handles`.
        return h5py.File(path, "r", locking=False, rdcc_nbytes=1 << 18)
    except OSError as error:
        cut = "truncated" in str(error)
        cause = "the file is cut short; copy it again" if cut else "it is damaged, or being written"
        raise InputError(f"cannot open {path} as HDF5: {cause} ({error})") from error


@dataclass
class _Chunk:
    nbytes: int
    unread: int
    values: np.ndarray | None = None
    lock: Any = field(default_factory=threading.Lock)


class Handles:
    """Opens files on demand. It pickles empty, so that rank 0 can send a source to the others."""

    def __init__(self, cache_bytes: int) -> None:
        self.cache_bytes = cache_bytes
        self.version = Version()
        self.descriptor = lru_cache(_MAX_OPEN)(Descriptor)
        # opened(opener, *arguments) is what a format's library gives for a file, kept open.
        self.opened = lru_cache(_MAX_OPEN)(lambda opener, *arguments: opener(*arguments))
        self.dataset = lru_cache(_MAX_OPEN // 2)(self._open_dataset)
        self._files: weakref.WeakValueDictionary[int, h5py.File] = weakref.WeakValueDictionary()
        self._chunks: OrderedDict[Hashable, _Chunk] = OrderedDict()
        self._held = 0
        self._needs_plugins = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[int], tuple[bool, Version]]:
        return Handles, (self.cache_bytes,), ("hdf5plugin" in sys.modules, self.version)

    def __setstate__(self, state: tuple[bool, Version]) -> None:
        self._needs_plugins, self.version = state

    def file(self, path: Path, checked: bool = False) -> h5py.File:
        """An HDF5 file. Read its structure and its strings `checked`; see `store.heaps`."""
        if self._needs_plugins:  # the sender had to load them; each process must
            import_module("hdf5plugin")
        file = self.opened(_open_hdf5, path, self.descriptor if checked else None)
        self._files[id(file)] = file
        return file

    def headers(self, path: Path) -> Headers:
        return Headers(self.file(path, True), _CheckedStream(partial(self.descriptor, path)))

    def _open_dataset(self, path: Path, name: str, checked: bool) -> h5py.Dataset:
        file = self.file(path, checked)
        dataset = file[name]
        dataset.kept_open = file  # so that `close` finds the file for as long as it is in use
        return dataset

    def chunk(
        self, key: Hashable, load: Callable[[], np.ndarray], nbytes: int, wanted: int, room: int
    ) -> np.ndarray:
        """A chunk of which `wanted` bytes are needed now. It is kept until all have been."""
        if wanted == nbytes:
            return load()
        with self._lock:
            chunk = self._chunks.pop(key, None)
            if chunk is None:
                chunk = _Chunk(nbytes, unread=nbytes)
            else:
                self._held -= nbytes
            chunk.unread -= wanted
            if chunk.unread > 0:
                self._chunks[key] = chunk
                self._held += nbytes
            while self._held > min(room, self.cache_bytes):
                self._held -= self._chunks.popitem(last=False)[1].nbytes
        with chunk.lock:
            if chunk.values is None:
                chunk.values = load()
            return chunk.values

    def close(self) -> None:
        for file in list(self._files.values()):
            file.close()
        for opened in (self.descriptor, self.opened, self.dataset):
            opened.cache_clear()
        self._chunks.clear()
        self._held = 0
