"""What the fields of a Parquet file hold, and their values as numbers."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hpcluster.source import Csr, densify
from hpcluster.store.inputs.arrow import (
    WrongLength,
    lengths_of,
    matrix_of,
    numbers_of,
    split_vectors,
    stored_type,
    validity,
)
from hpcluster.store.inputs.columns import Kind, Schema, canonical, is_identifier
from hpcluster.store.inputs.reader import Request
from hpcluster.store.inputs.vectors import Fields, common_length, wanted_vectors

_FIRST_ROWS = 64
_SPARK_MEMBERS = ["type", "size", "indices", "values"]
_SPARK_DENSE = 1
_MIN_SPARSE_LENGTH = 256
_MAX_SPARSE_SHARE = 0.1
_FLOAT = np.dtype(np.float64)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def storage_of(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and is_number(kind.value_type)


def _is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [member.name for member in kind] == _SPARK_MEMBERS


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def value_type(kind: pa.DataType) -> np.dtype:
    """The type of the numbers in a field of numbers or of vectors."""
    kind = storage_of(kind)
    if _is_text(kind) or _is_spark_vector(kind):
        return _FLOAT
    return stored_type(kind.value_type if _is_list(kind) else kind)


def fields_of(file: pq.ParquetFile, path: Path, partitions: list[str], request: Request) -> Fields:
    """The file's fields, followed by these columns from the names of its folders."""
    schema = file.schema_arrow
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    kinds: dict[int, Kind] = {}
    lengths: dict[int, int] = {}
    spelt: dict[int, int] = {}  # the lengths of vectors that are stored as text
    for number, field in enumerate(schema):
        kind = storage_of(field.type)
        if (field.name in index or is_identifier(field.name)) and not pa.types.is_nested(kind):
            kinds[number] = Kind.IDENTIFIER
        elif pa.types.is_boolean(kind):
            kinds[number] = Kind.OPTIONAL
        elif not is_number(kind):
            kinds[number] = Kind.TEXT
            if length := _first_length(file, field.name, kind):
                (spelt if _is_text(kind) else lengths)[number] = length
    names = schema.names + partitions
    stored = Schema(str(path), len(names), names, kinds)
    if not lengths or request.options.columns or request.like:
        lengths |= wanted_vectors(stored, spelt, request.options, request.like)
    return Fields(stored, lengths)


def _first_length(file: pq.ParquetFile, name: str, kind: pa.DataType) -> int:
    """That of the field's first vector, or 0 if it holds none."""
    if not (_is_list(kind) or _is_spark_vector(kind) or _is_text(kind)):
        return 0
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size
    for batch in file.iter_batches(_FIRST_ROWS, columns=[name], use_threads=False):
        column = getattr(batch[0], "storage", batch[0])
        if _is_text(kind):
            return common_length(filter(None, column.to_pylist()))
        found = _spark_lengths(column) if _is_spark_vector(kind) else lengths_of(column)
        if found.any():
            return int(found[found > 0][0])
    return 0


def is_sparse(file: pq.ParquetFile, name: str, length: int) -> bool:
    """Whether this field's vectors are stored as sparse, and are long and mostly zeros."""
    if length < _MIN_SPARSE_LENGTH or not _is_spark_vector(file.schema_arrow.field(name).type):
        return False
    column = next(file.iter_batches(_FIRST_ROWS, columns=[name], use_threads=False))[0]
    return lengths_of(column.flatten()[-1]).mean() < _MAX_SPARSE_SHARE * length


def dense_vectors(column: pa.Array, length: int, dtype: np.dtype) -> np.ndarray:
    column = getattr(column, "storage", column)
    if _is_spark_vector(column.type):
        rows = densify(sparse_vectors(column, length))
        rows[~validity(column)] = np.nan
        return rows
    if _is_text(storage_of(column.type)):
        column = split_vectors(column.cast(pa.string()))
        values = numbers_of(pc.ascii_trim_whitespace(column.flatten()), _FLOAT)
    else:
        values = numbers_of(column.flatten(), dtype)
    return matrix_of(column, values, length)


def _spark_lengths(column: pa.Array) -> np.ndarray:
    kinds, sizes, _, values = column.flatten()
    dense = numbers_of(kinds, _FLOAT) == _SPARK_DENSE
    sizes = np.nan_to_num(numbers_of(sizes, _FLOAT)).astype(np.int64)
    return np.where(dense, lengths_of(values), sizes)


def sparse_vectors(column: pa.Array, length: int) -> Csr:
    """Spark stores each row as dense or sparse, whichever is smaller. A null becomes one NaN."""
    kinds, _, listed, values = column.flatten()
    lengths, present = _spark_lengths(column), validity(column)
    if len(wrong := np.flatnonzero(present & (lengths != length))):
        raise WrongLength(int(wrong[0]), int(lengths[wrong[0]]))
    counts = np.where(present, lengths_of(values), 1)
    indptr = np.concatenate(([0], np.cumsum(counts)))
    indices = (np.arange(indptr[-1]) - np.repeat(indptr[:-1], counts)).astype(np.int32)
    sparse = present & (numbers_of(kinds, _FLOAT) != _SPARK_DENSE)
    stored = numbers_of(listed.flatten(), _FLOAT)
    if (lengths_of(listed) != counts * sparse).any() or not (
        (stored >= 0) & (stored < length)
    ).all():
        raise pa.ArrowInvalid("the indices of a sparse vector do not fit its values or its size")
    indices[np.repeat(sparse, counts)] = stored
    data = np.full(indptr[-1], np.nan)
    data[np.repeat(present, counts)] = numbers_of(values.flatten(), _FLOAT)
    return canonical(Csr(data, indices, indptr, (len(column), length)))


def texts_of(column: pa.Array) -> list[str]:
    """Identifiers of any type as text. Bytes are shown in hexadecimal, unless they are UTF-8."""
    if not (pa.types.is_fixed_size_binary(column.type) or hasattr(column, "storage")):
        try:
            return [text or "" for text in column.cast(pa.string()).to_pylist()]
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    items = column.to_pylist()
    return [it.hex() if isinstance(it, bytes) else "" if it is None else str(it) for it in items]
