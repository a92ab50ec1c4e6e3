"""HDF5, and the formats built on it: netCDF-4, AnnData, Loom, MATLAB 7.3 and pandas."""

from __future__ import annotations

from pathlib import Path

import h5py

from hpcluster.source import Description
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.sources import FileSource
from hpcluster.store.inputs.direct.tree.matrix import tree_source
from hpcluster.store.inputs.formats.hdf5.nodes import hdf5_tree
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Head, Reader
from hpcluster.store.inputs.trees import tree_opener
from hpcluster.store.results import is_result

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_USER_BLOCK_SIZES = [512 << n for n in range(7)]


def _has_user_block(head: Head) -> bool:
    if any(head.data.startswith(_SIGNATURE, size) for size in _USER_BLOCK_SIZES):
        return True
    return head.ending in READER.endings and h5py.is_hdf5(head.path)


def hdf5_source(
    path: Path, options: InputOptions, like: Description | None, handles: Handles
) -> FileSource | None:
    """None where the file holds no rows."""
    return tree_source(hdf5_tree(path, handles), options, like)


READER: Reader = Reader(
    name="HDF5",
    open=tree_opener(hdf5_tree),
    tree=hdf5_tree,
    endings=(".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".mat", ".loom"),
    signatures=(_SIGNATURE,),
    recognizes=_has_user_block,
    ignores=is_result,
    has_datasets=True,
)
