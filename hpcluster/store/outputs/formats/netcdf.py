"""netCDF-4."""

from __future__ import annotations

import errno
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.store.outputs.export import Export
from hpcluster.store.outputs.formats import variables
from hpcluster.store.outputs.formats.variables import Create, Variable
from hpcluster.store.outputs.formats.writer import Writer


def _write(put: Callable[[Export, Create], None], export: Export, path: Path) -> None:
    import netCDF4

    try:
        with netCDF4.Dataset(path, "w") as file:
            file.setncatts(variables.GLOBAL_ATTRIBUTES)
            put(export, functools.partial(_create, file))
    except RuntimeError as error:
        # The library hides the system's error. If the disk is the cause, one more write shows it.
        with path.open("ab") as partial:
            partial.write(bytes(1 << 16))
        raise OSError(errno.EIO, os.strerror(errno.EIO)) from error


def _create(file: Any, variable: Variable) -> Any:
    dims = {_legal(name): size for name, size in variable.dims.items()}
    for name, size in dims.items():
        if name not in file.dimensions:
            file.createDimension(name, size)
    # netCDF has no booleans and no half precision.
    kinds = {"O": str, "b": np.uint8, "f": np.promote_types(variable.dtype, np.float32)}
    target = file.createVariable(
        _legal(variable.name),
        kinds.get(variable.dtype.kind, variable.dtype.newbyteorder("=")),
        tuple(dims),
        compression="zlib" if variable.missing == variables.MISSING else None,
        complevel=1,
        chunksizes=variable.chunks,
        fill_value=variable.missing,
    )
    target.set_auto_maskandscale(False)  # coordinates come as they were stored
    if variable.chunks:
        target.set_var_chunk_cache(size=1)  # whole chunks are written, once
    for name, value in variable.attributes.items():
        if value is not None:
            target.setncattr(_legal(name), int(value) if isinstance(value, bool) else value)
    return target


def _legal(name: str) -> str:
    return re.sub(r"^\W|[/\x00-\x1f]|\s$", "_", name)


WRITER = Writer(
    name="netCDF",
    endings=(".nc", ".nc4"),
    write_labels=functools.partial(_write, variables.put_labels),
    write_centers=functools.partial(_write, variables.put_centers),
    modules=("netCDF4",),
    extra="netcdf",
)
