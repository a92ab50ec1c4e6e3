"""Zarr 2 and 3 in a folder, with the conventions of xarray and AnnData."""

from __future__ import annotations

import base64
import os
import struct
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.store.inputs.direct.arrays import Box, StoredArray, extent
from hpcluster.store.inputs.direct.chunks import ChunkedArray, chunk_counts, chunk_indices
from hpcluster.store.inputs.direct.handles import Handles, damage_named
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node, Variable
from hpcluster.store.inputs.reader import Reader
from hpcluster.store.inputs.trees import tree_opener

_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_METADATA = (*_MARKERS, ".zattrs")
_SMALL_CHUNK_BYTES = 1 << 18  # below this, one call of the library for many chunks is quicker


def _is_store(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKERS)


def _open_node(folder: Path) -> Any:
    import zarr

    # Consolidated metadata is a copy, which is stale if an array was appended to afterwards.
    store = zarr.storage.LocalStore(folder, read_only=True)
    if (folder / ".zarray").is_file():
        return zarr.open_array(store, mode="r", zarr_format=2)
    return zarr.open(store, mode="r", use_consolidated=False)


@dataclass(eq=False)
class _Array(ChunkedArray):
    """`path` is the array's own folder, whose files each hold a chunk or a shard of chunks."""

    file_shape: tuple[int, ...]

    def load(self, cell: Box) -> np.ndarray:
        with damage_named(self.path):
            values = self.handles.opened(_open_node, self.path)[cell]
        return np.ascontiguousarray(values, self.dtype)

    def load_into(self, cell: Box, target: np.ndarray) -> bool:
        from zarr.buffer.cpu import NDBuffer

        with damage_named(self.path):
            array = self.handles.opened(_open_node, self.path)
            array.get_basic_selection(cell, out=NDBuffer.from_numpy_array(target))
        return True

    def read(self, box: Box) -> np.ndarray:
        small = prod(self.chunks) * self.dtype.itemsize < _SMALL_CHUNK_BYTES
        if small or self.dtype.hasobject:
            return self.load(box) if all(extent(box)) else np.empty(extent(box), self.dtype)
        return super().read(box)

    def is_blank(self) -> bool:
        return all(path.name in _METADATA for path in self.files())

    def files(self, box: Box | None = None) -> list[Path]:
        if box is None:
            return self._listed
        key_of = self.handles.opened(_open_node, self.path).metadata.encode_chunk_key
        keys = [*_METADATA, *map(key_of, chunk_indices(box, self.file_shape))]
        return [self.path / key for key in keys]

    @cached_property
    def _listed(self) -> list[Path]:
        walk = os.walk(self.path, followlinks=True)
        names = ((folder, name) for folder, _, names in walk for name in names)
        return sorted(Path(*it) for it in names if it[1] in _METADATA or it[1][0] != ".")


class _Variable(Variable):
    def __init__(self, array: Any, folder: Path, parent: Branch | None, handles: Handles) -> None:
        attrs = dict(array.attrs)
        super().__init__(parent.path if parent else folder, parent, folder.name, attrs)
        self.shape = array.shape
        self.dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype
        names = attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
        self._dims = tuple(name or "" for name in names or [""] * array.ndim)
        self._fill = array.fill_value
        # xarray keeps its _FillValue as the fill value in Zarr 2, and as base 64 in Zarr 3.
        if "_ARRAY_DIMENSIONS" in attrs and self._fill is not None:
            attrs.setdefault("_FillValue", self._fill)
        if isinstance(attrs.get("_FillValue"), str) and self.dtype.kind == "f":
            attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))[0]
        layout = (array.chunks, array.shards or array.chunks)
        self._array = _Array(handles, folder, self.shape, self.dtype, *layout)

    @property
    def dims(self) -> tuple[str, ...]:
        return self._dims

    def stored(self) -> StoredArray:
        return self._array

    def notes(self) -> list[str]:
        n_files = prod(chunk_counts(self.shape, self._array.file_shape))
        n_absent = n_files - sum(path.name not in _METADATA for path in self._array.files())
        if n_absent <= 0:
            return []
        return [
            f"{n_absent:,} of the {n_files:,} chunk files of {self} are absent, and so stand for "
            f"its fill value, {0 if self._fill is None else self._fill}"
        ]


class _Branch(Branch):
    def __init__(self, group: Any, folder: Path, parent: Branch | None, handles: Handles) -> None:
        super().__init__(parent.path if parent else folder, parent, folder.name, dict(group.attrs))
        self._folder, self._handles = folder, handles
        self._children: dict[str, Node] = {}

    @property
    def identity(self) -> Path:
        return self._folder.resolve()

    def names(self) -> list[str]:
        return sorted(path.name for path in self._folder.iterdir() if _is_store(path))

    def child(self, name: str) -> Node | None:
        if name not in self._children and name != ".." and _is_store(self._folder / name):
            self._children[name] = _node(self._folder / name, self, self._handles)
        return self._children.get(name)


def _node(folder: Path, parent: Branch | None, handles: Handles) -> Node:
    item = handles.opened(_open_node, folder)
    return (_Variable if hasattr(item, "shape") else _Branch)(item, folder, parent, handles)


def _tree(folder: Path, handles: Handles) -> Node:
    """A folder inside a store is a node of that store, and has its coordinates beside it."""
    above = (
        _tree(folder.parent, handles)
        if folder.name not in ("", "..") and _is_store(folder.parent)
        else None
    )
    return _node(folder, above if isinstance(above, Branch) else None, handles)


READER = Reader(
    name="Zarr",
    open=tree_opener(_tree),
    tree=_tree,
    is_store=_is_store,
    has_datasets=True,
    modules=("zarr",),
    extra="zarr",
)
