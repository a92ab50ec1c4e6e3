"""The fastest safe way to read each HDF5 dataset, after checking that its data is all there."""

from __future__ import annotations

import os
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5t, h5z

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.store.inputs.direct.arrays import RawArray, StoredArray
from hpcluster.store.inputs.direct.chunks import chunk_counts
from hpcluster.store.inputs.direct.coding import BFLOAT16, text_of
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.formats.hdf5.storage import OWN_PIPELINES, Hdf5Chunks, LibraryArray

_SMALL_CHUNK_BYTES = 1 << 13  # below this, the library's loop over chunks beats ours
_MAX_CHUNKS = 1 << 31
_BFLOAT16_FIELDS = (15, 7, 8, 0, 7)  # the places and widths of its sign, exponent and mantissa


def has_own_fill(dataset: h5py.Dataset) -> bool:
    return dataset.id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED


def search_folders(variable: str, home: Path) -> list[Path]:
    """Those that one of the library's environment variables lists."""
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", str(home.parent))
    return [Path(prefix) for prefix in prefixes.split(":") if prefix]


def stored_array(dataset: h5py.Dataset, path: Path, handles: Handles) -> StoredArray:
    """For any dataset but a virtual one. `path` is its file."""
    where = f"{dataset.name} in {path}"
    verbatim = _verbatim_dtype(dataset.id.get_type())
    plain, dtype = verbatim is not None, dataset.dtype if verbatim is None else verbatim
    common = (handles, path, dataset.shape, dtype)
    library = LibraryArray(*common, dataset.name, plain)
    filters = _load_filters(dataset, where)
    if dataset.size == 0:
        return library
    if dataset.external:
        library.external = _external_files(dataset, path, where)
        if plain and len(library.external) == 1:
            return RawArray(handles, library.external[0], *common[2:], dataset.external[0][1])
    elif dataset.id.get_storage_size() == 0:
        if not has_own_fill(dataset):
            raise InputError(f"{where} was created but never written; write it again")
        library.blank = True
    elif dataset.chunks is not None:
        written = _written_chunks(dataset, where)
        if written is None or not has_own_fill(dataset):
            large = prod(dataset.chunks) * dtype.itemsize >= _SMALL_CHUNK_BYTES
            pipeline = filters if plain and filters in OWN_PIPELINES else None
            if large or written is not None:
                return Hdf5Chunks(*common, dataset.chunks, library, pipeline, written=written)
    elif plain and dataset.id.get_offset() is not None:
        return RawArray(*common, dataset.id.get_offset())
    return library


def _load_filters(dataset: h5py.Dataset, where: str) -> tuple[int, ...]:
    """Make the dataset's compression readable, and return its filters' numbers."""
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(index) for index in range(settings.get_nfilters())]
    for code, _, _, name in filters:
        if not h5z.filter_avail(code):
            purpose = f"the compression of {where} (filter {code} {text_of(name)[:20]})"
            require("hdf5plugin", "compression", purpose)
            if not h5z.filter_avail(code):
                raise InputError(f"{purpose} is unknown; set HDF5_PLUGIN_PATH to its plugin")
    return tuple(code for code, *_ in filters)


def _external_files(dataset: h5py.Dataset, home: Path, where: str) -> list[Path]:
    """The files that hold its raw values. The library would read a short one as zeros."""
    folders = [*search_folders("HDF5_EXTFILE_PREFIX", home), Path(), home.resolve().parent]
    files, remaining = [], dataset.size * dataset.id.get_type().get_size()
    for name, offset, size in dataset.external:
        if (used := min(size, remaining)) == 0:
            break
        path = next(filter(Path.is_file, (folder / name for folder in folders)), None)
        if path is None:
            raise InputError(f"{name}, which holds the values of {where}, is missing")
        if (found := path.stat().st_size) < offset + used:
            raise InputError(
                f"{path}, which holds the values of {where}, is cut short: {found:,} of "
                f"{offset + used:,} bytes; copy it again"
            )
        files.append(path)
        remaining -= used
    return files


def _verbatim_dtype(stored: Any) -> np.dtype | None:
    """The NumPy type of exactly the stored bytes. Odd precisions and long strings have none."""
    kind, dtype = stored.get_class(), stored.dtype
    if dtype.hasobject:
        return None
    if kind == h5t.COMPOUND and dtype.names:
        members = [_verbatim_dtype(stored.get_member_type(i)) for i in range(len(dtype.names))]
        if any(member is None for member in members):
            return None
        offsets = [stored.get_member_offset(index) for index in range(len(members))]
        layout = {"names": dtype.names, "formats": members, "offsets": offsets}
        return np.dtype(layout | {"itemsize": stored.get_size()})  # type: ignore[call-overload]
    if kind == h5t.ARRAY:
        item = _verbatim_dtype(stored.get_super())
        return None if item is None else np.dtype((item, dtype.shape))
    if kind == h5t.FLOAT and stored.get_fields() == _BFLOAT16_FIELDS:
        return BFLOAT16 if stored.get_order() == h5t.ORDER_LE else None
    if kind == h5t.BITFIELD and dtype.itemsize == 1:  # how PyTables stores booleans
        return np.dtype(bool)
    return dtype if kind == h5t.STRING or stored == h5t.py_create(dtype, logical=True) else None


def _written_chunks(dataset: h5py.Dataset, where: str) -> np.ndarray | None:
    grid = chunk_counts(dataset.shape, dataset.chunks)
    n_written = dataset.id.get_num_chunks()
    if n_written >= prod(grid):
        return None
    if prod(grid) > _MAX_CHUNKS:
        raise InputError(
            f"only {n_written:,} of the {prod(grid):,} chunks of {where} were written; "
            "write it again"
        )
    corners: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    written = np.zeros(grid, bool)
    written[tuple((np.array(corners, np.int64).reshape(-1, len(grid)) // dataset.chunks).T)] = True
    return written
