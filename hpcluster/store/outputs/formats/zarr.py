"""Zarr, in its format 2, which every reader opens, and with xarray's names of dimensions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcluster.store.outputs.export import Export
from hpcluster.store.outputs.formats import variables
from hpcluster.store.outputs.formats.variables import Create, Variable
from hpcluster.store.outputs.formats.writer import Writer


def _write(put: Callable[[Export, Create], None], export: Export, path: Path) -> None:
    import zarr

    group = zarr.create_group(path, zarr_format=2, attributes=dict(variables.GLOBAL_ATTRIBUTES))
    put(export, functools.partial(_create, group))
    zarr.consolidate_metadata(path)


def _create(group: Any, variable: Variable) -> Any:
    return group.create_array(
        _legal(variable.name),
        shape=tuple(variable.dims.values()),
        dtype=str if variable.dtype.kind == "O" else variable.dtype,
        chunks=variable.chunks or "auto",
        fill_value=variable.missing,
        attributes=variable.attributes | {"_ARRAY_DIMENSIONS": list(map(_legal, variable.dims))},
        # Without a fill value, a chunk of zeros that is left out would have no meaning.
        config={"write_empty_chunks": variable.missing is None},
    )


def _legal(name: str) -> str:
    """A variable's name is that of its folder."""
    return name.replace("/", "_").replace("\\", "_").lstrip(".") or "_"


WRITER = Writer(
    name="Zarr",
    endings=(".zarr",),
    write_labels=functools.partial(_write, variables.put_labels),
    write_centers=functools.partial(_write, variables.put_centers),
    is_folder=True,
    modules=("zarr",),
    extra="zarr",
)
