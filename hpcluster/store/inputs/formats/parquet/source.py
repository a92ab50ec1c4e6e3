"""One Parquet file as a source that any rank reads in place."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hpcluster.core.errors import InputError
from hpcluster.source import Rows, no_rows, stack_rows, working_dtype
from hpcluster.store.inputs.arrow import WrongLength, numbers_of
from hpcluster.store.inputs.columns import Choice, pick_sparse
from hpcluster.store.inputs.converted.stream import Batch, Spool, Stream, batch_of
from hpcluster.store.inputs.direct.dense import StoredCodebook
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.direct.sources import FileSource
from hpcluster.store.inputs.formats.parquet import fields as stored
from hpcluster.store.inputs.formats.parquet.cursors import Cursors, Run, damage_named, open_file
from hpcluster.store.inputs.formats.parquet.footers import count_values, may_hold_nulls
from hpcluster.store.inputs.partitions import partition_values
from hpcluster.store.inputs.reader import Opened, Request
from hpcluster.store.inputs.vectors import Fields, Selection, side_by_side

_BATCH_BYTES = 1 << 21  # decoded at a time
_MIN_BATCH_ROWS = 1 << 10  # of several fields, each of which costs some microseconds a batch
_MAX_BATCH_ROWS = 1 << 16
_RUN_BYTES = 1 << 23  # smaller row groups are decoded together
_PAGE_BYTES = 5 << 19  # what Arrow holds for each open column: a dictionary and a page, decoded
_MIN_OPEN_COLUMNS = 16
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_FLOAT = np.dtype(np.float64)


@dataclass
class _Plan:
    """What is read from files of one schema."""

    fields: Fields
    choice: Choice
    features: Selection
    weights: Selection | None
    types: set[np.dtype]  # of the chosen numbers, as stored
    sparse: bool

    def names(self, selection: Selection) -> list[str]:
        return [self.name(field) for field in selection.scalars + selection.vectors]

    def name(self, field: int) -> str:
        return (self.fields.stored.names or [])[field]


class Opener:
    """Opens the parts of one input, which share their cursors, and their plan where they can."""

    def __init__(self, cache_bytes: int) -> None:
        self._cursors = Cursors(cache_bytes)
        self._known: tuple[pa.Schema, list[str], _Plan] | None = None

    def open(self, path: Path, request: Request) -> Opened | None:
        with damage_named(path), open_file(path) as file:
            if file.metadata.num_rows == 0:
                return None
            schema, partitions = file.schema_arrow, _named_partitions(file, path, request)
            if self._known is None or self._known[:2] != (schema, list(partitions)):
                self._known = schema, list(partitions), _plan(file, path, list(partitions), request)
            source = ParquetSource(path, file, self._known[2], partitions, self._cursors, request)
        n_open = max(_MIN_OPEN_COLUMNS, request.options.cache_bytes // _PAGE_BYTES)
        if source.n_fields > n_open and source.longest_run_bytes > n_open * _PAGE_BYTES:
            return source.in_bands(n_open, request.scratch)
        return source


def _named_partitions(file: pq.ParquetFile, path: Path, request: Request) -> dict[str, float]:
    """The folders' values, for those of their names that the user asks for."""
    options, like = request.options, request.like
    values = partition_values(path)
    if not values:
        return {}
    asked = [*options.columns, *options.exclude, options.weights, *((like and like.columns) or ())]
    wanted = {name.casefold() for name in asked if name} - {
        name.casefold() for name in file.schema_arrow.names
    }
    found = {}
    for name, value in values.items():
        if name.casefold() in wanted:
            try:
                unused = name.casefold() in map(str.casefold, options.exclude)
                found[name] = np.nan if unused or value == _HIVE_NULL else float(value)
            except ValueError:
                raise InputError(f"{name}={value} in {path} is not numeric") from None
    return found


def _plan(file: pq.ParquetFile, path: Path, partitions: list[str], request: Request) -> _Plan:
    schema, fields = file.schema_arrow, stored.fields_of(file, path, partitions, request)
    choice = fields.choose(request.options, request.like)
    features = fields.select(choice.features)
    weights = None if choice.weights is None else fields.select(np.array([choice.weights]))

    def type_of(field: int) -> np.dtype:
        if field >= len(schema):
            return _FLOAT
        name, kind = schema.field(field).name, stored.storage_of(schema.field(field).type)
        if len(schema.get_all_field_indices(name)) > 1:
            raise InputError(f"{path} has two columns named {name!r}; rename one")
        if not (field in fields.lengths or stored.is_number(kind) or pa.types.is_boolean(kind)):
            raise InputError(f"column {name} of {path} is not numeric; choose others")
        return stored.value_type(kind)

    if weights is not None:
        type_of(*weights.scalars, *weights.vectors)
    types = set(map(type_of, features.scalars + features.vectors))
    sparse = not features.scalars and len(features.vectors) == 1
    if sparse:
        (field,) = features.vectors
        sparse = stored.is_sparse(file, schema.field(field).name, fields.lengths[field])
    return _Plan(fields, choice, features, weights, types, sparse)


