"""The fastest safe way to read each HDF5 dataset, after checking that its data is all there."""

from __future__ import annotations

import os
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5s, h5t, h5z

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require
from hpcluster.store.inputs.direct.arrays import (
    Box,
    LibraryArray,
    RawArray,
    StoredArray,
    extent,
    overlap,
    within,
)
from hpcluster.store.inputs.direct.chunks import OWN_PIPELINES, ChunkedArray
from hpcluster.store.inputs.direct.handles import Handles

_SMALL_CHUNK_BYTES = 1 << 13  # below this, the library's loop over chunks beats ours
_MAX_CHUNKS = 1 << 31


def where(node: h5py.HLObject) -> str:
    return f"{node.name} in {node.file.filename}"


def text_of(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def attribute(node: h5py.HLObject, name: str) -> str:
    """An attribute as text; empty where it is absent."""
    return text_of(node.attrs.get(name, ""))


def texts_of(dataset: h5py.Dataset) -> list[str]:
    load_filters(dataset)
    return [text_of(value) for value in dataset[()].ravel().tolist()]


def load_filters(dataset: h5py.Dataset) -> tuple[int, ...]:
    """Make the dataset's compression readable, and return its filters' numbers."""
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(index) for index in range(settings.get_nfilters())]
    for code, _, _, name in filters:
        if not h5z.filter_avail(code):
            purpose = f"the compression of {where(dataset)} (filter {code} {text_of(name)[:20]})"
            require("hdf5plugin", "compression", purpose)
            if not h5z.filter_avail(code):
                raise InputError(f"{purpose} is unknown; set HDF5_PLUGIN_PATH to its plugin")
    return tuple(code for code, *_ in filters)


def stored_array(dataset: h5py.Dataset, handles: Handles) -> StoredArray:
    verbatim = _verbatim_dtype(dataset.id.get_type())
    plain, settings = verbatim is not None, dataset.id.get_create_plist()
    dtype = dataset.dtype if verbatim is None else verbatim
    path = Path(dataset.file.filename)  # another file's, behind an external link
    common = (handles, path, dataset.shape, dtype)
    filters = load_filters(dataset)
    own_fill = settings.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    if dataset.size == 0:
        return LibraryArray(*common, dataset.name, plain)
    if dataset.is_virtual:
        return _virtual_array(dataset, handles, own_fill)
    if dataset.chunks is not None:
        written = _written_chunks(dataset)
        if written is None or not own_fill:
            large = prod(dataset.chunks) * dtype.itemsize >= _SMALL_CHUNK_BYTES
            pipeline = filters if plain and filters in OWN_PIPELINES else None
            if large or written is not None:
                return ChunkedArray(*common, dataset.name, plain, dataset.chunks, pipeline, written)
    elif dataset.id.get_storage_size() == 0:
        if not own_fill:
            raise InputError(f"{where(dataset)} was created but never written; write it again")
    elif plain and dataset.id.get_offset() is not None:
        return RawArray(*common, dataset.id.get_offset())
    return LibraryArray(*common, dataset.name, plain)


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
    if kind == h5t.BITFIELD and dtype.itemsize == 1:  # how PyTables stores booleans
        return np.dtype(bool)
    return dtype if kind == h5t.STRING or stored == h5t.py_create(dtype, logical=True) else None


