"""What all sources that lie in files share, and several of them end to end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.grid import Dims, Grid
from hpcluster.source import Csr, Description, Place, Rows, Source, stack_rows
from hpcluster.store.inputs.columns import Choice, Schema, choose
from hpcluster.store.inputs.direct.dimensions import describe, spread
from hpcluster.store.inputs.direct.fields import Field, RowView
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.options import InputOptions

STEP_BYTES = 1 << 24


class Column(NamedTuple):
    field: Field
    place: int = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        step = max(1, STEP_BYTES // self.field.view.row_bytes)
        spans = [(low, min(low + step, stop)) for low in range(start, stop, step)] or [(0, 0)]
        return np.concatenate([self.field.read(*span)[:, self.place].copy() for span in spans])

    def files(self, start: int, stop: int) -> list[Path]:
        return self.field.view.files(start, stop)


@dataclass
class StoredTable:
    """Fields side by side, and what the file says about their rows and columns."""

    schema: Schema
    fields: list[Field]
    order: np.ndarray | None = None  # each schema column's place among the fields' columns
    ids: Column | None = None  # where they lie outside the table
    weights: Column | None = None
    notes: list[str] = field(default_factory=list)
    grid: Grid | None = None  # its coordinates and georeference; the source sets its dimensions

    def locate(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's field, and its place in that field."""
        places = columns if self.order is None else self.order[columns]
        firsts = np.cumsum([0] + [item.width for item in self.fields])
        owners = np.searchsorted(firsts, places, side="right") - 1
        return owners, places - firsts[owners]

    def column(self, number: int | None) -> Column | None:
        if number is None:
            return None
        owners, places = self.locate(np.array([number]))
        return Column(self.fields[owners[0]], int(places[0]))


