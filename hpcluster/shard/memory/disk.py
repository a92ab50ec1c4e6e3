"""Arrays that lie on disk between visits: in the input itself, or in a scratch file."""

from __future__ import annotations

import mmap
import os
import pickle
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.aligned import aligned_bytes
from hpcluster.core.errors import InputError
from hpcluster.shard.memory import bus_errors
from hpcluster.source import Place

_PAGE = 4096
_LARGE_PAGE = 1 << 21
_NO_WAIT = getattr(os, "RWF_NOWAIT", None)


class DiskFile:
    """An open file. Its failures become messages about `name`, which end with `remedy`."""

    def __init__(self, opener: Callable[[], Any], name: str, remedy: str) -> None:
        self._name, self._remedy = name, remedy
        with self.failures():
            self._file = opener()
        self.descriptor = self._file.fileno()

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise InputError(f"cannot use {self._name}: {cause}; {self._remedy}") from error

    def map(self, offset: int, n_bytes: int) -> np.ndarray:
        """Bytes that are read as they are touched, and leave this process with the array.

        Whole large pages are mapped, which is many times quicker where the system caches such.
        """
        if not n_bytes:
            return np.empty(0, np.uint8)
        start, stop = offset - offset % _LARGE_PAGE, offset + n_bytes
        with self.failures():
            stop = min(stop + -stop % _LARGE_PAGE, self._size())
            # A private mapping is writable, so the kernels need no second signature for it.
            window = mmap.mmap(self.descriptor, stop - start, access=mmap.ACCESS_COPY, offset=start)
        self._guard(window)
        return np.frombuffer(window, np.uint8, n_bytes, offset - start)

    def read(self, offset: int, n_bytes: int) -> np.ndarray:
        values, done = aligned_bytes(n_bytes), 0
        with self.failures():
            while done < n_bytes:
                if not (count := os.preadv(self.descriptor, [values[done:].data], offset + done)):
                    raise OSError("it was cut short")
                done += count
        return values

    def is_cached(self, offset: int) -> bool:
        """Whether this byte can be read without waiting for the disk."""
        with suppress(OSError):
            return bool(_NO_WAIT and os.preadv(self.descriptor, [bytearray(1)], offset, _NO_WAIT))
        return False

    def close(self) -> None:
        self._file.close()

    def _guard(self, window: mmap.mmap) -> None:
        """Nothing else can shorten a file that has no name."""

    def _size(self) -> int:
        return os.fstat(self.descriptor).st_size


def refresh_attributes(path: Path) -> None:
    """An NFS client answers `stat` from its cache for up to a minute, but not an `open`."""
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


class InputFile(DiskFile):
    def __init__(self, place: Place) -> None:
        remedy = "it is read at every pass, so leave it as it is until the job ends"
        super().__init__(
            lambda: os.fdopen(os.dup(place.file.fileno()), "rb", 0), str(place.path), remedy
        )
        self._path, self._opened = place.path, os.fstat(self.descriptor)

    def check(self) -> None:
        """Raise if it has changed, and so if what was read from a mapping cannot be trusted."""
        refresh_attributes(self._path)
        with self.failures():
            self._size()

    def _has_changed(self) -> bool:
        try:
            now, then = os.fstat(self.descriptor), self._opened
        except OSError:
            return True
        # A file that has only lost its name keeps its content, although that counts as a change.
        touched = now.st_ctime_ns != then.st_ctime_ns and now.st_nlink == then.st_nlink
        return touched or (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)

    def _guard(self, window: mmap.mmap) -> None:
        bus_errors.watch(window, self._has_changed)

    def _size(self) -> int:
        if self._has_changed():
            raise OSError("it has changed")
        return self._opened.st_size


class ScratchFile(DiskFile):
    """It has no name, so that not even a killed job leaves it behind."""

    def __init__(self, folder: Path) -> None:
        opener = partial(tempfile.TemporaryFile, prefix=".hpcluster-", dir=folder, buffering=0)
        remedy = "choose another folder with --scratch, or raise --memory"
        super().__init__(opener, f"the scratch folder {folder}", remedy)
        self._end, self._lock = 0, threading.Lock()
        self._holes: dict[int, list[int]] = defaultdict(list)  # by size; blocks are mostly equal

    def allocate(self, n_bytes: int) -> int:
        with self._lock:
            if self._holes[n_bytes]:
                return self._holes[n_bytes].pop()
            offset = self._end
            self._end += n_bytes + -n_bytes % _PAGE
            return offset

    def free(self, offset: int, n_bytes: int) -> None:
        with self._lock:
            self._holes[n_bytes].append(offset)

    def write(self, offset: int, data: memoryview) -> None:
        with self.failures():
            while len(data):
                count = os.pwrite(self.descriptor, data, offset)
                data, offset = data[count:], offset + count


class Stored:
    """A value that is not in memory, and can be had again. This kind is computed."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute = compute

    def load(self) -> Any:
        return self._compute()

    def take(self, local: np.ndarray) -> Any:
        """A copy of a few of its rows."""
        return self.load().take(local, axis=0)

    def is_slow(self) -> bool:
        """Whether another thread should `prepare` it."""
        return True

    def prepare(self) -> Any:
        """The value, or None if `load` has only been made quick."""
        return self.load()

    def free(self) -> None:
        """It will not be loaded again."""


class Mapped(Stored):
    """A value that never changes, which `build` makes of a range of a file's bytes."""

    def __init__(
        self, file: DiskFile, offset: int, n_bytes: int, build: Callable[[np.ndarray], Any]
    ) -> None:
        self.file, self.offset, self.n_bytes, self._build = file, offset, n_bytes, build

    def load(self) -> Any:
        return self._build(self.file.map(self.offset, self.n_bytes))

    def is_slow(self) -> bool:
        return self.n_bytes > 0 and not self.file.is_cached(self.offset + self.n_bytes * 3 // 4)

    def prepare(self) -> None:
        for done in range(0, self.n_bytes, _LARGE_PAGE):
            self.file.read(self.offset + done, min(_LARGE_PAGE, self.n_bytes - done))


class Spilled(Mapped):
    """An array, or a tuple of arrays, written to a scratch file."""

    file: ScratchFile

    def __init__(self, file: ScratchFile, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        header = pickle.dumps(value, 5, buffer_callback=buffers.append)
        parts = [buffer.raw() for buffer in buffers]
        *starts, n_bytes = accumulate((len(part) + -len(part) % 64 for part in parts), initial=0)
        places = [slice(at, at + len(part)) for at, part in zip(starts, parts, strict=True)]

        def build(raw: np.ndarray) -> Any:
            return pickle.loads(header, buffers=[raw[place] for place in places])

        self._lent: tuple[np.ndarray, np.ndarray] | None = None
        super().__init__(file, file.allocate(n_bytes), n_bytes, build)
        for start, part in zip(starts, parts, strict=True):
            file.write(self.offset + start, part)
        if padding := n_bytes - max((place.stop for place in places), default=0):
            file.write(self.offset + n_bytes - padding, memoryview(bytes(padding)))

    def free(self) -> None:
        self.file.free(self.offset, self.n_bytes)

    def borrow(self) -> Any:
        """The value, to write to and `put_back`.

        It is a copy: a shared mapping would fault at every page, and meet a full disk with SIGBUS.
        """
        raw = self.file.read(self.offset, self.n_bytes)
        self._lent = raw, raw.copy()
        return self._build(raw)

    def put_back(self) -> None:
        lent, self._lent = self._lent, None
        if lent and not np.array_equal(lent[0].view(np.uint64), lent[1].view(np.uint64)):
            self.file.write(self.offset, lent[0].data)
