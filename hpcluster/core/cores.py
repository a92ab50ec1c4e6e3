"""How many cores a process has, once binding, its neighbours and its container are counted."""

from __future__ import annotations

import functools
import math
import os
from contextlib import suppress

from hpcluster.core.cgroups import processor_limits
from hpcluster.core.launcher import launch, works_alone
from hpcluster.core.wording import plural


def usable_cores(process: int = 0) -> set[int]:
    """Those that the process may run on."""
    if hasattr(os, "sched_getaffinity"):  # macOS binds nothing
        return os.sched_getaffinity(process)
    return set(range(os.cpu_count() or 1))


def count_cores() -> int:
    """How many this process could keep busy while its neighbours sleep."""
    return min(len(usable_cores()), _container_cores())


def share_of_cores(node: list[set[int]]) -> int:
    """The threads that this process may run. `node` has the usable cores of each rank here."""
    mine = usable_cores()
    rivals = sum(bool(mine & theirs) for theirs in node)
    share = min(len(mine) // max(1, rivals), _container_cores() // len(node))
    if works_alone():  # then no MPI tells it of its neighbours
        share = min(share, _launcher_cores() // launch().local_size)
    asked = os.environ.get("OMP_NUM_THREADS") or os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(share, int(asked)) if asked.isdigit() else share)


def is_crowded() -> bool:
    """Whether ranks share cores. MPI polls, so those that wait would starve those that work."""
    return launch().local_size > _launcher_cores()


def remark_on_cores(node: list[set[int]], n_threads: int) -> str | None:
    """What a user should know if cores stay idle, or threads crowd them. See `share_of_cores`."""
    mine, in_use, unbind = usable_cores(), len(set().union(*node)), launch().unbind
    bound = unbind and launch().local_size == len(node) and in_use < _launcher_cores()
    remedy = f"give the launcher {unbind}" if bound else "ask for more cores, or fewer --threads"
    if n_threads > len(mine):
        return f"{n_threads} threads share {plural(len(mine), 'core')}; {remedy}"
    if bound:
        return f"the ranks are bound to {in_use} of this node's {_launcher_cores()} cores; {remedy}"
    if _container_cores() < in_use:
        allowed = f"the container may keep only {_container_cores()} of the {in_use} cores busy"
        if n_threads * len(node) > _container_cores():
            return f"{n_threads * len(node)} threads will wait for each other, since {allowed}"
        return f"{plural(n_threads, 'thread')} a rank, since {allowed}"
    return None


def _launcher_cores() -> int:
    """What all processes on this node have together. Each may be bound, but its parent is not."""
    cores = usable_cores()
    with suppress(OSError):
        cores |= usable_cores(os.getppid())
    return min(launch().n_cores or len(cores), _container_cores())


@functools.cache
def _container_cores() -> int:
    return math.ceil(min(processor_limits(), default=2**31))