class ParquetSource(FileSource):
    def __init__(
        self,
        path: Path,
        file: pq.ParquetFile,
        plan: _Plan,
        partitions: dict[str, float],
        cursors: Cursors,
        request: Request,
    ) -> None:
        self._path, self._plan, self._partitions, self._cursors = path, plan, partitions, cursors
        self._markers, footer = request.options.na_numbers(), file.metadata
        self.about = replace(plan.choice.about, name=str(path), notes=[*plan.choice.about.notes])
        self.files, self.n_features = [path], len(plan.choice.features)
        self.sparse, self.weighted = plan.sparse, plan.weights is not None
        names = plan.names(plan.features)
        self.n_fields, self.dtype = len(names), np.result_type(*map(working_dtype, plan.types))
        narrow = np.result_type(*plan.types)
        has_gaps = (
            narrow.kind != "f" and narrow.itemsize <= 2 and may_hold_nulls(path, footer, names)
        )
        if has_gaps or self._markers:
            self.dtype = np.result_type(self.dtype, np.float32)
        if narrow.itemsize < min(self.dtype.itemsize, 4) and not has_gaps:
            self.codebook = StoredCodebook(narrow, None, self._markers, self.dtype)
        self._narrow, self.may_hold_nan = narrow, self.dtype.kind == "f" and not self.sparse

        counts = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]
        self.n_samples = sum(counts)
        if self.n_samples != footer.num_rows or min(counts) < 0:
            raise pa.ArrowInvalid("its row groups do not add up to its rows")
        n_values = self.n_samples * self._width(plan.features)
        if self.sparse:
            n_values = self.n_nonzero = count_values(path, footer, names[0] + ".values")
        self._row_bytes = self.dtype.itemsize * max(1, n_values // self.n_samples)
        self._groups, self._firsts = _runs(counts, _RUN_BYTES // self._row_bytes)
        lengths = np.diff(self._firsts)
        self.longest_run_bytes = int(lengths.max()) * self._row_bytes
        if len(set(lengths[:-1])) <= 1:
            self.chunk_rows = int(lengths[0])
        self._id_name, self._id_type = None, np.dtype(object)
        if plan.choice.ids is not None:
            self._id_name = plan.name(plan.fields.field_of(plan.choice.ids))
            self._id_type = _id_type(path, file, self._id_name)

    def read(self, start: int, stop: int) -> Rows:
        if not self.sparse:
            return self._dense(self._plan.features, self.dtype, start, stop)
        pieces = [no_rows(self.n_features, self.dtype, sparse=True)]
        selection = self._plan.features
        for first, batch in self._batches(self._plan.names(selection), start, stop):
            with self._vector_faults(selection.vectors[0], first):
                rows = stored.sparse_vectors(batch[0], self._width(selection))
            rows = rows._replace(data=self._masked(rows.data, self.dtype))
            pieces.append(rows if selection.order is None else pick_sparse(rows, selection.order))
        return stack_rows(pieces)

    def read_codes(self, start: int, stop: int) -> np.ndarray:
        rows = self._dense(self._plan.features, self._narrow, start, stop, masked=False)
        return rows.view(f"u{self._narrow.itemsize}")

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        if self._plan.weights is None:
            return super().read_weights(start, stop)
        return self._dense(self._plan.weights, _FLOAT, start, stop).ravel()

    def read_ids(self, start: int, stop: int) -> np.ndarray | None:
        if self._id_name is None:
            return None
        ids = np.empty(stop - start, self._id_type)
        for first, batch in self._batches([self._id_name], start, stop):
            with damage_named(self._path):
                column, place = batch[0], ids[first - start :][: len(batch)]
                place[:] = (
                    stored.texts_of(column)
                    if ids.dtype.hasobject
                    else numbers_of(column, ids.dtype)
                )
        return ids

    def in_bands(self, n_open: int, scratch: Path) -> Stream:
        """For more columns than can be open at once. Each band passes through a scratch file."""
        features = self._plan.choice.features
        parts = np.split(features, range(n_open, len(features), n_open))
        bands = list(map(self._plan.fields.select, parts))
        step = max(1, 4 * _RUN_BYTES // self._row_bytes)

        def batches() -> Iterator[Batch]:
            for first, end in itertools.pairwise(self._firsts.tolist()):
                spool, starts = Spool(scratch), range(first, end, step)
                kept = [
                    [
                        spool.add(self._dense(band, self.dtype, at, min(at + step, end)))
                        for at in starts
                    ]
                    for band in bands
                ]
                for start, *pieces in zip(starts, *kept, strict=True):
                    yield batch_of(self, np.hstack([spool[piece] for piece in pieces]), start)

        return Stream(
            self.about, self.n_features, self.dtype, batches(), False, self.n_samples, 0, self.files
        )

    def _width(self, selection: Selection) -> int:
        lengths = self._plan.fields.lengths
        return len(selection.scalars) + sum(lengths[field] for field in selection.vectors)

    def _batches(
        self, names: list[str], start: int, stop: int, row_bytes: int = 0
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The rows in pieces, each with the number of its first row."""
        step = _BATCH_BYTES // (row_bytes or self._row_bytes)
        step = min(max(step, 1 if len(names) == 1 else _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)
        while start < stop:
            number = int(np.searchsorted(self._firsts, start, side="right")) - 1
            first, end = self._firsts[number : number + 2].tolist()
            run = Run(self._path, self._groups[number], end - first, tuple(names), step)
            with damage_named(self._path):
                batches = self._cursors.read(run, start - first, min(stop, end) - first)
            while batches:
                batch = batches.pop(0)
                yield start, batch
                start += len(batch)

    def _dense(
        self, selection: Selection, dtype: np.dtype, start: int, stop: int, masked: bool = True
    ) -> np.ndarray:
        plan, width = self._plan, self._width(selection)
        rows = np.empty(
            (stop - start, width if selection.order is None else len(selection.order)), dtype
        )
        names = [name for name in plan.names(selection) if name not in self._partitions]
        for first, batch in self._batches(names, start, stop, width * dtype.itemsize):
            with damage_named(self._path):
                columns = [self._scalars(batch, field, dtype) for field in selection.scalars]
            vectors = [self._vectors(batch, field, dtype, first) for field in selection.vectors]
            if masked:
                columns = [self._masked(values, dtype) for values in columns]
                vectors = [self._masked(values, dtype) for values in vectors]
            scalars = side_by_side(columns, dtype) if columns else None
            rows[first - start :][: len(batch)] = selection.rows(scalars, vectors)
        return rows

    def _scalars(self, batch: pa.RecordBatch, field: int, dtype: np.dtype) -> np.ndarray:
        name = self._plan.name(field)
        if name in self._partitions:
            return np.full(len(batch), self._partitions[name])
        return numbers_of(batch[name], dtype)

    def _vectors(
        self, batch: pa.RecordBatch, field: int, dtype: np.dtype, first: int
    ) -> np.ndarray:
        with self._vector_faults(field, first):
            column, length = batch[self._plan.name(field)], self._plan.fields.lengths[field]
            return stored.dense_vectors(column, length, dtype)

    def _masked(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return mask_values(values, self._markers, dtype) if self._markers else values

    @contextmanager
    def _vector_faults(self, field: int, first: int) -> Iterator[None]:
        try:
            with damage_named(self._path):
                yield
        except WrongLength as wrong:
            raise InputError(
                f"row {first + wrong.row} of {self._path} has {wrong.length} values in "
                f"{self._plan.name(field)}, where the first has "
                f"{self._plan.fields.lengths[field]}; all must have the same number"
            ) from None


def _runs(counts: list[int], least_rows: int) -> tuple[list[range], np.ndarray]:
    """Row groups joined into runs of at least so many rows, and each run's first row."""
    groups: list[range] = []
    firsts, n_rows = [0], 0
    for number, count in enumerate(counts):
        n_rows += count
        if n_rows - firsts[-1] >= max(1, least_rows) or number == len(counts) - 1:
            groups.append(range(groups[-1].stop if groups else 0, number + 1))
            firsts.append(n_rows)
    return groups, np.array(firsts)


def _id_type(path: Path, file: pq.ParquetFile, name: str) -> np.dtype:
    """Integers if all the identifiers are, and otherwise text."""
    kind = file.schema_arrow.field(file.schema_arrow.get_all_field_indices(name)[0]).type
    if not pa.types.is_integer(kind):
        return np.dtype(object)
    if may_hold_nulls(path, file.metadata, [name]):
        batches = file.iter_batches(columns=[name], use_threads=False)
        if any(batch[0].null_count for batch in batches):
            return np.dtype(object)
    return np.dtype(np.uint64 if kind == pa.uint64() else np.int64)
