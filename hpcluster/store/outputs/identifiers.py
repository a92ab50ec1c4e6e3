"""The rows' identifiers in a result, which each rank reads and writes for its own rows.

A rank can write only entries of one size, so texts are padded to the longest. Where a few very
long ones would make that wasteful, rank 0 writes them all, each at its own length.
"""

from __future__ import annotations

from collections.abc import Callable

import h5py
import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard
from hpcluster.source import Source
from hpcluster.store.results.checksums import RUN_ROWS, checksums_of_runs
from hpcluster.store.results.values import decoded, encoded

_VARYING_OVERHEAD = 36  # the bytes that HDF5 adds to a text of varying length
_MOST_PADDING = 4  # times the size of texts of varying length


class Identifiers:
    """Building it is collective. It also finds those of the `wanted` rows, for the report."""

    def __init__(self, shard: Shard, wanted: np.ndarray) -> None:
        self._source, self._group = shard.source, shard.group
        self._wanted, self._found = np.unique(wanted), dict[int, object]()
        self._given = self.dtype = _read(self._source, 0, 0).dtype
        lengths = shard.map(self._measure) if self._given.kind == "O" else []
        if self._given.kind == "O":
            longest = max((most for most, _ in lengths), default=0)
            longest = int(self._group.max(np.array([max(longest, 1)]))[0])
            mean = self._group.total(sum(total for _, total in lengths)) / self._source.n_samples
            padded = longest <= _MOST_PADDING * (mean + _VARYING_OVERHEAD)
            self.dtype = h5py.string_dtype(length=longest if padded else None)

    @property
    def have_one_size(self) -> bool:
        return self.dtype.kind != "O"

    def stored(self, span: range) -> np.ndarray:
        """Those of some rows, as the file holds them."""
        ids = _read(self._source, span.start, span.stop)
        stored = np.array(encoded(ids), self.dtype) if ids.dtype.kind == "O" else ids
        low, high = np.searchsorted(self._wanted, (span.start, span.stop))
        rows = self._wanted[low:high]
        self._found.update(zip(rows.tolist(), decoded(stored[rows - span.start]), strict=True))
        return stored

    def copy_all(self, file: h5py.File, monitor: Monitor) -> np.ndarray:
        """On one rank. Returns the checksums of the runs."""
        n_rows, crcs = self._source.n_samples, []
        dataset = file.create_dataset("ids", (n_rows,), self.dtype)
        for start in range(0, n_rows, RUN_ROWS):
            monitor.journal.check()
            monitor.listener.advance("writing identifiers", start, n_rows)
            stored = self.stored(range(start, min(start + RUN_ROWS, n_rows)))
            dataset[start : start + RUN_ROWS] = stored
            crcs += checksums_of_runs(stored)
        return np.array(crcs)

    def finder(self) -> Callable[[np.ndarray], np.ndarray]:
        """Collective, once all are written. Gives those of wanted rows; row -1 gets a blank."""
        found = {
            row: it for part in self._group.gather_all(self._found) for row, it in part.items()
        }
        found[-1] = "" if self._given.kind == "O" else 0
        return lambda rows: np.array(
            [found[row] for row in rows.ravel().tolist()], self._given
        ).reshape(rows.shape)

    def _measure(self, block: Block) -> tuple[int, int]:
        lengths = list(map(len, encoded(_read(self._source, block.span.start, block.span.stop))))
        return max(lengths, default=0), sum(lengths)


def _read(source: Source, start: int, stop: int) -> np.ndarray:
    ids = source.read_ids(start, stop)
    assert ids is not None
    return ids
