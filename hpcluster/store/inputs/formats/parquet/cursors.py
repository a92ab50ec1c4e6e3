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
_LEAST_KEPT_BYTES = 1 << 23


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
class _Decoded:
    batch: pa.RecordBatch
    first: int
    end: int
    n_untaken: int


@dataclass(eq=False)
class _Wanted:
    """Rows that a thread waits for. `start` rises as they arrive."""

    start: int
    stop: int
    n_rows: int
    batches: list[pa.RecordBatch] = field(default_factory=list)

    def take_from(self, decoded: _Decoded) -> None:
        end = min(self.stop, decoded.end)
        if decoded.first <= self.start < end:
            self.batches.append(decoded.batch.slice(self.start - decoded.first, end - self.start))
            decoded.n_untaken -= end - self.start
            self.start = end


class _Cursor:
    """A place in a run. Whichever thread moves it hands each batch to all that wait for it.

    Rows that none has asked for yet are kept a while, since a thread may be late with its block.
    """

    def __init__(self, run: Run, cache_bytes: int) -> None:
        self._run, self._cache_bytes, self._lock = run, cache_bytes, threading.Lock()
        self.waiting: list[_Wanted] = []
        self.kept: list[_Decoded] = []  # in order
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._end = 0  # of the rows that are decoded
        self._reach = 0  # the most rows that have been waited for at once

    @property
    def is_spent(self) -> bool:
        return self._end == self._run.n_rows and not self.kept

    def serve(self, wanted: _Wanted, footer: pq.FileMetaData) -> None:
        run = self._run
        with self._lock:
            for decoded in self.kept:
                wanted.take_from(decoded)
            while wanted.start < wanted.stop:
                if self._batches is None or wanted.start < self._end:
                    self._batches = open_file(run.path, footer).iter_batches(
                        run.step, list(run.groups), list(run.columns), use_threads=False
                    )
                    self._end, self.kept = 0, []
                batches, self._batches = self._batches, None  # a failure spoils it
                batch, self._batches = next(batches), batches
                self._hand_out(_Decoded(batch, self._end, self._end + len(batch), len(batch)))
            self.kept = [decoded for decoded in self.kept if decoded.n_untaken > 0]
            if self._end == run.n_rows:
                self._batches = None  # which frees its pages

    def _hand_out(self, new: _Decoded) -> None:
        self._end, waiting = new.end, list(self.waiting)
        self.kept.append(new)
        for wanted in waiting:
            for decoded in self.kept if wanted.start < new.first else [new]:
                wanted.take_from(decoded)
        if len(waiting) > 1:
            self._reach = max(self._reach, sum(wanted.n_rows for wanted in waiting))
        row_bytes = 1 + new.batch.get_total_buffer_size() // max(1, len(new.batch))
        n_bytes = min(max(2 * self._reach * row_bytes, _LEAST_KEPT_BYTES), self._cache_bytes)
        oldest = new.first - n_bytes // row_bytes
        self.kept = [it for it in self.kept if it.n_untaken > 0 and it.first >= oldest]


class Cursors:
    """The cursors of one input on one rank. Rows that are asked for in about their order, by any
    threads, are decoded once. It pickles empty, so that rank 0 can send a source to the others.
    """

    def __init__(self, cache_bytes: int) -> None:
        self._cache_bytes = cache_bytes
        self._cursors: OrderedDict[Run, _Cursor] = OrderedDict()
        self._footer = lru_cache(_MAX_FOOTERS)(lambda path: open_file(path).metadata)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple]:
        return Cursors, (self._cache_bytes,)

    def read(self, run: Run, start: int, stop: int) -> list[pa.RecordBatch]:
        """Rows start to stop, counted from the run's first."""
        wanted = _Wanted(start, stop, stop - start)
        with self._lock:
            cursor = self._cursors.setdefault(
                run, _Cursor(run, self._cache_bytes // _MAX_IDLE_CURSORS)
            )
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
                if not cursor.waiting and cursor.is_spent:
                    del self._cursors[run]
        return wanted.batches
