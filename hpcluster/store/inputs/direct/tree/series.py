"""Trees joined along one dimension, as the yearly files of one variable are."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.arrays import Box, StoredArray, extent
from hpcluster.store.inputs.direct.coding import numbers_of
from hpcluster.store.inputs.direct.fields import Field
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node, Variable
from hpcluster.store.inputs.direct.tree.variables import flat_field

_PACKING = ("scale_factor", "add_offset", "missing_value", "valid_range", "valid_min", "valid_max")


def joined_along(dimension: str, parts: list[Node], parent: Branch | None = None) -> Node | None:
    """One node for the same node of each file. What lacks the dimension is the first file's."""
    first = parts[0]
    if isinstance(first, Branch):
        return _JoinedBranch(dimension, parts, parent)
    if not isinstance(first, Variable) or dimension not in first.dims:
        return first
    if first.is_dimension and len({part.attribute("units") for part in parts}) > 1:
        return None  # each file counts from its own date
    return _JoinedVariable(dimension, [it for it in parts if isinstance(it, Variable)], parent)


class _JoinedBranch(Branch):
    def __init__(self, dimension: str, parts: list[Node], parent: Branch | None) -> None:
        super().__init__(parts[0].path, parent, parts[0].basename, parts[0].attrs)
        self._dimension, self._parts = dimension, parts

    def names(self) -> list[str]:
        first = self._parts[0]
        return first.names() if isinstance(first, Branch) else []

    def child(self, name: str) -> Node | None:
        found = [node for part in self._parts if (node := part.get(name)) is not None]
        if len(found) < len(self._parts) or len({isinstance(it, Branch) for it in found}) > 1:
            return None
        return joined_along(self._dimension, found, self)


class _JoinedVariable(Variable):
    """Its values are decoded already, since each file may be packed in its own way."""

    def __init__(self, dimension: str, parts: list[Variable], parent: Branch | None) -> None:
        first = parts[0]
        kept = [name for name in first.attrs if name not in _PACKING and not name.startswith("_")]
        attrs = {name: first.attrs[name] for name in kept if not name.endswith("_LIST")}
        super().__init__(first.path, parent, first.basename, attrs)
        self._parts, self._axis = parts, first.dims.index(dimension)
        sizes = [dict(zip(part.dims, part.shape, strict=True)) for part in parts]
        self._misfits = [
            part
            for part, own in zip(parts, sizes, strict=True)
            if dimension not in own or own | {dimension: 0} != sizes[0] | {dimension: 0}
        ]
        length = sum(own.get(dimension, 0) for own in sizes)
        self.shape = (*first.shape[: self._axis], length, *first.shape[self._axis + 1 :])
        codings = [(part.coding(), part.dtype) for part in parts]
        self.dtype = np.result_type(*{it.dtype(own) if it else own for it, own in codings})

    @property
    def dims(self) -> tuple[str, ...]:
        return self._parts[0].dims

    @property
    def has_values(self) -> bool:
        return all(part.has_values for part in self._parts)

    def stored(self) -> StoredArray:
        for part in self._misfits:
            raise InputError(
                f"{part} has the dimensions {part.dims} and the shape {part.shape}, and cannot be "
                f"joined to {self._parts[0]} along {self.dims[self._axis]}; give files of one grid"
            )
        parts = [(flat_field(it), tuple(map(it.dims.index, self.dims))) for it in self._parts]
        return _JoinedArray(parts, self._axis, self.shape, self.dtype)


class _JoinedArray(StoredArray):
    """`parts` are fields, each with its own axis for every axis of the whole."""

    def __init__(
        self,
        parts: list[tuple[Field, tuple[int, ...]]],
        axis: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        self._first = parts[0][0].view.array
        if any(item.gapped for item, _ in parts):
            dtype = np.result_type(dtype, np.float32)
        super().__init__(self._first.handles, self._first.path, shape, dtype)
        self._parts, self._axis = parts, axis

    def chunk_length(self, axis: int) -> int:
        return self._first.chunk_length(axis)

    def files(self, box: Box | None = None) -> list[Path]:
        if box is None:
            return [path for item, _ in self._parts for path in item.view.array.files()]
        return [
            path for item, _, own, _ in self._pieces(box) for path in item.view.array.files(own)
        ]

    def read(self, box: Box) -> np.ndarray:
        values = np.empty(extent(box), self.dtype)
        for item, axes, own, place in self._pieces(box):
            target = values[(slice(None),) * self._axis + (place,)]
            target[...] = numbers_of(item.view.array.read(own), item.coding).transpose(axes)
            if item.gapped:
                target[item.view.array.gaps(own).transpose(axes)] = np.nan
        return values

    def _pieces(self, box: Box) -> list[tuple[Field, tuple[int, ...], Box, slice]]:
        """Each part that the box meets, with its own box and that box's place in the whole one."""
        pieces, first, side = [], 0, box[self._axis]
        for item, axes in self._parts:
            length = item.view.array.shape[axes[self._axis]]
            low, high = max(side.start, first), min(side.stop, first + length)
            if low < high:
                sides = list(box)
                sides[self._axis] = slice(low - first, high - first)
                own = tuple(sides[axes.index(axis)] for axis in range(len(axes)))
                pieces.append((item, axes, own, slice(low - side.start, high - side.start)))
            first += length
        return pieces
