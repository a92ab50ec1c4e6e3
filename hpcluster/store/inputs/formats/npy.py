"""NumPy's .npy."""

from __future__ import annotations

from pathlib import Path

from hpcluster.store.inputs.direct.binary import npy_table
from hpcluster.store.inputs.direct.sources import DenseSource
from hpcluster.store.inputs.reader import Opened, Reader, Request


def _open(path: Path, request: Request) -> Opened | None:
    table = npy_table(path, request.options, request.handles)
    if table.fields[0].view.n_rows == 0:
        return None
    return DenseSource(table, request.options, request.like)


READER = Reader(name=".npy", open=_open, endings=(".npy",), signatures=(b"\x93NUMPY",))
