"""The fvecs, ivecs and bvecs files of vector search."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.columns import Schema
from hpcluster.store.inputs.direct.arrays import Box, RawArray
from hpcluster.store.inputs.direct.dense import DenseSource
from hpcluster.store.inputs.direct.fields import Field, row_view
from hpcluster.store.inputs.direct.sources import StoredTable
from hpcluster.store.inputs.reader import Opened, Reader, Request

_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}


@dataclass(eq=False)
class _Vectors(RawArray):
    def read(self, box: Box) -> np.ndarray:
        records = super().read(box)
        if len(wrong := np.flatnonzero(records["length"] != self.dtype["values"].shape[0])):
            raise InputError(
                f"row {box[0].start + wrong[0]} of {self.path} has another length than the first; "
                "the file is damaged, or is not of the type that its name says"
            )
        return records


def _open(path: Path, request: Request) -> Opened:
    """Each row is its length, as an int32, and then its values."""
    with path.open("rb") as file:
        width = int.from_bytes(file.read(4), "little", signed=True)
    item, size = np.dtype(_TYPES[path.suffix.lower()]), path.stat().st_size
    row_bytes = 4 + width * item.itemsize
    if not 0 < width < 1 << 28 or size % row_bytes:
        raise InputError(
            f"{path} is cut short or is not {path.suffix[1:]}: its {size:,} bytes are no whole "
            f"number of rows of {width:,} values"
        )
    dtype = np.dtype([("length", "<i4"), ("values", item, (width,))])
    view = row_view(_Vectors(request.handles, path, (size // row_bytes,), dtype, 0), ())
    table = StoredTable(Schema(str(path), width), [Field(view, "values")])
    return DenseSource(table, request.options, request.like)


READER = Reader(name="fvecs", open=_open, endings=tuple(_TYPES))
