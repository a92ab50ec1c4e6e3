"""Pair the values of two arrays by their dimensions, and broadcast one along those it lacks."""

from __future__ import annotations

from itertools import permutations
from math import prod

from hpcluster.core.grid import Dims
from hpcluster.store.inputs.direct.arrays import BroadcastArray
from hpcluster.store.inputs.direct.fields import Field, RowView


def describe(dims: Dims) -> str:
    sizes = (f"{size:,}" if is_unnamed(name) else f"{name} {size:,}" for name, size in dims.items())
    return f"({', '.join(sizes)})"


def is_unnamed(name: str) -> bool:
    return name.startswith("dim_") and name[4:].isdecimal()


def arranged(item: Field, row_dims: Dims, axes: dict[str, int], columns: tuple[int, ...]) -> Field:
    """The field with these rows. `axes` gives the stored axis of each dimension that it has."""
    array, names = item.view.array, item.view.names
    lacking = [name for name in row_dims if name not in axes]
    axes = axes | {name: len(array.shape) + place for place, name in enumerate(lacking)}
    if lacking:
        array = BroadcastArray(array, tuple(row_dims[name] for name in lacking))
    rows = tuple(axes[name] for name in row_dims)
    view = RowView(array, rows, columns, names and (*names, *lacking))
    return Field(view, item.member, item.coding)


def spread(item: Field, dims: Dims) -> Field | None:
    """One value of the field for each cell of `dims`, in C order. None if it does not fit them.

    Axes are paired by name where both sides have names, and otherwise by their sizes.
    """
    view = item.view
    long_axes = [axis for axis in view.row_axes if view.array.shape[axis] != 1]
    if view.names and not all(map(is_unnamed, dims)):
        axes = {view.names[axis]: axis for axis in long_axes}
        if any(dims.get(name) != view.array.shape[axis] for name, axis in axes.items()):
            # A flat list with a dimension of its own can only be in the order of the cells.
            flat = len(axes) == 1 and axes.keys().isdisjoint(dims)
            return item if flat and view.n_rows == prod(dims.values()) else None
    elif view.n_rows == prod(dims.values()) and _is_in_order(view.row_shape, dims):
        return item
    elif (by_size := _pair_by_size(view, long_axes, dims)) is not None:
        axes = by_size
    else:
        return None
    unit_axes = tuple(axis for axis in view.row_axes if axis not in long_axes)
    return arranged(item, dims, axes, unit_axes)


def _is_in_order(shape: tuple[int, ...], dims: Dims) -> bool:
    """Whether the shapes are the same, or either is flat."""
    own, wanted = ([size for size in sizes if size != 1] for sizes in (shape, dims.values()))
    return own == wanted or len(own) <= 1 or len(wanted) <= 1


def _pair_by_size(view: RowView, long_axes: list[int], dims: Dims) -> dict[str, int] | None:
    """The only pairing that the sizes allow, if there is just one."""
    shape = view.array.shape
    if len(shape) == len(dims):  # as NumPy broadcasts
        in_place = {name: a for name, a in zip(dims, view.row_axes, strict=True) if a in long_axes}
        if long_axes and all(dims[name] == shape[axis] for name, axis in in_place.items()):
            return in_place
    sizes = [shape[axis] for axis in long_axes]
    fitting = [it for it in permutations(dims, len(sizes)) if [dims[n] for n in it] == sizes]
    return dict(zip(fitting[0], long_axes, strict=True)) if sizes and len(fitting) == 1 else None
