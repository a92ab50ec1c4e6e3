"""One job at a time for each output, so that two cannot take turns at its checkpoint."""

from __future__ import annotations

import fcntl
import hashlib
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.store.outputs.output import Output, disk_errors

_PATIENCE_SECONDS = 2.0  # the ranks of a killed job take a moment to go


@contextmanager
def sole_job(output: Output) -> Iterator[None]:
    """Collective. Refuses if another job holds the output. The lock ends with its process.

    Where the file system has no locks both jobs run, and every file is still written whole.
    """
    with ExitStack() as cleanup:
        output.group.on_root(lambda: _acquire(output.path, cleanup))
        yield


def _acquire(output: Path, cleanup: ExitStack) -> None:
    target = Path(os.path.realpath(output))
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]
    path = target.with_name(f".{target.name[:40]}.{digest}.job")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        with disk_errors(output), ExitStack() as attempt:
            file = attempt.enter_context(path.open("a+b", buffering=0))
            # The last holder removes the file, and a lock on a removed file keeps no one out.
            if _lock(file.fileno()) and _is(path, file.fileno()):
                attempt.callback(path.unlink, missing_ok=True)
                with suppress(OSError):
                    file.truncate(0)
                    file.write(f" (process {os.getpid()} on {socket.gethostname()})".encode())
                cleanup.enter_context(attempt.pop_all())
                return
            if time.monotonic() > deadline:
                holder = os.pread(file.fileno(), 200, 0).decode(errors="replace")
                raise InputError(
                    f"another job{holder} is working on {output}; wait for it, or choose another -o"
                )
        time.sleep(0.05)


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _is(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False