def _written_chunks(dataset: h5py.Dataset) -> np.ndarray | None:
    grid = [-(-size // length) for size, length in zip(dataset.shape, dataset.chunks, strict=True)]
    n_written = dataset.id.get_num_chunks()
    if n_written >= prod(grid):
        return None
    if prod(grid) > _MAX_CHUNKS:
        raise InputError(
            f"only {n_written:,} of the {prod(grid):,} chunks of {where(dataset)} were written; "
            "write it again"
        )
    corners: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    written = np.zeros(grid, bool)
    written[tuple((np.array(corners, np.int64).reshape(-1, len(grid)) // dataset.chunks).T)] = True
    return written


class _Mapping(NamedTuple):
    target: Box
    part: StoredArray
    source: Box  # the same lengths as the target, but for axes of length 1


@dataclass(eq=False)
class VirtualArray(LibraryArray):
    """A virtual dataset. Its parts are read directly where each fills a plain box."""

    parts: list[StoredArray]
    mappings: list[_Mapping] | None
    unmapped: bool  # some values belong to no part, and have no fill value to stand for them
    fill: Any

    def files(self) -> list[Path]:
        return [self.path, *(path for part in self.parts for path in part.files())]

    def has_gaps(self) -> bool:
        return self.unmapped or any(part.has_gaps() for part in self.parts)

    def gaps(self, box: Box) -> np.ndarray:
        return self._assemble(box, np.full(extent(box), self.unmapped), "gaps")

    def read(self, box: Box) -> np.ndarray:
        if self.mappings is None:
            return super().read(box)
        return self._assemble(box, np.full(extent(box), self.fill, self.dtype), "read")

    def _assemble(self, box: Box, values: np.ndarray, method: str) -> np.ndarray:
        for target, part, source in self.mappings or ():
            shared = overlap(target, box)
            if all(extent(shared)):
                pairs = zip(within(shared, target), extent(target), strict=True)
                cuts = iter([cut for cut, length in pairs if length > 1])
                sides = [(s, next(cuts) if s.stop - s.start > 1 else slice(0, 1)) for s in source]
                wanted = tuple(slice(s.start + c.start, s.start + c.stop) for s, c in sides)
                values[within(shared, box)] = getattr(part, method)(wanted).reshape(extent(shared))
        return values


def _virtual_array(dataset: h5py.Dataset, handles: Handles, own_fill: bool) -> VirtualArray:
    """The library would read a missing part as zeros, so each is opened here."""
    path, parts, mappings, n_mapped = Path(dataset.file.filename), [], [], 0
    sources = dataset.virtual_sources()
    for source in sources:
        if "%b" in source.file_name + source.dset_name or _is_unlimited(source.vspace):
            raise InputError(
                f"{where(dataset)} is a virtual dataset of unlimited size, whose parts cannot be "
                "checked; name the part files themselves"
            )
        part = stored_array(_part_of(dataset, source, handles), handles)
        parts.append(part)
        if (n_points := source.vspace.get_select_npoints()) == 0:
            continue
        n_mapped += n_points
        target, origin = (
            _box_of(source.vspace, dataset.shape),
            _box_of(source.src_space, part.shape),
        )
        if origin is not None and (
            prod(extent(origin)) != n_points
            or len(origin) != len(part.shape)
            or any(side.stop > size for side, size in zip(origin, part.shape, strict=True))
        ):
            raise InputError(
                f"{part.path}, a part of {where(dataset)}, now has the shape {part.shape}, which "
                "does not fit its place; restore it, or build the virtual dataset again"
            )
        plain = target is not None and origin is not None and _long(target) == _long(origin)
        mappings.append(_Mapping(target, part, origin) if plain else None)  # type: ignore[arg-type]
    unmapped = n_mapped < dataset.size and not own_fill
    direct = None if None in mappings else [mapping for mapping in mappings if mapping]
    common = (handles, path, dataset.shape, dataset.dtype, dataset.name, False)
    array = VirtualArray(*common, parts, direct, unmapped, dataset.fillvalue)
    if direct is None and array.has_gaps():
        raise InputError(f"some values of the virtual dataset {where(dataset)} were never written")
    return array


def _part_of(dataset: h5py.Dataset, source: Any, handles: Handles) -> h5py.Dataset:
    """Look where the library does."""
    home, name = Path(dataset.file.filename), Path(source.file_name.replace("%%", "%"))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(home.parent))
    folders = [*map(Path, filter(None, prefixes.split(":"))), home.parent, Path()]
    relative = name.name if name.is_absolute() else name
    places = [name] * name.is_absolute() + [folder / relative for folder in folders]
    path = home if source.file_name == "." else next(filter(Path.is_file, places), None)
    if path is None:
        raise InputError(f"{name}, a part of the virtual dataset {where(dataset)}, is missing")
    part = handles.file(path).get(source.dset_name.replace("%%", "%"))
    if not isinstance(part, h5py.Dataset) or part == dataset:
        raise InputError(
            f"{path} has no dataset {source.dset_name}, which the virtual dataset "
            f"{where(dataset)} needs"
        )
    return part


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5s.UNLIMITED in counts + blocks


def _box_of(space: Any, shape: tuple[int, ...]) -> Box | None:
    """A selection as a box, unless it has holes."""
    if space.get_select_type() == h5s.SEL_ALL:
        return tuple(slice(0, size) for size in shape)
    box = tuple(slice(low, high + 1) for low, high in zip(*space.get_select_bounds(), strict=True))
    return box if prod(extent(box)) == space.get_select_npoints() else None


def _long(box: Box) -> list[int]:
    return [length for length in extent(box) if length > 1]
