"""The few rows of each cluster that have the least keys, such as distances, over all ranks."""

from __future__ import annotations

import threading

import numpy as np

from hpcluster.core.parallel import Group
from hpcluster.kernels.base.shortlist import offer_rows
from hpcluster.shard.block import Block

_EMPTY = np.iinfo(np.int64).max  # the row of a place that none has taken
BYTES_PER_PLACE = 80  # of a shortlist, with the copies that merging and sorting it make


def rows_in_source(block: Block) -> np.ndarray:
    """The input's number of each of the block's rows."""
    if block.kept is None:
        return np.arange(block.span.start, block.span.stop)
    return block.span.start + np.flatnonzero(block.kept)


class Shortlist:
    """Cluster c has `quotas[c]` places. Of equal keys, the earlier row wins."""

    def __init__(self, quotas: np.ndarray) -> None:
        self._quotas, self._starts = quotas, np.concatenate(([0], np.cumsum(quotas)))
        self._keys = np.full(self._starts[-1], np.inf)
        self._rows = np.full(self._starts[-1], _EMPTY)
        self._lock = threading.Lock()

    def offer(self, keys: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
        """Any thread may call it."""
        with self._lock:
            offer_rows(keys, rows, labels, self._starts, self._keys, self._rows)

    def limits(self) -> np.ndarray:
        """For each cluster, a key above which no row can win a place any more."""
        return np.append(self._keys, np.inf)[self._starts[:-1]]

    def winners(self, group: Group) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Collective, and replicated. Labels, rows and keys, by label and then by key."""
        labels = np.repeat(np.arange(len(self._quotas), dtype=np.int32), self._quotas)

        def merged(*lists: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            keys, rows = (part.copy() for part in lists[0])
            offer_rows(*lists[1], labels, self._starts, keys, rows)
            return keys, rows

        keys, rows = group.combine((self._keys, self._rows), merged)
        order = np.lexsort((rows, keys, labels))
        order = order[rows[order] != _EMPTY]
        return labels[order], rows[order], keys[order]
