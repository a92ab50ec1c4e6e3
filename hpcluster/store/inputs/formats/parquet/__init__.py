"""Parquet: numeric columns, or one list column of embeddings."""

from __future__ import annotations

from pathlib import Path

from hpcluster.store.inputs.reader import Opened, Reader, Request


def _open(path: Path, request: Request) -> Opened | None:
    from hpcluster.store.inputs.formats.parquet.file import parquet_stream

    return parquet_stream(path, request.options, request.like, request.scratch)


READER = Reader(
    name="Parquet",
    open=_open,
    endings=(".parquet", ".parq", ".pq"),
    signatures=(b"PAR1\x15",),
    modules=("pyarrow",),
    extra="tables",
)
