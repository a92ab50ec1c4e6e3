"""Variables as fields: which of their axes are rows, and what their coordinates are."""

from __future__ import annotations

import re
from math import prod
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.grid import Coordinate, Grid
from hpcluster.source import Description
from hpcluster.store.inputs.direct.arrays import MemoryArray
from hpcluster.store.inputs.direct.coding import text_of
from hpcluster.store.inputs.direct.fields import Field, feature_axes, row_view
from hpcluster.store.inputs.direct.tree import conventions
from hpcluster.store.inputs.direct.tree.nodes import Node, Variable

_MAX_COORDINATE_VALUES = 1 << 22  # every rank holds them
_STRUCTURAL = ("CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST", "DIMENSION_LABELS", "bounds")


def matrix_field(variable: Variable, asked: tuple[str, ...], like: Description | None) -> Field:
    """With the axes that are `asked` for as its columns, or else those that `like` has."""
    if like is not None and conventions.is_converted(variable):
        asked = ()  # the training run's axes were flattened when this was converted
    elif (
        like is not None and like.grid and asked != ("none",) and not set(asked) & {*variable.dims}
    ):
        known = tuple(name for name in like.grid.column_dims if name != "variable")
        asked = known if known and set(known) < set(variable.dims) else asked
    axes, matlab = (
        feature_axes(asked, variable.dims, str(variable)),
        conventions.is_matlab(variable),
    )
    is_vector = sum(length != 1 for length in variable.shape) <= 1
    if not asked and (variable.dtype.shape or (matlab and is_vector)):
        axes = ()  # MATLAB has no arrays of one axis
    elif not asked and conventions.is_loom(variable):
        axes = (0,)
    return Field(row_view(variable.stored(), axes, matlab, variable.dims), coding=variable.coding())


def flat_field(variable: Variable, decoded: bool = True) -> Field:
    """With every value in a row of its own."""
    view = row_view(variable.stored(), (), conventions.is_matlab(variable), variable.dims)
    member = variable.dtype.names[0] if variable.dtype.names else None
    return Field(view, member, variable.coding() if decoded else None)


def find_beside(matrix: Node, name: str) -> Variable | None:
    """The variable of this name beside a matrix, or among AnnData's or Loom's annotations."""
    places = (name, f"/obs/{name}", f"/var/{name}", f"/col_attrs/{name}", f"/row_attrs/{name}")
    return next(filter(None, (matrix.variable(it) or matrix.nearest(it) for it in places)), None)


def find_companion(matrix: Node, name: str, option: str) -> Field | None:
    """The values that an option names beside the matrix: a variable, or the cosine of one."""
    if (variable := find_beside(matrix, name)) is not None:
        if not variable.shape:
            raise InputError(f"{option} {name} is a single value; name an array")
        return flat_field(variable)
    cosine = re.fullmatch(r"cos\((.+)\)", name)
    if cosine is None or (angles := find_companion(matrix, cosine[1], option)) is None:
        return None
    view, array = angles.view, angles.view.array
    degrees = angles.read(0, view.n_rows).astype(np.float64).reshape(view.row_shape)
    values = np.cos(np.radians(degrees))
    cosines = MemoryArray(array.handles, array.path, values.shape, values.dtype, values, array)
    return Field(row_view(cosines, (), names=view.names))


def grid_of(variable: Variable, like: Description | None) -> Grid:
    """The variable's coordinates and grid mapping, as the CF conventions name them."""
    mapping = variable.attribute("grid_mapping").partition(":")[0].strip()
    names = [*variable.dims, *variable.attribute("coordinates").split(), mapping]
    known = like.grid.coordinates if like and like.grid else {}
    grid = Grid({})
    for name in dict.fromkeys(filter(None, names)):
        found = variable.nearest(name)
        if found is None or not set(found.dims) <= set(variable.dims) - {""}:
            continue
        if (item := _coordinate(found, name == mapping)) is not None:
            # Parts share one copy of what they have in common.
            same = item.equals(known.get(name)) and item.attributes == known[name].attributes
            grid.coordinates[name] = known[name] if same else item
    grid.grid_mapping = mapping if mapping in grid.coordinates else None
    return grid


def _coordinate(variable: Variable, is_mapping: bool) -> Coordinate | None:
    if is_mapping:  # only its attributes mean anything, and it is often never written
        return Coordinate((), np.zeros((), np.int32), _attributes(variable))
    if not variable.has_values or not 0 < prod(variable.shape) <= _MAX_COORDINATE_VALUES:
        return None
    if variable.dtype.kind not in "biufSOU" or not variable.shape:
        return None
    return Coordinate(variable.dims, variable.native_values(), _attributes(variable))


def _attributes(variable: Variable) -> dict[str, Any]:
    kept = {}
    for name in variable.attrs:
        if not name.startswith("_") and name not in _STRUCTURAL:
            value = np.asarray(variable.attrs[name])
            if value.dtype.kind in "biuf":
                kept[name] = value.item() if value.size == 1 else value.tolist()
            elif value.size == 1 and isinstance(value.item(), str | bytes):
                kept[name] = text_of(value)
    return kept


def check_order(about: Description, like: Description | None) -> None:
    """Refuse columns whose coordinates are those of `like` in another order."""
    if not (about.grid and like and like.grid):
        return
    for name in about.grid.column_dims:
        own = about.grid.coordinates.get(name)
        if own is not None and own.is_reordering_of(like.grid.coordinates.get(name)):
            raise InputError(
                f"{about.name} stores {name} in another order than {like.name}, so their columns "
                f"differ; sort both by {name}"
            )
