"""Sources over stored arrays: dense, sparse, and several files end to end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.source import Csr, Description, Place, Rows, Source, stack_rows, working_dtype
from hpcluster.store.inputs.columns import Choice, Schema, canonical, choose, pick_sparse
from hpcluster.store.inputs.direct.arrays import RawArray
from hpcluster.store.inputs.direct.fields import Field, mask_values
from hpcluster.store.inputs.options import InputOptions

_STEP_BYTES = 1 << 24


class Column(NamedTuple):
    field: Field
    place: int = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        step = max(1, _STEP_BYTES // self.field.view.row_bytes)
        spans = [(low, min(low + step, stop)) for low in range(start, stop, step)] or [(0, 0)]
        return np.concatenate([self.field.read(*span)[:, self.place].copy() for span in spans])


@dataclass
class StoredTable:
    """Fields side by side, and what the file says about their rows and columns."""

    schema: Schema
    fields: list[Field]
    order: np.ndarray | None = None  # each schema column's place among the fields' columns
    ids: Column | None = None  # where they lie outside the table
    weights: Column | None = None
    notes: list[str] = field(default_factory=list)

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
    ids: Column | None = None
    weights: Column | None = None

    def set_weights(self, weights: Column | None, name: str | None) -> None:
        self.weights, self.weighted = weights, weights is not None
        if weights is None:
            return
        if weights.field.view.n_rows != self.n_samples or not weights.field.numeric:
            raise InputError(
                f"--weights {name} has {weights.field.view.n_rows:,} values of type "
                f"{weights.field.stored}, but {self.about.name} has {self.n_samples:,} rows; "
                "give one number a row"
            )
        self.files = self.files + weights.field.view.array.files()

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
        self.set_weights(table.weights or table.column(choice.weights), options.weights)
        return choice


class DenseSource(FileSource):
    def __init__(self, table: StoredTable, options: InputOptions, like: Description | None) -> None:
        self.n_samples, self.files = table.fields[0].view.n_rows, []
        owners, places = table.locate(self._choose(table, options, like).features)
        self._picks = []
        for owner in np.unique(owners):
            mine, item = np.flatnonzero(owners == owner), table.fields[owner]
            if not item.numeric:
                raise InputError(f"{self.about.name} holds {item.stored}, not real numbers")
            self._picks.append((item, _as_slice(places[mine]), _as_slice(mine)))
        self._views = list(dict.fromkeys(item.view for item, _, _ in self._picks))
        self._markers = options.na_numbers()
        types = [item.dtype() for item, _, _ in self._picks] + [np.float32] * bool(self._markers)
        self.dtype = np.result_type(*set(types))
        self.chunk_rows = max(1, *(view.chunk_rows for view in self._views))
        self.files += [path for view in self._views for path in view.array.files()]
        first, place, _ = self._picks[0]
        self._whole = len(self._picks) == 1 and isinstance(place, slice)
        self._whole &= first.width == self.n_features and first.member is None
        if len(first.view.row_shape) > 1:
            self.about.image_shape = first.view.row_shape

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._whole:
            return np.ascontiguousarray(
                self._masked(self._picks[0][0].read(start, stop)), self.dtype
            )
        # Stored rows may be far wider than the chosen columns, so they come a few at a time.
        rows = np.empty((stop - start, self.n_features), self.dtype)
        step = max(1, _STEP_BYTES // sum(view.row_bytes for view in self._views))
        for low in range(start, stop, step):
            high = min(low + step, stop)
            blocks = {view: view.read(low, high) for view in self._views}
            for item, places, targets in self._picks:
                values = item.decode(blocks[item.view], low)[:, places]
                rows[low - start : high - start, targets] = self._masked(values)
        return rows

    def locate(self, start: int, stop: int) -> Place | None:
        item = self._picks[0][0]
        view, array = item.view, item.view.array
        in_order = view.row_axes + view.feature_axes == tuple(range(len(array.shape)))
        plain = self._whole and in_order and not (self._markers or item.coding or item.gapped)
        if not (plain and isinstance(array, RawArray) and array.dtype == self.dtype):
            return None
        offset = array.offset + start * view.row_bytes
        place = Place(array.path, array.handles.descriptor(array.path), offset)
        return None if offset % self.dtype.itemsize else place

    def _masked(self, values: np.ndarray) -> np.ndarray:
        return mask_values(values, self._markers, self.dtype) if self._markers else values


@dataclass
class CompressedMatrix:
    """The three arrays of a sparse matrix. A line is a row of CSR, or a column of CSC."""

    origin: str
    data: Column
    indices: Column
    indptr: Column
    shape: tuple[int, int]  # lines × their length

    def __post_init__(self) -> None:
        self.dtype = working_dtype(self.data.field.dtype(), sparse=True)
        n_values, n_indices, n_starts = (column.field.view.n_rows for column in self.arrays())
        if n_starts != self.shape[0] + 1:
            raise self._damaged(f"indptr has {n_starts:,} entries, not {self.shape[0] + 1:,}")
        self.n_nonzero = int(self.indptr.read(n_starts - 1, n_starts)[0])
        if not 0 <= self.n_nonzero <= min(n_values, n_indices):
            raise self._damaged("indptr ends beyond data or indices")
        if self.indices.field.gapped or self.indptr.field.gapped:
            raise self._damaged("some of its indices were never written")
        if not self.data.field.numeric:
            raise InputError(f"{self.origin} holds {self.data.field.stored}, not real numbers")
        if self.shape[1] >= 1 << 31:
            raise InputError(f"{self.origin} has over 2**31 rows; store it as CSR, not CSC")

    def arrays(self) -> tuple[Column, Column, Column]:
        return self.data, self.indices, self.indptr

    def starts(self, start: int, stop: int) -> np.ndarray:
        indptr = self.indptr.read(start, stop + 1).astype(np.int64)
        if indptr[0] < 0 or indptr[-1] > self.n_nonzero or (np.diff(indptr) < 0).any():
            raise self._damaged("indptr does not rise steadily")
        return indptr

    def entries(self, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
        indices = self.indices.field.read(low, high).ravel()
        if high > low and not 0 <= indices.min() <= indices.max() < self.shape[1]:
            raise self._damaged(f"an index lies outside 0 to {self.shape[1] - 1:,}")
        data = self.data.field.read(low, high).ravel()
        return data.astype(self.dtype, copy=False), indices.astype(np.int32, copy=False)

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"the sparse matrix {self.origin} is damaged: {cause}; write it again")


class SparseSource(FileSource):
    """Sparse rows. A matrix stored by columns cannot be read until it has been transposed."""

    sparse = True

    def __init__(
        self,
        matrix: CompressedMatrix,
        by_columns: bool,
        table: StoredTable,
        options: InputOptions,
        like: Description | None,
    ) -> None:
        self.matrix, self.by_columns = matrix, by_columns
        self.n_samples, self.dtype = matrix.shape[by_columns], matrix.dtype
        self.n_nonzero = matrix.n_nonzero
        self.files = [path for item in matrix.arrays() for path in item.field.view.array.files()]
        choice = self._choose(table, options, like)
        self._features = None if choice.keeps_all(table.schema.width) else choice.features
        self._markers = options.na_numbers()

    def read(self, start: int, stop: int) -> Csr:
        indptr = self.matrix.starts(start, stop)
        data, indices = self.matrix.entries(int(indptr[0]), int(indptr[-1]))
        return self.finish(
            Csr(data, indices, indptr - indptr[0], (stop - start, self.matrix.shape[1]))
        )

    def finish(self, rows: Csr) -> Csr:
        """Stored rows with the user's choices applied."""
        if self._markers:
            rows = rows._replace(data=mask_values(rows.data, self._markers, self.dtype))
        return canonical(rows) if self._features is None else pick_sparse(rows, self._features)


