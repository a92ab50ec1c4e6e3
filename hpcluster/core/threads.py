"""The process's worker threads. All concurrent work goes through this module."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")

_LEAST_EFFORT = 1 << 19  # less is not worth waking a thread for


@functools.cache
def pool(n_threads: int, purpose: str = "work") -> ThreadPoolExecutor:
    """Threads that last as long as the process, since starting them costs more than a small pass.

    Work that waits for other work must name another `purpose`, or it could wait for itself.
    """
    return ThreadPoolExecutor(n_threads, f"hpcluster-{purpose}")


os.register_at_fork(after_in_child=pool.cache_clear)  # a forked process has none of the threads


def run_together(tasks: Sequence[Callable[[], T]], n_threads: int) -> list[T]:
    """The results of up to `n_threads` tasks, the first of which runs on the calling thread.

    If one fails, the others end before its exception is raised.
    """
    others = [pool(n_threads - 1).submit(task) for task in tasks[1:]]
    try:
        return [tasks[0](), *(other.result() for other in others)]
    except BaseException:
        wait(others)
        raise


def in_parts(
    work: Callable[[tuple[int, int]], T], count: int, effort_each: float, n_threads: int
) -> list[T]:
    """The results of `work` on (start, stop) ranges that cover `count` items, in order."""
    n_parts = max(1, min(n_threads, count, int(count * effort_each / _LEAST_EFFORT)))
    parts = [(count * part // n_parts, count * (part + 1) // n_parts) for part in range(n_parts)]
    return run_together([functools.partial(work, part) for part in parts], n_threads)
