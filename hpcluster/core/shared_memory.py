"""What MPI would leave on a node if the job were killed."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path


def release_shared_names() -> None:
    """Unlink MPICH's shared memory, once every rank of the node has mapped it.

    It is named after the job, and outlasts a job that does not end normally. A requeued job has the
    same name, and would hang on what it finds there.
    """
    with suppress(OSError):  # there is no /proc
        mapped = Path("/proc/self/maps").read_text(errors="replace")
        for name in set(re.findall(r"/dev/shm/mpich_shm_\w+", mapped)):
            Path(name).unlink(missing_ok=True)
