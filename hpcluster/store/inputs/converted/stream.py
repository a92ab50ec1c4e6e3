"""An input as a stream of batches, which is what every converted format becomes."""

from __future__ import annotations

import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from hpcluster.core.cores import count_cores
from hpcluster.core.errors import InputError
from hpcluster.core.threads import pool
from hpcluster.shard.memory.disk import ScratchFile
from hpcluster.source import Description, Rows, Source

T = TypeVar("T")
U = TypeVar("U")

BATCH_BYTES = 1 << 23
_MAX_THREADS = 8
_BYTES_PER_THREAD = 1 << 26  # a batch, and the copies that making it takes
_ID_BYTES = 128  # of an identifier as a str and then as a bytes object


class Batch(NamedTuple):
    rows: Rows
    weights: np.ndarray | None = None
    ids: np.ndarray | None = None  # integers, or UTF-8 as NumPy bytes


class Share(Protocol):
    """A run of an input's rows. A fault in them ends `batches`, and is told in `report`."""

    failed: bool
    report: Any  # it can be pickled

    def batches(self) -> Iterator[Batch]: ...


class Divisible(Protocol):
    """An input of which several ranks can each read a share. It can be pickled."""

    n_bytes: int

    def share(self, number: int, n_shares: int, n_threads: int) -> Share: ...

    def conclude(self, reports: list[Any], about: Description) -> bool:
        """Raise the first fault, or else add to `about` what the shares have found.

        False if they turned out not to begin where rows do, so that one rank must read it all.
        """


@dataclass
class Stream:
    """`batches` can be read once, and may add notes and parts to `about` as it goes."""

    about: Description
    n_features: int
    dtype: np.dtype
    batches: Iterator[Batch]
    sparse: bool = False
    n_samples: int | None = None  # where it is known beforehand
    estimate: int = 0  # of the rows where it is not, for showing progress
    files: list[Path] = field(default_factory=list)
    divisible: Divisible | None = None  # the same rows, for all ranks to convert


def no_room(folder: Path, cause: object) -> InputError:
    return InputError(
        f"cannot write the converted input in {folder} ({cause}); make room there, or choose "
        "another folder with --scratch or -o"
    )


class Spool:
    """Items set aside in a scratch file, for a second pass."""

    def __init__(self, folder: Path) -> None:
        self._file = ScratchFile(folder)
        self._places: list[tuple[int, int]] = []
        weakref.finalize(self, self._file.close)

    def add(self, item: Any) -> int:
        data = memoryview(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
        offset = self._file.allocate(len(data))
        self._file.write(offset, data)
        self._places.append((offset, len(data)))
        return len(self._places) - 1

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self._file.read(*self._places[index]).data)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self._places)))


def in_threads(work: Callable[[T], U], items: Iterable[T], n_threads: int = 0) -> Iterator[U]:
    """`map`, in order and only a few items ahead. By default it takes all the usable cores."""
    n_threads = min(n_threads or count_cores(), _MAX_THREADS)
    if n_threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(pool(n_threads, "convert").submit(work, item))
            if len(pending) > n_threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


def threads_within(budget: int, n_threads: int | None = None) -> int:
    """As many as were asked for or have a core, and whose batches fit the budget."""
    return max(1, min(n_threads or count_cores(), budget // _BYTES_PER_THREAD))


def read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The next batch is made while the caller works on this one."""
    make = partial(pool(1, "next batch").submit, next, batches, None)
    coming = make()
    try:
        while (batch := coming.result()) is not None:
            coming = make()
            yield batch
    finally:
        wait([coming])


def encode_ids(ids: np.ndarray | list[str] | None) -> np.ndarray | None:
    if ids is None or (isinstance(ids, np.ndarray) and not ids.dtype.hasobject):
        return ids
    return np.array([item.encode(errors="backslashreplace") for item in ids], "S")


def batch_of(source: Source, rows: Rows, start: int) -> Batch:
    stop = start + rows.shape[0]
    return Batch(rows, source.read_weights(start, stop), encode_ids(source.read_ids(start, stop)))


def stream_of(source: Source, n_threads: int = 0) -> Stream:
    n_rows = source.n_samples
    n_values = source.n_nonzero + n_rows if source.sparse else n_rows * source.n_features
    n_bytes = n_values * source.dtype.itemsize + n_rows * _ID_BYTES * source.about.has_ids
    step = max(1, n_rows * BATCH_BYTES // n_bytes)
    if source.chunk_rows <= 8 * step:
        step += -step % source.chunk_rows

    def read(start: int) -> Batch:
        return batch_of(source, source.read(start, min(start + step, n_rows)), start)

    batches = in_threads(read, range(0, n_rows, step), n_threads)
    return Stream(source.about, source.n_features, source.dtype, batches, source.sparse, n_rows)


def chain(streams: list[Stream], names: list[str], about: Description) -> Stream:
    """Streams of the same columns, end to end."""

    def batches() -> Iterator[Batch]:
        for stream, name in zip(streams, names, strict=True):
            n_notes, n_rows = len(stream.about.notes), 0
            for batch in stream.batches:
                n_rows += batch.rows.shape[0]
                yield batch
            about.notes += stream.about.notes[n_notes:]
            parts.append((name, n_rows))

    parts: list[tuple[str, int]] = []
    about.parts = parts

    counts = [stream.n_samples for stream in streams]
    n_samples = None if None in counts else sum(filter(None, counts))
    dtype = np.result_type(*{stream.dtype for stream in streams})
    first, estimate = streams[0], sum(stream.n_samples or stream.estimate for stream in streams)
    files = [path for stream in streams for path in stream.files]
    return Stream(
        about, first.n_features, dtype, batches(), first.sparse, n_samples, estimate, files
    )
