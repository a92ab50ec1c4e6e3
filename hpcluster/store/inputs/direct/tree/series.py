"""Trees joined along one dimension, as the yearly files of one variable are."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.arrays import Box, StoredArray, extent
from hpcluster.store.inputs.direct.coding import numbers_of
from hpcluster.store.inputs.direct.fields import Field
from hpcluster.store.inputs.direct.tree.nodes import Branch, Node, Variable
from hpcluster.store.inputs.direct.tree.variables import flat_field

_PACKING = ("scale_factor", "add_offset", "missing_value", "valid_range", "valid_min", "valid_max")


class Series(NamedTuple):
    """Each file is opened when it is needed, since there may be thousands."""

    dimension: str
    length: int  # of all the files together
    tops: Sequence[Callable[[], Node]]  # each opens one file

    def parts(self, first: Variable) -> Iterator[Variable]:
        """The same variable of each file."""
        for top in (open_top() for open_top in self.tops):
            part = top.variable(first.name)
            if part is None or _other_sizes(part, self.dimension) != _other_sizes(
                first, self.dimension
            ):
                raise InputError(
                    f"{top.path} has no variable {first.name} on the grid of {first}, and cannot "
                    f"be joined to it along {self.dimension}; give files of one kind"
                )
            yield part


def _other_sizes(variable: Variable, dimension: str) -> dict[str, int | None]:
    sizes = zip(variable.dims, variable.shape, strict=True)
    return {name: None if name == dimension else size for name, size in sizes}


def joined(first: Node, series: Series, parent: Branch | None = None) -> Node | None:
    """A node of the first file, continued through the others if it has the series' dimension."""
    if isinstance(first, Branch):
        return _JoinedBranch(first, series, parent)
    if not isinstance(first, Variable) or series.dimension not in first.dims:
        return first
    if first.is_dimension:
        parts = (open_top().variable(first.name) for open_top in series.tops)
        units = {part.attribute("units") if part and part.has_values else None for part in parts}
        if units != {first.attribute("units")}:
            return None  # it has no values, or each file counts from its own date
    return _JoinedVariable(first, series, parent)


class _JoinedBranch(Branch):
    def __init__(self, first: Branch, series: Series, parent: Branch | None) -> None:
        super().__init__(first.path, parent, first.basename, first.attrs)
        self._first, self._series = first, series
        self._children: dict[str, Node | None] = {}

    @property
    def identity(self) -> Hashable:
        return self._first.identity

    def names(self) -> list[str]:
        return self._first.names()

    def child(self, name: str) -> Node | None:
        if name not in self._children:
            node = self._first.child(name)
            self._children[name] = node and joined(node, self._series, self)
        return self._children[name]


class _JoinedVariable(Variable):
    """Its values are decoded already, since each file may be packed in its own way."""

    def __init__(self, first: Variable, series: Series, parent: Branch | None) -> None:
        kept = [name for name in first.attrs if name not in _PACKING and not name.startswith("_")]
        attrs = {name: first.attrs[name] for name in kept if not name.endswith("_LIST")}
        super().__init__(first.path, parent, first.basename, attrs)
        self._first, self._series = first, series
        self._axis = first.dims.index(series.dimension)
        self.shape = (*first.shape[: self._axis], series.length, *first.shape[self._axis + 1 :])
        coding = first.coding()
        self.dtype = coding.dtype(first.dtype) if coding else first.dtype

    @property
    def dims(self) -> tuple[str, ...]:
        return self._first.dims

    def stored(self) -> StoredArray:
        parts = [
            (flat_field(part), tuple(map(part.dims.index, self.dims)))
            for part in self._series.parts(self._first)
        ]
        types = {it.dtype() if it.coding or it.gapped else it.stored for it, _ in parts}
        return _JoinedArray(parts, self._axis, self.shape, np.result_type(*types))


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
