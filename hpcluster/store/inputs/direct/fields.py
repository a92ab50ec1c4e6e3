"""Stored arrays seen as rows × columns, and their stored values seen as numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import prod

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import working_dtype
from hpcluster.store.inputs.direct.arrays import Box, StoredArray


@dataclass(eq=False)
class RowView:
    """An array whose `row_axes` are flattened into rows, and whose others into columns."""

    array: StoredArray
    row_axes: tuple[int, ...]
    feature_axes: tuple[int, ...]

    def __post_init__(self) -> None:
        self.row_shape = tuple(self.array.shape[axis] for axis in self.row_axes)
        self.n_rows = prod(self.row_shape)
        self.width = prod(self.array.shape[axis] for axis in self.feature_axes)
        self.row_bytes = self.width * self.array.dtype.itemsize
        self.chunk_rows = self.array.chunk_length(self.row_axes[0]) * prod(self.row_shape[1:])

    def read(self, start: int, stop: int) -> np.ndarray:
        try:
            return self._gather(self.array.read, start, stop)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"cannot read {self.array.path}, which may be damaged or gone: {error}"
            ) from error

    def gaps(self, start: int, stop: int) -> np.ndarray:
        return self._gather(self.array.gaps, start, stop)

    def _gather(self, read: Callable[[Box], np.ndarray], start: int, stop: int) -> np.ndarray:
        order, pieces = self.row_axes + self.feature_axes, []
        for sides in _boxes(self.row_shape, start, stop):
            cuts = dict(zip(self.row_axes, sides, strict=True))
            values = read(tuple(cuts.get(a, slice(0, n)) for a, n in enumerate(self.array.shape)))
            inner = values.shape[len(order) :]  # where each stored item is itself an array
            values = values.transpose(*order, *range(len(order), values.ndim))
            pieces.append(values.reshape(prod(values.shape[: len(sides)]), self.width, *inner))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def row_view(array: StoredArray, feature_axes: tuple[int, ...], reverse: bool = False) -> RowView:
    """`reverse` is for an array that is stored transposed; the axes named are its true ones."""
    stored = list(range(len(array.shape)))[:: -1 if reverse else 1]
    row_axes = tuple(axis for true, axis in enumerate(stored) if true not in feature_axes)
    return RowView(array, row_axes, tuple(stored[true] for true in feature_axes))


def feature_axes(asked: tuple[str, ...], names: list[str], origin: str) -> tuple[int, ...]:
    """The axes that become columns: those asked for by number or name, or else the last."""
    count = len(names)
    if not asked:
        return (count - 1,) if count > 1 else ()
    if [item.lower() for item in asked] == ["none"]:
        return ()
    known = {name: axis for axis, name in enumerate(names) if name}
    known |= {str(axis): axis % count for axis in range(-count, count)}
    axes = tuple(dict.fromkeys(known.get(item, -1) for item in asked))
    if -1 in axes or len(axes) == count:
        choices = ", ".join(f"{axis} {name}".strip() for axis, name in enumerate(names))
        raise InputError(
            f"--feature-axis {','.join(asked)} does not fit {origin}, whose axes are {choices}; "
            "name some of them and leave one for the rows, or say none"
        )
    return axes


def _boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Box]:
    """The few boxes that hold items start to stop of an array in C order."""
    whole = tuple(slice(0, size) for size in shape[1:])
    if not whole or start == stop:
        yield (slice(start, stop) if start < stop else slice(0, 0), *whole)
        return
    inner = prod(shape[1:])
    while start < stop:
        index, skipped = divmod(start, inner)
        if skipped == 0 and (count := (stop - start) // inner):
            yield (slice(index, index + count), *whole)
            start += count * inner
        else:
            end = min(inner, skipped + stop - start)
            yield from ((slice(index, index + 1), *box) for box in _boxes(shape[1:], skipped, end))
            start += end - skipped


@dataclass
class Coding:
    """How stored values stand for numbers, as the CF conventions of netCDF describe it."""

    unsigned: bool = False
    missing: list[np.generic] = field(default_factory=list)
    low: np.generic | None = None
    high: np.generic | None = None
    scale: np.generic | None = None
    offset: np.generic | None = None

    def dtype(self, stored: np.dtype) -> np.dtype:
        factors = [factor for factor in (self.scale, self.offset) if factor is not None]
        return working_dtype(np.result_type(stored, np.float32, *factors))

    def decode(self, stored: np.ndarray) -> np.ndarray:
        if self.unsigned:
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        absent = np.zeros(stored.shape, bool)
        for value in self.missing:
            absent |= stored == value
        if self.low is not None:
            absent |= stored < self.low
        if self.high is not None:
            absent |= stored > self.high
        values = stored.astype(self.dtype(stored.dtype))
        values[absent] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


@dataclass(eq=False)
class Field:
    """Adjacent columns of one type: a whole view, or one member of its records."""

    view: RowView
    member: str | None = None
    coding: Coding | None = None

    def __post_init__(self) -> None:
        item = self.view.array.dtype
        item = item if self.member is None else item[self.member]
        self.stored = item.base
        self.width = self.view.width * prod(item.shape)
        self.numeric = self.stored.kind in "biuf"
        self.gapped = self.numeric and self.view.array.has_gaps()

    def dtype(self) -> np.dtype:
        if self.coding is not None or self.gapped:
            return (self.coding or Coding()).dtype(self.stored)
        return working_dtype(self.stored)

    def decode(self, block: np.ndarray, start: int) -> np.ndarray:
        """This field's (n, width) values, out of rows that its view read from `start`."""
        values = block if self.member is None else block[self.member]
        values = values.reshape(len(block), self.width)
        if self.coding is not None:
            values = self.coding.decode(values)
        if self.gapped:
            gaps = self.view.gaps(start, start + len(block))
            values = values.astype(self.dtype())
            values[gaps.repeat(self.width // self.view.width, axis=1)] = np.nan
        return values

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.decode(self.view.read(start, stop), start)


def mask_values(values: np.ndarray, markers: list[float], dtype: np.dtype) -> np.ndarray:
    """As floats of `dtype`, with NaN for each marker, compared at the stored precision."""
    absent = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        for marker in markers:
            absent |= values == marker
    values = values.astype(dtype)
    values[absent] = np.nan
    return values
