"""An HDF5 file as a tree of nodes.

Links are followed here, since the library cannot leave a file that it reads through a stream.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from pathlib import Path

import h5py

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.arrays import StoredArray
from hpcluster.store.inputs.direct.handles import Handles, damage_named
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node, Variable
from hpcluster.store.inputs.formats.hdf5.datasets import search_folders, stored_array
from hpcluster.store.inputs.formats.hdf5.virtual import virtual_array

_MAX_LINKS = 16  # in a row, as in the library
_NETCDF_MARKS = ("_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def hdf5_tree(path: Path, handles: Handles, n_links: int = 0) -> Hdf5Branch:
    file = handles.file(path, checked=True)
    with damage_named(path):
        handles.headers(path).check(h5py.h5o.get_info(file.id).addr)
    return Hdf5Branch(file, path, None, "", handles, n_links)


def _find_file(name: str, home: Path, variable: str) -> Path | None:
    """A file that `home` refers to, in the places where the library looks."""
    given = Path(name)
    folders = [*search_folders(variable, home), home.parent, Path(), home.resolve().parent]
    relative = given.name if given.is_absolute() else given
    places = [given] * given.is_absolute() + [folder / relative for folder in folders]
    return home if name == "." else next(filter(Path.is_file, places), None)


class Hdf5Branch(Branch):
    """`n_links` counts the links that were followed to get here, which may run in a circle."""

    def __init__(
        self,
        group: h5py.Group,
        path: Path,
        parent: Branch | None,
        basename: str,
        handles: Handles,
        n_links: int,
    ) -> None:
        super().__init__(path, parent, basename, group.attrs)
        self.item, self._handles, self._n_links = group, handles, n_links

    @property
    def identity(self) -> Hashable:
        return self.path.resolve(), h5py.h5o.get_info(self.item.id).addr

    def names(self) -> list[str]:
        return list(self.item)

    def missing_file(self, name: str) -> str | None:
        link = self.item.get(name, getlink=True) if name else None
        return link.filename if isinstance(link, h5py.ExternalLink) else None

    def child(self, name: str) -> Node | None:
        link = self.item.get(name, getlink=True)
        if link is None:
            return None
        if isinstance(link, h5py.HardLink):
            with damage_named(self.path):
                stored = name.encode() if isinstance(name, str) else name  # bytes, unless UTF-8
                self._handles.headers(self.path).check(self.item.id.links.get_info(stored).u)
            return self._node(self.item[name], name)
        if self._n_links == _MAX_LINKS:
            return None
        is_soft = isinstance(link, h5py.SoftLink)
        path = self.path if is_soft else _find_file(link.filename, self.path, "HDF5_EXT_PREFIX")
        if path is None:
            return None
        start = self.item.name if is_soft and not link.path.startswith("/") else ""
        target = hdf5_tree(path, self._handles, self._n_links + 1).get(f"{start}/{link.path}")
        if isinstance(target, Hdf5Branch | Hdf5Variable) and target.path == self.path:
            return self._node(target.item, name)  # it keeps the link's name
        return target

    def _node(self, item: h5py.HLObject, name: str) -> Node | None:
        if isinstance(item, h5py.Group):
            return Hdf5Branch(item, self.path, self, name, self._handles, self._n_links)
        if isinstance(item, h5py.Dataset):
            return Hdf5Variable(item, self, name, self._handles, self._n_links)
        return None


class Hdf5Variable(Variable):
    def __init__(
        self, dataset: h5py.Dataset, parent: Branch, basename: str, handles: Handles, n_links: int
    ) -> None:
        super().__init__(parent.path, parent, basename, dataset.attrs)
        self.item, self._handles, self._n_links = dataset, handles, n_links
        self.shape, self.dtype = dataset.shape or (), dataset.dtype

    @property
    def identity(self) -> Hashable:
        return self.path.resolve(), h5py.h5o.get_info(self.item.id).addr

    @property
    def is_netcdf(self) -> bool:
        marked = any(mark in self.attrs or mark in self.root.attrs for mark in _NETCDF_MARKS)
        return marked or self.path.suffix.lower() in (".nc", ".nc4")

    @property
    def is_dimension(self) -> bool:
        return self.attribute("CLASS") == "DIMENSION_SCALE"

    @property
    def has_values(self) -> bool:
        unwritten = not self.item.is_virtual and self.item.id.get_storage_size() == 0
        return not unwritten and not self.attribute("NAME").startswith(_BARE_DIMENSION)

    @cached_property
    def dims(self) -> tuple[str, ...]:
        if self.is_dimension and len(self.shape) == 1:
            return (self.basename,)
        if "DIMENSION_LIST" not in self.attrs and "DIMENSION_LABELS" not in self.attrs:
            return ("",) * len(self.shape)
        scales = (dim.label or (dim[0].name if dim else "") for dim in self.item.dims)
        return tuple(name.rpartition("/")[2] for name in scales)

    def stored(self) -> StoredArray:
        if self.item.is_virtual and self.item.size:
            return virtual_array(self.item, self.path, self._handles, self._part)
        return stored_array(self.item, self.path, self._handles)

    def _part(self, file_name: str, dataset_name: str) -> StoredArray:
        if (path := _find_file(file_name, self.path, "HDF5_VDS_PREFIX")) is None:
            raise InputError(f"{file_name}, a part of the virtual dataset {self}, is missing")
        part = hdf5_tree(path, self._handles, self._n_links + 1).variable(dataset_name)
        if part is None or self._n_links >= _MAX_LINKS:
            raise InputError(
                f"{path} has no dataset {dataset_name}, which the virtual dataset {self} needs"
            )
        return part.stored()
