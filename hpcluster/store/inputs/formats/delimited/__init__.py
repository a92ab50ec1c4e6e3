"""Text tables: CSV, TSV, and columns separated by spaces."""

from __future__ import annotations

from pathlib import Path

from hpcluster.store.inputs.reader import Opened, Reader, Request


def _open(files: list[Path], request: Request) -> Opened | None:
    from hpcluster.store.inputs.formats.delimited.structure import find_structure
    from hpcluster.store.inputs.formats.delimited.tables import open_tables

    return open_tables(files, request, find_structure)


READER = Reader(
    name="a table",
    open=lambda path, request: _open([path], request),
    open_together=_open,
    endings=(".csv", ".tsv", ".tab", ".data", ".dat"),
    text=True,
    modules=("pyarrow",),
    extra="tables",
)
