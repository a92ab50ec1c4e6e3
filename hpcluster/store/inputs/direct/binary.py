"""Flat binary files: NumPy's .npy, and the fvecs, ivecs and bvecs of vector search."""

from __future__ import annotations

import os
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.columns import Schema
from hpcluster.store.inputs.direct.arrays import Box, RawArray
from hpcluster.store.inputs.direct.fields import Field, feature_axes, row_view
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.sources import StoredTable
from hpcluster.store.inputs.direct.tables import matrix_table, record_table
from hpcluster.store.inputs.options import InputOptions

VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}


def npy_table(path: Path, options: InputOptions, handles: Handles) -> StoredTable:
    with path.open("rb") as file:
        try:
            old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
        except (ValueError, TokenError) as error:
            raise InputError(f"{path} is not a sound .npy file: {error}") from error
        offset, size = file.tell(), os.fstat(file.fileno()).st_size
    if dtype.hasobject or not shape:
        what = "Python objects" if shape else "a single value"
        raise InputError(f"{path} holds {what}; save a numeric matrix, as with astype(float)")
    if size < (needed := offset + prod(shape) * dtype.itemsize):
        raise InputError(f"{path} is cut short: {size:,} of {needed:,} bytes; copy it again")
    array = RawArray(handles, path, shape[::-1] if fortran else shape, dtype, offset)
    if dtype.names:
        return record_table(row_view(array, (), fortran), str(path))
    axes = feature_axes(options.feature_axis, [""] * len(shape), str(path))
    return matrix_table(Field(row_view(array, axes, fortran)), str(path))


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


def vecs_table(path: Path, handles: Handles) -> StoredTable:
    """Each row is its length, as an int32, and then its values."""
    with path.open("rb") as file:
        width = int.from_bytes(file.read(4), "little", signed=True)
    item, size = np.dtype(VECS_TYPES[path.suffix.lower()]), path.stat().st_size
    row_bytes = 4 + width * item.itemsize
    if not 0 < width < 1 << 28 or size % row_bytes:
        raise InputError(
            f"{path} is cut short or is not {path.suffix[1:]}: its {size:,} bytes are no whole "
            f"number of rows of {width:,} values"
        )
    dtype = np.dtype([("length", "<i4"), ("values", item, (width,))])
    view = row_view(_Vectors(handles, path, (size // row_bytes,), dtype, 0), ())
    return StoredTable(Schema(str(path), width), [Field(view, "values")])
