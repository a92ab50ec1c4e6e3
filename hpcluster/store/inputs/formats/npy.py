"""NumPy's .npy."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.arrays import RawArray
from hpcluster.store.inputs.direct.dense import DenseSource
from hpcluster.store.inputs.direct.fields import Field, feature_axes, row_view
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.sources import StoredTable
from hpcluster.store.inputs.direct.tables import matrix_table, record_table
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Opened, Reader, Request

_MAX_HEADER_BYTES = 1 << 22  # some 100,000 fields


def npy_table(path: Path, options: InputOptions, handles: Handles) -> StoredTable:
    try:
        # The mapping is never touched: it is NumPy's public way to parse every version of header.
        mapped = np.lib.format.open_memmap(path, "r", max_header_size=_MAX_HEADER_BYTES)
    except (ValueError, TokenError, OverflowError) as error:
        if "Python objects" in str(error):
            raise _no_matrix(path, "Python objects") from error
        if "greater than file size" in str(error):
            raise InputError(f"{path} is cut short; copy it again") from error
        raise InputError(f"{path} is not a sound .npy file: {error}") from error
    shape, fortran = mapped.shape, not mapped.flags.c_contiguous
    if not shape:
        raise _no_matrix(path, "a single value")
    array = RawArray(handles, path, shape[::-1] if fortran else shape, mapped.dtype, mapped.offset)
    if array.dtype.names:
        return record_table(row_view(array, (), fortran), str(path))
    axes = feature_axes(options.feature_axis, [""] * len(shape), str(path))
    return matrix_table(Field(row_view(array, axes, fortran)), str(path))


def npy_values(path: Path, handles: Handles) -> Field:
    """The file with each value in a row of its own, as weights and masks are."""
    return npy_table(path, InputOptions(feature_axis=("none",)), handles).fields[0]


def _no_matrix(path: Path, what: str) -> InputError:
    return InputError(f"{path} holds {what}; save a numeric matrix, as with astype(float)")


def _open(path: Path, request: Request) -> Opened | None:
    table = npy_table(path, request.options, request.handles)
    if table.fields[0].view.n_rows == 0:
        return None
    return DenseSource(table, request.options, request.like)


READER = Reader(name=".npy", open=_open, endings=(".npy",), signatures=(b"\x93NUMPY",))
