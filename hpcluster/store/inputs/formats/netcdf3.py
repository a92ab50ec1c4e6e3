"""netCDF 3, in its classic, 64-bit offset and 64-bit data forms. netCDF-4 is HDF5."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.arrays import Box, StoredArray, extent
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node, Variable
from hpcluster.store.inputs.reader import Reader
from hpcluster.store.inputs.trees import tree_opener

_LOCK = threading.RLock()  # the library is not safe in several threads


def _open_file(path: Path) -> Any:
    import netCDF4

    file = netCDF4.Dataset(path, keepweakref=True)  # so that it closes as soon as it is dropped
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


@dataclass(eq=False)
class _Array(StoredArray):
    name: str

    def read(self, box: Box) -> np.ndarray:
        if not all(extent(box)):
            return np.empty(extent(box), self.dtype)
        with _LOCK:
            return np.asarray(self.handles.opened(_open_file, self.path).variables[self.name][box])


class _Variable(Variable):
    def __init__(self, item: Any, parent: Branch, handles: Handles) -> None:
        super().__init__(parent.path, parent, item.name, item.__dict__)
        self.shape, self.dtype, self._dims = item.shape, item.dtype, item.dimensions
        self._handles = handles

    @property
    def dims(self) -> tuple[str, ...]:
        return self._dims

    @property
    def is_netcdf(self) -> bool:
        return True

    def stored(self) -> StoredArray:
        return _Array(self._handles, self.path, self.shape, self.dtype, self.basename)


class _Root(Branch):
    def __init__(self, path: Path, handles: Handles) -> None:
        file = handles.opened(_open_file, path)
        super().__init__(path, None, "", file.__dict__)
        self._variables = {
            name: _Variable(it, self, handles) for name, it in file.variables.items()
        }
        # The library reads what lies past the end of a file as zeros.
        if (size := path.stat().st_size) < (needed := _least_size(file)):
            raise InputError(f"{path} is cut short: {size:,} of {needed:,} bytes; copy it again")

    def names(self) -> list[str]:
        return list(self._variables)

    def child(self, name: str) -> Node | None:
        return self._variables.get(name)


def _least_size(file: Any) -> int:
    """The bytes of the header and the values, by the grammar of the netCDF 3 specification."""
    count = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def counted(value: Any) -> int:
        is_text = isinstance(value, str)  # of which an undecodable byte became one character
        size = len(value) if is_text else np.asarray(value).nbytes
        return count + size + -size % 4

    def attributes(owner: Any) -> int:
        return 4 + count + sum(counted(k) + 4 + counted(v) for k, v in owner.__dict__.items())

    size = 4 + count + 2 * (4 + count) + attributes(file)
    size += sum(counted(name) + count for name in file.dimensions)
    for name, item in file.variables.items():
        size += counted(name) + count * (2 + item.ndim) + attributes(item) + 4 + offset
        size += prod(item.shape) * item.dtype.itemsize
    return size


READER = Reader(
    name="netCDF 3",
    open=tree_opener(_Root),
    tree=_Root,
    signatures=(b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    has_datasets=True,
    modules=("netCDF4",),
    extra="netcdf",
)
