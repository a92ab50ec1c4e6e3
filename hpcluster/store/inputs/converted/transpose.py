"""Turn a matrix that is stored by columns (CSC) into rows, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcluster.source import Csr
from hpcluster.store.inputs.converted.stream import Batch, Spool, Stream, batch_of, in_threads
from hpcluster.store.inputs.direct.sources import SparseSource

_STEP = 1 << 21  # entries in memory at a time
_MAX_BANDS = 1 << 10


def transposed(source: SparseSource, scratch: Path) -> Stream:
    batches = _batches(source, scratch)
    return Stream(source.about, source.n_features, source.dtype, batches, True, source.n_samples)


def _batches(source: SparseSource, scratch: Path) -> Iterator[Batch]:
    """Deal the entries into bands of rows on disk, then sort one band at a time."""
    matrix, spool = source.matrix, Spool(scratch)
    width, n_rows = matrix.shape
    starts = matrix.starts(0, width)
    band_rows = -(-n_rows // min(_MAX_BANDS, 1 + matrix.n_nonzero // _STEP))
    bands: list[list[int]] = [[] for _ in range(0, n_rows, band_rows)]

    def deal(low: int) -> list[list[np.ndarray]]:
        high = min(low + _STEP, matrix.n_nonzero)
        data, rows = matrix.entries(low, high)
        columns = np.repeat(np.arange(width, dtype=np.int32), np.diff(starts.clip(low, high)))
        band = (rows // band_rows).astype(np.uint16)
        order = np.argsort(band, kind="stable")
        cuts = np.cumsum(np.bincount(band, minlength=len(bands)))[:-1]
        return [np.split(values[order], cuts) for values in (data, rows, columns)]

    for dealt in in_threads(deal, range(int(starts[0]), matrix.n_nonzero, _STEP)):
        for pieces, entries in zip(bands, zip(*dealt, strict=True), strict=True):
            pieces.append(spool.add(entries))

    nothing = (np.empty(0, matrix.dtype), np.empty(0, np.int32), np.empty(0, np.int32))
    for first, pieces in zip(range(0, n_rows, band_rows), bands, strict=True):
        count = min(band_rows, n_rows - first)
        entries = zip(nothing, *(spool[piece] for piece in pieces), strict=True)
        data, rows, columns = map(np.concatenate, entries)
        rows = (rows - first).astype(np.min_scalar_type(count))  # narrow keys sort by radix
        order = np.argsort(rows, kind="stable")
        indptr = np.concatenate(([0], np.cumsum(np.bincount(rows, minlength=count))))
        stored = Csr(data[order], columns[order], indptr, (count, width))
        yield batch_of(source, source.finish(stored), first)
