"""Tasks that are no pass over the rows, shared among the ranks and their threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TypeVar

from hpcluster.core.monitor import Monitor
from hpcluster.core.threads import run_together
from hpcluster.shard.shard import Shard

T = TypeVar("T")


def share_out(shard: Shard, name: str, n_tasks: int, work: Callable[[int], T]) -> list[T]:
    """Collective. The result of each task, replicated. Task t is done by rank t modulo the ranks.

    Progress is shown under `name`, and a signal is heeded between tasks.
    """
    group, monitor = shard.group, shard.monitor or Monitor()
    mine, taken = range(group.rank, n_tasks, group.size), itertools.count()
    results: dict[int, T] = {}

    def take_tasks() -> None:
        while (turn := next(taken)) < len(mine):
            monitor.journal.check()
            monitor.listener.advance(name, turn, len(mine))
            results[mine[turn]] = work(mine[turn])

    with group.together(patient=True):
        run_together([take_tasks] * max(1, min(shard.n_threads, len(mine))), shard.n_threads)
    for theirs in group.gather_all(results.copy()):
        results |= theirs
    return [results[task] for task in range(n_tasks)]