class FileSource(Source):
    """A source that lies in files. It can be pickled, and opens them when first read."""

    files: list[Path]
    handles: Handles  # set on the source that the ranks share
    ids: Column | None = None
    weights: Column | None = None
    mask: Column | None = None
    may_hold_nan = False  # then columns that hold nothing else are looked for

    def files_of(self, start: int, stop: int) -> list[Path]:
        """The files whose change would alter these rows, or their weights or identifiers."""
        return self.files

    @property
    def row_dims(self) -> Dims:
        return self.about.grid.row_dims if self.about.grid else {"dim_0": self.n_samples}

    def set_weights(self, weights: Column | None, name: str | None) -> None:
        self.weights, self.weighted = weights, weights is not None
        if weights is None:
            return
        view = weights.field.view
        if not weights.field.numeric or (fitted := self.over_rows(weights)) is None:
            raise InputError(
                f"--weights {name} has {view.n_rows:,} values of type {weights.field.stored}, "
                f"shaped {describe(view.row_dims)}, but {self.about.name} has {self.n_samples:,} "
                f"rows, shaped {describe(self.row_dims)}; give one number a row"
            )
        self.weights, self.files = fitted, self.files + view.array.files()

    def over_rows(self, column: Column) -> Column | None:
        """The column with a value for each row, if its dimensions are some of theirs."""
        if column.field.view.width > 1:  # one of the matrix's own columns
            return column
        fitted = spread(column.field, self.row_dims)
        return None if fitted is None else Column(fitted, column.place)

    def _companion_files(self, start: int, stop: int) -> list[Path]:
        columns = (item for item in (self.ids, self.weights, self.mask) if item is not None)
        return [path for column in columns for path in column.files(start, stop)]

    def read_mask(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.mask is None else is_set(self.mask.read(start, stop))

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.weights is None else self.weights.read(start, stop).astype(np.float64)

    def read_ids(self, start: int, stop: int) -> np.ndarray | None:
        if self.ids is None:
            return None
        ids = self.ids.read(start, stop)
        if ids.dtype.kind in "iu":
            return ids.astype(np.uint64 if ids.dtype.str[1:] == "u8" else np.int64)
        return as_text(ids)

    def _choose(
        self, table: StoredTable, options: InputOptions, like: Description | None
    ) -> Choice:
        outside = {"weights": None} if table.weights else {}
        outside |= {"ids": None} if table.ids and options.ids else {}
        choice = choose(table.schema, replace(options, **outside), like)  # type: ignore[arg-type]
        self.about, self.n_features = choice.about, len(choice.features)
        self.about.notes[:0] = table.notes
        self.ids = table.ids or table.column(choice.ids)
        self.about.has_ids = self.ids is not None
        self.files += table.ids.field.view.array.files() if table.ids else []
        if table.fields:
            self.about.grid = _grid_of(table, choice.features)
        self.set_weights(table.weights or table.column(choice.weights), options.weights)
        return choice


def is_set(mask: np.ndarray) -> np.ndarray:
    """Where a mask is neither 0 nor missing."""
    return (mask != 0) & ~np.isnan(mask)


def _is_plain(view: RowView) -> bool:
    return not view.names and len(view.row_axes) == 1 and len(view.feature_axes) <= 1


def _grid_of(table: StoredTable, features: np.ndarray) -> Grid | None:
    """The dimensions of the rows and of the chosen columns, unless this is a plain matrix."""
    if len(table.fields) == 1 and _is_plain(table.fields[0].view):  # it may be very wide
        return None
    owners, places = table.locate(features)
    used = owners[np.sort(np.unique(owners, return_index=True)[1])]
    fields = [table.fields[owner] for owner in used]
    view = fields[0].view
    if _is_plain(view):
        return None
    grid = replace(table.grid or Grid({}), row_dims=view.row_dims)
    shapes = {(item.width, *item.view.column_dims.items()) for item in fields}
    if view.feature_axes and shapes == {(view.width, *view.column_dims.items())}:
        grid.column_dims = ({"variable": len(used)} if len(used) > 1 else {}) | view.column_dims
        order = np.zeros(len(table.fields), np.int64)
        order[used] = np.arange(len(used))
        places = order[owners] * view.width + places
        grid.places = None if np.array_equal(places, np.arange(len(used) * view.width)) else places
    grid.coordinates = grid.coordinates_on(grid.row_dims | view.column_dims)
    return grid


class JoinedSource(FileSource):
    """Part files end to end. They have the same columns, and none is empty."""

    def __init__(self, parts: list[FileSource], about: Description) -> None:
        self._parts, self.about = parts, about
        self._firsts = np.cumsum([0] + [part.n_samples for part in parts])
        self.n_samples, self.n_features = int(self._firsts[-1]), parts[0].n_features
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.sparse, self.weighted = parts[0].sparse, parts[0].weighted
        self.masked = any(part.masked for part in parts)
        self.may_hold_nan = all(part.may_hold_nan for part in parts)
        if all(part.codebook == parts[0].codebook for part in parts):
            self.codebook = parts[0].codebook
        if self.masked and (bare := next((part for part in parts if not part.masked), None)):
            raise InputError(f"--mask: {bare.about.name} lacks the mask that other parts have")
        self.n_nonzero = sum(part.n_nonzero for part in parts)
        self.files = [path for part in parts for path in part.files]
        types = {part.read_ids(0, 0).dtype for part in parts} if about.has_ids else set()  # type: ignore[union-attr]
        self._mixed_ids = len(types) > 1

    def _spans(self, start: int, stop: int) -> Iterator[tuple[FileSource, int, int]]:
        if start == stop:
            yield self._parts[0], 0, 0
        while start < stop:
            index = int(np.searchsorted(self._firsts, start, side="right")) - 1
            first, end = int(self._firsts[index]), min(stop, int(self._firsts[index + 1]))
            yield self._parts[index], start - first, end - first
            start = end

    def read(self, start: int, stop: int) -> Rows:
        pieces = [part.read(low, high) for part, low, high in self._spans(start, stop)]
        rows = pieces[0] if len(pieces) == 1 else stack_rows(pieces)
        if isinstance(rows, Csr):
            return rows._replace(data=rows.data.astype(self.dtype, copy=False))
        return rows.astype(self.dtype, copy=False)

    def locate(self, start: int, stop: int) -> Place | None:
        (part, low, high), *others = self._spans(start, stop)
        return None if others or part.dtype != self.dtype else part.locate(low, high)

    def read_codes(self, start: int, stop: int) -> np.ndarray:
        pieces = [part.read_codes(low, high) for part, low, high in self._spans(start, stop)]
        return pieces[0] if len(pieces) == 1 else stack_rows(pieces)

    def locate_codes(self, start: int, stop: int) -> Place | None:
        (part, low, high), *others = self._spans(start, stop)
        return None if others else part.locate_codes(low, high)

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        if self.weights is not None or not self.weighted:
            return super().read_weights(start, stop)
        pieces: list = [part.read_weights(*span) for part, *span in self._spans(start, stop)]
        return np.concatenate(pieces)

    def read_mask(self, start: int, stop: int) -> np.ndarray | None:
        if self.mask is not None or not self.masked:
            return super().read_mask(start, stop)
        pieces: list = [part.read_mask(*span) for part, *span in self._spans(start, stop)]
        return np.concatenate(pieces)

    def files_of(self, start: int, stop: int) -> list[Path]:
        spans = self._spans(start, stop)
        own = [path for part, low, high in spans for path in part.files_of(low, high)]
        return own + self._companion_files(start, stop)

    def read_ids(self, start: int, stop: int) -> np.ndarray | None:
        if not self.about.has_ids:
            return None
        pieces: list = [part.read_ids(*span) for part, *span in self._spans(start, stop)]
        return np.concatenate(list(map(as_text, pieces)) if self._mixed_ids else pieces)


def as_text(ids: np.ndarray) -> np.ndarray:
    texts = np.empty(len(ids), object)
    texts[:] = [
        item.partition(b"\0")[0].decode(errors="backslashreplace")
        if isinstance(item, bytes)
        else str(item)
        for item in ids.tolist()
    ]
    return texts
