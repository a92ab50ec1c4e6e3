"""Read any rows of a Parquet file, although a row group can be decoded only from its start."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hpcluster.core.errors import InputError

_BUFFER_BYTES = 1 << 16  # of each column, so that memory does not grow with a row group's size
_MAX_IDLE_CURSORS = 4  # one each for the rows, the weights and the identifiers, and one spare
_MAX_FOOTERS = 4


class Run(NamedTuple):
    """Some columns of adjacent row groups, which are decoded `step` rows at a time."""

    path: Path
    groups: range
    n_rows: int
    columns: tuple[str, ...]
    step: int


@contextmanager
def damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, StopIteration) as error:
        cause = " ".join(str(error).split()) or "rows are missing"
        raise InputError(
            f"cannot read {path}, which may be cut short or damaged: {cause}"
        ) from error


def open_file(path: Path, footer: pq.FileMetaData | None = None) -> pq.ParquetFile:
    return pq.ParquetFile(
        pa.OSFile(bytes(path)),  # given a name, Arrow would also try it as a URL
        metadata=footer,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )


@dataclass(eq=False)
class _Wanted:
    """Rows that a thread waits for. `start` rises as they arrive."""

    start: int
    stop: int
    batches: list[pa.RecordBatch] = field(default_factory=list)

    def take_from(self, batch: pa.RecordBatch, first: int) -> None:
        end = min(self.stop, first + len(batch))
        if first <= self.start < end:
            self.batches.append(batch.slice(self.start - first, end - self.start))
            self.start = end


class _Cursor:
    """A place in a run. Whichever thread moves it hands each batch to all that wait for it."""

    def __init__(self, run: Run) -> None:
        self._run, self._lock = run, threading.Lock()
        self.waiting: list[_Wanted] = []
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._batch: pa.RecordBatch = None  # the last one decoded, with rows `_first` to `end`
        self._first = self.end = 0

    def serve(self, wanted: _Wanted, footer: pq.FileMetaData) -> None:
        run = self._run
        with self._lock:
            while wanted.start < wanted.stop:
                if self._batches is None or wanted.start < self._first:
                    self._batches = open_file(run.path, footer).iter_batches(
                        run.step, list(run.groups), list(run.columns), use_threads=False
                    )
                    self._first = self.end = 0
                if wanted.start >= self.end:
                    batches, self._batches = self._batches, None  # a failure spoils it
                    self._batch, self._batches = next(batches), batches
                    self._first, self.end = self.end, self.end + len(self._batch)
                for other in list(self.waiting):
                    other.take_from(self._batch, self._first)


class Cursors:
    """The cursors of one input on one rank. Rows that are asked for in about their order, by any
    threads, are decoded once. It pickles empty, so that rank 0 can send a source to the others.
    """

    def __init__(self) -> None:
        self._cursors: OrderedDict[Run, _Cursor] = OrderedDict()
        self._footer = lru_cache(_MAX_FOOTERS)(lambda path: open_file(path).metadata)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple]:
        return Cursors, ()

    def read(self, run: Run, start: int, stop: int) -> list[pa.RecordBatch]:
        """Rows start to stop, counted from the run's first."""
        wanted = _Wanted(start, stop)
        with self._lock:
            cursor = self._cursors.setdefault(run, _Cursor(run))
            self._cursors.move_to_end(run)
            cursor.waiting.append(wanted)
            idle = [key for key, other in self._cursors.items() if not other.waiting]
            for old in idle[:-_MAX_IDLE_CURSORS]:
                del self._cursors[old]
        try:
            cursor.serve(wanted, self._footer(run.path))
        finally:
            with self._lock:
                cursor.waiting.remove(wanted)
                if not cursor.waiting and stop == run.n_rows:
                    del self._cursors[run]
        return wanted.batches
