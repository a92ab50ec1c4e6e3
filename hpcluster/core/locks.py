"""File locks that end with their process.

They are `fcntl` locks, because GPFS keeps `flock` within a node. Such a lock belongs to the whole
process, and closing any descriptor of the file drops it. So this module remembers which lock files
the process holds, and never opens one of them twice.
"""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import IO

# Waiting is done by polling. NFSv4 retries a blocking lock only every 1 to 30 seconds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.004, 0.05  # seconds
_PAUSE_SHARE = 0.1  # of the time waited so far
_SIGNATURE_BYTES = 400

_held: dict[Path, str] = {}  # this process's lock files, and what it wrote in them
_held_lock = threading.RLock()


class Outcome(Enum):
    LOCKED = auto()
    BUSY = auto()
    UNSUPPORTED = auto()  # the file system has no locks


class Busy(Exception):
    """Someone else holds the lock. The text names them, as in "process 12 on node3"."""


def try_lock(file: IO[bytes], start: int = 0, length: int = 0) -> Outcome:
    """Lock a range of bytes, by default all, until the file is closed. Never waits."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
    except OSError as error:
        return Outcome.BUSY if error.errno in (errno.EAGAIN, errno.EACCES) else Outcome.UNSUPPORTED
    return Outcome.LOCKED


@contextmanager
def lock_file(path: Path, patience: float = 0.0) -> Iterator[None]:
    """Hold `path`, which exists only meanwhile. Raises `Busy` after waiting `patience` seconds.

    Where the file system has no locks, it keeps no other process out.
    """
    path, began = _canonical(path), time.monotonic()
    with ExitStack() as release:
        while (holder := _try_to_hold(path, release)) is not None:
            if (waited := time.monotonic() - began) >= patience:
                raise Busy(holder)
            time.sleep(min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, _PAUSE_SHARE * waited)))
        yield


def held_files() -> list[Path]:
    """The lock files that this process holds."""
    with _held_lock:
        return list(_held)


def is_abandoned(path: Path) -> bool:
    """Whether a process of this node held the lock file, and has died.

    Another node's file never counts, since some file systems keep all locks within a node.
    """
    with _held_lock, suppress(OSError):
        if _canonical(path) not in _held:
            with path.open("r+b") as file:
                # The holder signs after it locks, so read the signature first.
                ours = _signature_in(file).endswith(f" on {socket.gethostname()}")
                return ours and try_lock(file) is Outcome.LOCKED
    return False


def _try_to_hold(path: Path, release: ExitStack) -> str | None:
    """None if the lock is now held until `release` closes, or else the name of its holder."""
    with _held_lock:
        while path not in _held:
            with ExitStack() as attempt:
                file = attempt.enter_context(path.open("a+b", buffering=0))
                if try_lock(file) is Outcome.BUSY:
                    return _signature_in(file) or "an unknown process"
                if not _is_still_at(path, file):  # the last holder removed it as we opened it
                    continue
                attempt.pop_all()
            _held[path] = f"process {os.getpid()} on {socket.gethostname()}"
            release.callback(_release, path, file)
            with suppress(OSError):  # a full disk is reported by the write that matters
                file.truncate(0)
                file.write(_held[path].encode())
            return None
        return _held[path]


def _release(path: Path, file: IO[bytes]) -> None:
    with _held_lock, suppress(OSError), file:
        del _held[path]
        path.unlink()


def _canonical(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _signature_in(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), _SIGNATURE_BYTES, 0).decode(errors="replace")


def _is_still_at(path: Path, file: IO[bytes]) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    return False
