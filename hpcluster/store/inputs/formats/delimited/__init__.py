"""Text tables: CSV, TSV, and columns separated by spaces."""

from __future__ import annotations

from pathlib import Path

from hpcluster.store.inputs.reader import Opened, Reader, Request


def _open(path: Path, request: Request) -> Opened | None:
    from hpcluster.store.inputs.formats.delimited.blocks import table_stream

    return table_stream(path, request.options, request.like)


READER = Reader(
    name="a table",
    open=_open,
    endings=(".csv", ".tsv", ".tab", ".data", ".dat"),
    text=True,
    modules=("pyarrow",),
    extra="tables",
)
