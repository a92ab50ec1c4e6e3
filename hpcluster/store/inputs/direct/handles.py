"""The files that a source holds open, and its partly read chunks."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcluster.core.errors import InputError

_MAX_OPEN = 64  # a folder may hold more parts than a process may open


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


def open_hdf5(path: Path) -> h5py.File:
    try:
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
        self.descriptor = lru_cache(_MAX_OPEN)(Descriptor)
        self.file = lru_cache(_MAX_OPEN)(self._open_file)
        self.dataset = lru_cache(_MAX_OPEN)(lambda path, name: self.file(path)[name])
        self._files: weakref.WeakValueDictionary[int, h5py.File] = weakref.WeakValueDictionary()
        self._chunks: OrderedDict[Hashable, _Chunk] = OrderedDict()
        self._held = 0
        self._needs_plugins = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[int], dict[str, bool]]:
        return Handles, (self.cache_bytes,), {"plugins": "hdf5plugin" in sys.modules}

    def __setstate__(self, state: dict[str, bool]) -> None:
        self._needs_plugins = state["plugins"]

    def _open_file(self, path: Path) -> h5py.File:
        if self._needs_plugins:  # the sender had to load them; each process must
            import_module("hdf5plugin")
        file = open_hdf5(path)
        self._files[id(file)] = file
        return file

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
        for opened in (self.descriptor, self.file, self.dataset):
            opened.cache_clear()
        self._chunks.clear()
        self._held = 0
