"""HDF5, and the formats built on it: netCDF-4, AnnData, MATLAB 7.3 and pandas."""

from __future__ import annotations

from pathlib import Path

import h5py

from hpcluster.store.inputs.converted.transpose import transposed
from hpcluster.store.inputs.direct.hdf5 import hdf5_source
from hpcluster.store.inputs.direct.sources import SparseSource
from hpcluster.store.inputs.reader import Head, Opened, Reader, Request
from hpcluster.store.results import is_result

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_USER_BLOCK_SIZES = [512 << n for n in range(7)]


def _has_user_block(head: Head) -> bool:
    if any(head.data.startswith(_SIGNATURE, size) for size in _USER_BLOCK_SIZES):
        return True
    return head.ending in READER.endings and h5py.is_hdf5(head.path)


def _open(path: Path, request: Request) -> Opened | None:
    source = hdf5_source(path, request.options, request.like, request.handles)
    if isinstance(source, SparseSource) and source.by_columns:
        return transposed(source, request.scratch)
    return source


READER: Reader = Reader(
    name="HDF5",
    open=_open,
    endings=(".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".mat"),
    signatures=(_SIGNATURE,),
    recognizes=_has_user_block,
    ignores=is_result,
    has_datasets=True,
)
