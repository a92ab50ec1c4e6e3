"""Threads for work that is not a pass over the rows."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_LEAST_EFFORT = 1 << 19  # less is not worth starting a thread for


def in_parts(
    work: Callable[[tuple[int, int]], T], count: int, effort_each: float, n_threads: int
) -> list[T]:
    """The results of `work` on (start, stop) ranges that cover `count` items, in order."""
    n_parts = max(1, min(n_threads, count, int(count * effort_each / _LEAST_EFFORT)))
    parts = [(count * part // n_parts, count * (part + 1) // n_parts) for part in range(n_parts)]
    if n_parts == 1:
        return [work(parts[0])]
    with ThreadPoolExecutor(n_parts - 1) as pool:
        others = pool.map(work, parts[1:])
        return [work(parts[0]), *others]
