"""The fvecs, ivecs and bvecs files of vector search."""

from __future__ import annotations

from pathlib import Path

from hpcluster.store.inputs.direct.binary import VECS_TYPES, vecs_table
from hpcluster.store.inputs.direct.sources import DenseSource
from hpcluster.store.inputs.reader import Opened, Reader, Request


def _open(path: Path, request: Request) -> Opened:
    return DenseSource(vecs_table(path, request.handles), request.options, request.like)


READER = Reader(name="fvecs", open=_open, endings=tuple(VECS_TYPES))
