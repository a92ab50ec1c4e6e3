"""Stored arrays seen as rows × columns, and their stored values seen as numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.grid import Dims
from hpcluster.source import working_dtype
from hpcluster.store.inputs.direct.arrays import Box, StoredArray
from hpcluster.store.inputs.direct.coding import BFLOAT16, Coding, is_numeric, numbers_of


@dataclass(eq=False)
class RowView:
    """An array whose `row_axes` are flattened into rows, and whose others into columns."""

    array: StoredArray
    row_axes: tuple[int, ...]
    feature_axes: tuple[int, ...]
    names: tuple[str, ...] = ()  # of the stored axes, where the file names them all
    reverse: bool = False  # whether the user numbers the axes from the last

    def __post_init__(self) -> None:
        self.row_dims, self.column_dims = self._dims(self.row_axes), self._dims(self.feature_axes)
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

    def files(self, start: int, stop: int) -> list[Path]:
        return [path for box in self._boxes(start, stop) for path in self.array.files(box)]

    def _dims(self, axes: tuple[int, ...]) -> Dims:
        numbers = range(len(self.array.shape))[:: -1 if self.reverse else 1]
        names = self.names or [f"dim_{number}" for number in numbers]
        return {names[axis]: self.array.shape[axis] for axis in axes}

    def _boxes(self, start: int, stop: int) -> Iterator[Box]:
        for sides in _boxes(self.row_shape, start, stop):
            cuts = dict(zip(self.row_axes, sides, strict=True))
            yield tuple(cuts.get(axis, side) for axis, side in enumerate(self.array.whole()))

    def _gather(self, read: Callable[[Box], np.ndarray], start: int, stop: int) -> np.ndarray:
        order, pieces = self.row_axes + self.feature_axes, []
        for box in self._boxes(start, stop):
            values = read(box)
            inner = values.shape[len(order) :]  # where each stored item is itself an array
            values = values.transpose(*order, *range(len(order), values.ndim))
            n_rows = prod(values.shape[: len(self.row_axes)])
            pieces.append(values.reshape(n_rows, self.width, *inner))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def row_view(
    array: StoredArray,
    feature_axes: tuple[int, ...],
    reverse: bool = False,
    names: Sequence[str] = (),
) -> RowView:
    """`reverse` is for an array that is stored transposed; the axes named are its true ones."""
    stored = list(range(len(array.shape)))[:: -1 if reverse else 1]
    row_axes = tuple(axis for true, axis in enumerate(stored) if true not in feature_axes)
    named = tuple(names) if all(names) and len(set(names)) == len(names) else ()
    return RowView(array, row_axes, tuple(stored[true] for true in feature_axes), named, reverse)


def feature_axes(asked: tuple[str, ...], names: Sequence[str], origin: str) -> tuple[int, ...]:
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
        self.numeric = is_numeric(self.stored)
        self.bfloat16 = self.stored == BFLOAT16
        self.gapped = self.numeric and self.view.array.has_gaps()

    def dtype(self) -> np.dtype:
        if self.bfloat16:
            return np.dtype(np.float32)
        if self.coding is not None or self.gapped:
            return (self.coding or Coding()).dtype(self.stored)
        return working_dtype(self.stored)

    def decode(self, block: np.ndarray, start: int) -> np.ndarray:
        """This field's (n, width) values, out of rows that its view read from `start`."""
        values = block if self.member is None else block[self.member]
        values = values.reshape(len(block), self.width)
        values = numbers_of(values, self.coding)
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
