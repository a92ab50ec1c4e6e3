"""A value for each row of all ranks, which rank 0 keeps for a checkpoint without holding it."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

PIECE_VALUES = 1 << 21  # are handled at a time. Any more lie in a file


class Spool:
    """int32 values, which are appended and then only read.

    A copy is the spool itself, and one that is sent to another rank arrives empty.
    """

    dtype = np.dtype("<i4")

    def __init__(self, folder: Path | None = None) -> None:
        # The file has no name, so that nothing is left of it however the job ends.
        where = None if folder is None else str(folder)
        self._file = tempfile.SpooledTemporaryFile(4 * PIECE_VALUES, dir=where)  # noqa: SIM115
        weakref.finalize(self, _close, self._file)
        self._lock = threading.Lock()  # a signal's thread may write the checkpoint
        self.size = 0

    def append(self, values: np.ndarray) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(values, self.dtype).data)
        self._file.flush()  # a full disk must show now
        self.size += len(values)

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._lock:
            self._file.seek(4 * start)
            return np.frombuffer(self._file.read(4 * (stop - start)), self.dtype)

    def pieces(self) -> Iterator[np.ndarray]:
        return (self.read(at, at + PIECE_VALUES) for at in range(0, self.size, PIECE_VALUES))

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ()


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # it may try again to write what a full disk has refused
        file.close()
