"""Turn a sparse matrix that is stored by columns, or in any order, into rows in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from hpcluster.source import Csr
from hpcluster.store.inputs.converted.stream import (
    Spool,
    Stream,
    batch_of,
    in_threads,
    threads_within,
)
from hpcluster.store.inputs.direct.sparse import SparseSource
from hpcluster.store.inputs.reader import Request

T = TypeVar("T")
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # values, and their int32 rows and columns

_STEP = 1 << 21  # entries in memory at a time
_LEAST_STEP = 1 << 18
_BUDGET_PER_ENTRY = 256  # several steps are under way, and sorting copies each
_MAX_BANDS = 1 << 10


def step_within(budget: int) -> int:
    """How many entries to take at a time."""
    return min(_STEP, max(_LEAST_STEP, budget // _BUDGET_PER_ENTRY))


def transposed(source: SparseSource, request: Request) -> Stream:
    matrix, step = source.matrix, step_within(request.options.budget)
    width, n_rows = matrix.shape
    starts = matrix.starts(0, width)

    def read(low: int) -> Entries:
        high = min(low + step, matrix.n_nonzero)
        columns = np.repeat(np.arange(width, dtype=np.int32), np.diff(starts.clip(low, high)))
        return *matrix.entries(low, high), columns

    pieces = range(int(starts[0]), matrix.n_nonzero, step)
    bands = into_rows(read, pieces, (n_rows, width), matrix.n_nonzero, matrix.dtype, request)
    batches = (batch_of(source, source.finish(rows), first) for first, rows in bands)
    return Stream(
        source.about, source.n_features, source.dtype, batches, True, n_rows, files=source.files
    )


def into_rows(
    read: Callable[[T], Entries],
    pieces: Iterable[T],
    shape: tuple[int, int],
    n_entries: int,
    dtype: np.dtype,
    request: Request,
) -> Iterator[tuple[int, Csr]]:
    """Bands of rows, each with its first row's number. A row keeps its entries' order.

    The entries of each piece are dealt into bands on disk, and then one band at a time is sorted.
    """
    (n_rows, width), spool = shape, Spool(request.scratch)
    budget, n_dealt = request.options.budget, 0
    band_rows = -(-n_rows // min(_MAX_BANDS, 1 + max(n_entries, n_rows) // step_within(budget)))
    bands: list[list[int]] = [[] for _ in range(0, n_rows, band_rows)]

    def deal(piece: T) -> list[list[np.ndarray]]:
        entries = read(piece)
        band = (entries[1] // band_rows).astype(np.uint16)
        order = np.argsort(band, kind="stable")
        cuts = np.cumsum(np.bincount(band, minlength=len(bands)))[:-1]
        return [np.split(values[order], cuts) for values in entries]

    for dealt in in_threads(deal, pieces, threads_within(budget // 2)):
        n_dealt += sum(map(len, dealt[0]))
        request.listener.advance("sorting entries into rows", n_dealt, n_entries)
        for spooled, share in zip(bands, zip(*dealt, strict=True), strict=True):
            if len(share[0]):
                spooled.append(spool.add(share))

    nothing = (np.empty(0, dtype), np.empty(0, np.int32), np.empty(0, np.int32))
    for first, spooled in zip(range(0, n_rows, band_rows), bands, strict=True):
        count = min(band_rows, n_rows - first)
        shares = zip(nothing, *(spool[number] for number in spooled), strict=True)
        data, rows, columns = map(np.concatenate, shares)
        rows = (rows - first).astype(np.min_scalar_type(count))  # narrow keys sort by radix
        order = np.argsort(rows, kind="stable")
        indptr = np.concatenate(([0], np.cumsum(np.bincount(rows, minlength=count))))
        yield first, Csr(data[order], columns[order], indptr, (count, width))
