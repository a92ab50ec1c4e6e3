"""One job at a time for each output, so that two cannot take turns at its checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.locks import Busy, lock_file
from hpcluster.core.wording import printable
from hpcluster.store.outputs.output import Output, disk_errors, hidden_prefix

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
    path = target.with_name(hidden_prefix(target) + "job")
    try:
        with disk_errors(output):
            cleanup.enter_context(lock_file(path, _PATIENCE_SECONDS))
    except Busy as holder:
        raise InputError(
            f"another job ({printable(str(holder))}) is working on {output}; "
            "wait for it, or choose another -o"
        ) from None
