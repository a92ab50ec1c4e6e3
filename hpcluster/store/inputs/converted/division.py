"""A conversion that the ranks divide among themselves."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpcluster.core.monitor import Listener
from hpcluster.core.parallel import Group
from hpcluster.store.inputs.converted.stream import Divisible, Share, Stream
from hpcluster.store.inputs.converted.writer import writing

Interruptible = Callable[[], AbstractContextManager]

_LEAST_SHARE_BYTES = 1 << 22
_MOST_SHARES = 1024  # each becomes a file, which rank 0 then opens
_ROUND_SECONDS = 0.5


def count_shares(whole: Divisible | None, n_ranks: int) -> int:
    return max(1, min(n_ranks, _MOST_SHARES, whole.n_bytes // _LEAST_SHARE_BYTES)) if whole else 1


def share_of(rank: int, n_ranks: int, n_shares: int) -> int | None:
    """The number of this rank's share, if it has one. Shares are spread over the nodes."""
    number = -(-rank * n_shares // n_ranks)
    return number if number * n_ranks // n_shares == rank else None


def convert_shares(
    stream: Stream,
    share: Share | None,
    target: Path | None,
    group: Group,
    listener: Listener,
    interruptible: Interruptible,
) -> list[tuple[Path | None, object]]:
    """Collective. Write each rank's share to its `target`. Returns, for each share in order, its
    file (None if it has no rows) and its report. The list ends early at a share with a fault.

    The ranks meet after each short round of work, so that a fault or a signal soon stops all.
    """
    n_rows, done = 0, share is None
    with ExitStack() as stack:
        if share is not None and target is not None:
            mine = replace(stream, batches=share.batches())
            counts = stack.enter_context(closing(writing(mine, target)))
        while True:
            with group.together(patient=True), interruptible():
                deadline = time.monotonic() + _ROUND_SECONDS
                while not done and time.monotonic() < deadline:
                    count = next(counts, None)
                    n_rows, done = n_rows if count is None else count, count is None
            failed = done and share is not None and share.failed
            # The first rank that is still at work, and the first with a fault.
            firsts = np.array(
                [group.size if done else group.rank, group.rank if failed else group.size]
            )
            working, faulty = group.min(firsts).tolist()
            listener.advance("converting", group.total(n_rows), stream.estimate)
            if working >= faulty:
                break
    wanted = share is not None and group.rank <= faulty
    outcome = (target if n_rows else None, share.report) if share and wanted else None
    return list(filter(None, group.gather_all(outcome)))
