"""An input as a stream of batches, which is what every converted format becomes."""

from __future__ import annotations

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import usable_cores
from hpcluster.source import Description, Rows, Source

T = TypeVar("T")
U = TypeVar("U")

BATCH_BYTES = 1 << 23
_MAX_THREADS = 8


class Batch(NamedTuple):
    rows: Rows
    weights: np.ndarray | None = None
    ids: np.ndarray | None = None  # integers, or UTF-8 as NumPy bytes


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


def no_room(folder: Path, cause: object) -> InputError:
    return InputError(
        f"cannot write the converted input in {folder} ({cause}); make room there, or choose "
        "another folder with --scratch or -o"
    )


class Spool:
    """Items set aside in a nameless file, for a second pass."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(BATCH_BYTES, dir=str(folder))  # noqa: SIM115
        self._offsets: list[int] = []
        self._folder = folder

    def add(self, item: Any) -> int:
        try:
            self._offsets.append(self._file.seek(0, 2))
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise no_room(self._folder, error.strerror) from error
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self._offsets)))

    def __del__(self) -> None:
        with suppress(OSError):  # it would flush again what a full disk refused
            self._file.close()


def in_threads(work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map` on the usable cores, in order, and only a few items ahead."""
    n_threads = min(len(usable_cores()), _MAX_THREADS)
    with ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[U]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > n_threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The next batch is made while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def encode_ids(ids: np.ndarray | list[str] | None) -> np.ndarray | None:
    if ids is None or (isinstance(ids, np.ndarray) and not ids.dtype.hasobject):
        return ids
    return np.array([item.encode(errors="backslashreplace") for item in ids], "S")


def batch_of(source: Source, rows: Rows, start: int) -> Batch:
    stop = start + rows.shape[0]
    return Batch(rows, source.read_weights(start, stop), encode_ids(source.read_ids(start, stop)))


def stream_of(source: Source) -> Stream:
    n_rows = source.n_samples
    n_values = source.n_nonzero + n_rows if source.sparse else n_rows * source.n_features
    step = max(1, n_rows * BATCH_BYTES // (n_values * source.dtype.itemsize))
    if source.chunk_rows <= 8 * step:
        step += -step % source.chunk_rows

    def read(start: int) -> Batch:
        return batch_of(source, source.read(start, min(start + step, n_rows)), start)

    batches = in_threads(read, range(0, n_rows, step))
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