class JoinedSource(FileSource):
    """Part files end to end. They have the same columns, and none is empty."""

    def __init__(self, parts: list[FileSource], about: Description) -> None:
        self._parts, self.about = parts, about
        self._firsts = np.cumsum([0] + [part.n_samples for part in parts])
        self.n_samples, self.n_features = int(self._firsts[-1]), parts[0].n_features
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.sparse, self.weighted = parts[0].sparse, parts[0].weighted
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

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        if self.weights is not None or not self.weighted:
            return super().read_weights(start, stop)
        pieces: list = [part.read_weights(*span) for part, *span in self._spans(start, stop)]
        return np.concatenate(pieces)

    def read_ids(self, start: int, stop: int) -> np.ndarray | None:
        if not self.about.has_ids:
            return None
        pieces: list = [part.read_ids(*span) for part, *span in self._spans(start, stop)]
        return np.concatenate(list(map(as_text, pieces)) if self._mixed_ids else pieces)


def as_text(ids: np.ndarray) -> np.ndarray:
    texts = np.empty(len(ids), object)
    texts[:] = [
        item.partition(b"\0")[0].decode(errors="replace") if isinstance(item, bytes) else str(item)
        for item in ids.tolist()
    ]
    return texts


def _as_slice(numbers: np.ndarray) -> slice | np.ndarray:
    """NumPy copies a slice much faster than the same list of columns."""
    adjacent = (np.diff(numbers) == 1).all()
    return slice(int(numbers[0]), int(numbers[-1]) + 1) if adjacent else numbers
