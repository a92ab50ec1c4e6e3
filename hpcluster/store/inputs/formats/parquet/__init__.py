"""Parquet, which every rank reads in place, and the Delta Lake tables that are made of it."""

from __future__ import annotations

from pathlib import Path

from hpcluster.store.inputs.formats.parquet import delta
from hpcluster.store.inputs.parts import open_parts
from hpcluster.store.inputs.reader import Opened, Reader, Request


def _open(files: list[Path], request: Request) -> Opened | None:
    from hpcluster.store.inputs.formats.parquet.source import Opener

    live, notes = delta.live_files(files)
    opened = open_parts(live, Opener(request.options.cache_bytes).open, request)
    if opened is not None:
        opened.about.notes[:0] = notes
    return opened


def _open_one(path: Path, request: Request) -> Opened | None:
    return _open([path], request)


READER: Reader = Reader(
    name="Parquet",
    open=_open_one,
    open_together=_open,
    endings=(".parquet", ".parq", ".pq"),
    signatures=(b"PAR1\x15",),
    recognizes=lambda head: head.data.startswith(b"PAR1") and head.ending in READER.endings,
    is_store=delta.is_table,
    modules=("pyarrow.parquet", "pyarrow.compute"),
    extra="tables",
)
