"""Parquet: numeric columns, or one list column of embeddings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hpcluster.core.errors import InputError
from hpcluster.source import Description, working_dtype
from hpcluster.store.inputs.arrow import ids_of, numbers_of, side_by_side, stored_type
from hpcluster.store.inputs.columns import Choice, Kind, Schema, choose, is_identifier
from hpcluster.store.inputs.converted.stream import BATCH_BYTES, Batch, Spool, Stream, in_threads
from hpcluster.store.inputs.direct.fields import mask_values
from hpcluster.store.inputs.options import InputOptions

_BAND_COLUMNS = 128
_WHOLE_GROUP_BYTES = 1 << 27


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Buffered, so that memory does not grow with the size of a row group.
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path}, which may be cut short: {error}") from error


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _is_vector(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and _is_number(kind.value_type)


def _storage(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _vector_length(file: pq.ParquetFile, name: str) -> int:
    for batch in file.iter_batches(64, columns=[name]):
        column = getattr(batch[0], "storage", batch[0])
        if length := next(filter(None, pc.list_value_length(column).to_pylist()), 0):
            return length
    return 0


def _has_nulls(file: pq.ParquetFile, name: str) -> bool:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    counts = (c.statistics for c in chunks if c.path_in_schema.startswith(name))
    return any(not (item and item.has_null_count and item.null_count == 0) for item in counts)


class _Reader:
    def __init__(self, path: Path, file: pq.ParquetFile) -> None:
        self._path, self._fields = path, file.schema_arrow
        self._lengths: dict[str, int] = {}  # of the list columns
        self._places: list[tuple[str, int | None]] = []  # each column's field, and index in a list
        index = (self._fields.pandas_metadata or {}).get("index_columns", [])
        kinds = {}
        for field in self._fields:
            kind = _storage(field.type)
            if _is_vector(kind) and (length := _vector_length(file, field.name)):
                self._lengths[field.name] = length
                self._places += [(field.name, place) for place in range(length)]
                continue
            if (field.name in index or is_identifier(field.name)) and not pa.types.is_nested(kind):
                kinds[len(self._places)] = Kind.IDENTIFIER
            elif pa.types.is_boolean(kind):
                kinds[len(self._places)] = Kind.OPTIONAL
            elif not _is_number(kind):
                kinds[len(self._places)] = Kind.TEXT
            self._places.append((field.name, None))
        if self._lengths:  # beside embeddings, single numbers are labels or metadata
            singles = (c for c, (_, place) in enumerate(self._places) if place is None)
            kinds = dict.fromkeys(singles, Kind.OPTIONAL) | kinds
        names = [name if place is None else f"{name}[{place}]" for name, place in self._places]
        self.schema = Schema(str(path), len(names), names, kinds)

    def stream(
        self, file: pq.ParquetFile, choice: Choice, options: InputOptions, scratch: Path
    ) -> Stream:
        self._markers, names = options.na_numbers(), self._fields_of(choice.features.tolist())
        types = {self._type_of(name) for name in names}
        narrow = types == {np.dtype(np.uint8)} and not self._markers
        if not narrow or any(_has_nulls(file, name) for name in names):
            types.add(np.dtype(np.float32))
        self._dtype = np.result_type(*types)
        if choice.weights is not None:
            self._type_of(self._places[choice.weights][0])
        batches = self._batches(choice, scratch)
        return Stream(
            choice.about, len(choice.features), self._dtype, batches, False, file.metadata.num_rows
        )

    def lists_in(self, choice: Choice) -> list[str]:
        return [name for name in self._fields_of(choice.features.tolist()) if name in self._lengths]

    def _type_of(self, name: str) -> np.dtype:
        if len(self._fields.get_all_field_indices(name)) > 1:
            raise InputError(f"{self._path} has two columns named {name!r}; rename one")
        kind = _storage(self._fields.field(name).type)
        kind = kind.value_type if name in self._lengths else kind
        if not (_is_number(kind) or pa.types.is_boolean(kind)):
            raise InputError(f"column {name} of {self._path} is not numeric; choose others")
        return working_dtype(stored_type(kind))

    def _fields_of(self, columns: list[int | None]) -> list[str]:
        return list(dict.fromkeys(self._places[c][0] for c in columns if c is not None))

    def _batches(self, choice: Choice, scratch: Path) -> Iterator[Batch]:
        names = self._fields_of(choice.features.tolist())
        row_bytes = sum(self._lengths.get(name, 1) for name in names) * self._dtype.itemsize
        with _opened(self._path) as file:
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            largest = max(group.total_byte_size for group in groups)
            if len(names) <= _BAND_COLUMNS or largest <= _WHOLE_GROUP_BYTES:
                step = min(max(16, BATCH_BYTES // row_bytes), 1 << 18)
                yield from self._read(file, choice, step, None, 0)
                return
            # Arrow holds megabytes of pages for each open column, so only some are open at once.
            cuts = range(_BAND_COLUMNS, len(choice.features), _BAND_COLUMNS)
            bands = [replace(choice, features=part) for part in np.split(choice.features, cuts)]
            bands[1:] = [replace(band, weights=None, ids=None) for band in bands[1:]]
            step, first = max(16, 4 * BATCH_BYTES // row_bytes), 0
            for number, group in enumerate(groups):
                spool = Spool(scratch)
                kept = [
                    list(map(spool.add, self._read(file, band, step, [number], first)))
                    for band in bands
                ]
                for pieces in zip(*kept, strict=True):
                    parts = [spool[piece] for piece in pieces]
                    yield parts[0]._replace(rows=np.hstack([part.rows for part in parts]))
                first += group.num_rows

    def _read(
        self, file: pq.ParquetFile, choice: Choice, step: int, groups: list[int] | None, first: int
    ) -> Iterator[Batch]:
        names = self._fields_of([*choice.features.tolist(), choice.weights, choice.ids])
        batches = _numbered(file.iter_batches(step, groups, names), first)
        return in_threads(lambda numbered: self._convert(choice, *numbered), batches)

    def _convert(self, choice: Choice, first: int, batch: pa.RecordBatch) -> Batch:
        lists = {
            name: self._vectors(batch[name], name, first)
            for name in batch.schema.names
            if name in self._lengths
        }

        def numbers(column: int, dtype: np.dtype) -> np.ndarray:
            name, place = self._places[column]
            values = numbers_of(batch[name], dtype) if place is None else lists[name][:, place]
            return mask_values(values, self._markers, dtype) if self._markers else values

        features, weights, ids = choice.features, choice.weights, choice.ids
        name, place = self._places[features[0]]
        whole_list = place == 0 and self._lengths[name] == len(features)
        if whole_list and (np.diff(features) == 1).all() and not self._markers:
            rows = lists[name]
        else:
            columns = [numbers(column, self._dtype) for column in features.tolist()]
            rows = side_by_side(columns, self._dtype)
        return Batch(
            rows,
            None if weights is None else numbers(weights, np.dtype(float)),
            None if ids is None else ids_of(batch[self._places[ids][0]], str(self._path)),
        )

    def _vectors(self, column: pa.Array, name: str, first: int) -> np.ndarray:
        column, length = getattr(column, "storage", column), self._lengths[name]
        lengths = numbers_of(pc.list_value_length(column), np.dtype(float))
        present = ~np.isnan(lengths)
        if len(wrong := np.flatnonzero(present & (lengths != length))):
            raise InputError(
                f"row {first + wrong[0]} of {self._path} has {lengths[wrong[0]]:.0f} values in "
                f"{name}, where the first has {length}; all must have the same number"
            )
        values = numbers_of(column.flatten(), self._dtype).reshape(-1, length)
        if present.all():
            return values
        rows = np.full((len(column), length), np.nan, self._dtype)
        rows[present] = values
        return rows


def _numbered(
    batches: Iterator[pa.RecordBatch], first: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        yield first, batch
        first += len(batch)


def parquet_stream(
    path: Path, options: InputOptions, like: Description | None, scratch: Path
) -> Stream | None:
    with _opened(path) as file:
        if file.metadata.num_rows == 0:
            return None
        reader = _Reader(path, file)
        choice = choose(reader.schema, options, like)
        if len(lists := reader.lists_in(choice)) > 1 and not (options.columns or like):
            raise InputError(
                f"{path} has several list columns ({', '.join(lists)}); choose with --columns"
            )
        return reader.stream(file, choice, options, scratch)
