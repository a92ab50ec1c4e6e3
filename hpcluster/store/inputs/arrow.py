"""Arrow's columns as NumPy rows and identifiers.

Arrow's own conversions import pandas where it is installed, which takes longer than a small job,
so these work on the buffers.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcluster.core.errors import InputError

_MAX_ID_BYTES = 4096
_BRACKETS = "[]{}"


class WrongLength(Exception):
    """One row's vector is not as long as the others."""

    def __init__(self, row: int, length: int) -> None:
        self.row, self.length = row, length


def numbers_of(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    """With NaN for null. Columns that need no conversion keep their own type."""
    if column.null_count or not (
        pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    ):
        column = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    values = _view(column)
    if column.null_count and values.dtype.kind != "f":
        raise pa.ArrowInvalid("it has nulls where its statistics say that there are none")
    return np.where(validity(column), values, np.nan) if column.null_count else values


def validity(column: pa.Array) -> np.ndarray:
    """Whether each value is not null."""
    if not column.null_count:
        return np.ones(len(column), bool)
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def lengths_of(lists: pa.Array) -> np.ndarray:
    """With 0 for null."""
    return np.nan_to_num(numbers_of(pc.list_value_length(lists), np.dtype(float))).astype(np.int64)


def matrix_of(lists: pa.Array, values: np.ndarray, length: int) -> np.ndarray:
    """A row for each list, made of their flattened `values`. A null or empty list is missing."""
    lengths = lengths_of(lists)
    present = lengths > 0
    if len(wrong := np.flatnonzero(present & (lengths != length))):
        raise WrongLength(int(wrong[0]), int(lengths[wrong[0]]))
    if present.all():
        return values.reshape(-1, length)
    rows = np.full((len(lists), length), np.nan, np.result_type(values.dtype, np.float16))
    rows[present] = values.reshape(-1, length)
    return rows


def split_vectors(texts: pa.Array) -> pa.Array:
    """Texts such as "[0.1, 0.2]" or "[0.1 0.2]" as lists of texts. Empty ones become null."""
    bare = pc.ascii_trim(texts, _BRACKETS + " \t\r\n")
    bare = pc.if_else(pc.binary_length(bare).cast(pa.bool_()), bare, pa.nulls(len(bare), bare.type))
    if pc.match_substring(bare, ",").true_count:
        return pc.split_pattern(bare, ",")
    return pc.ascii_split_whitespace(bare)


def strings(texts: list[str]) -> pa.Array:
    """`pa.array(texts)`."""
    encoded = list(map(str.encode, texts))
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = map(pa.py_buffer, (offsets, b"".join(encoded)))
    return pa.StringArray.from_buffers(len(texts), *buffers)


def column_of(values: np.ndarray) -> pa.Array:
    """`pa.array(values, from_pandas=True)`, of numbers or str objects. NaN becomes null."""
    if values.dtype.kind == "O":
        return strings(values.tolist())
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    present = None
    if values.dtype.kind == "f" and (absent := np.isnan(values)).any():
        present = pa.py_buffer(np.packbits(~absent, bitorder="little"))
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [present, pa.py_buffer(values)])


def take(column: pa.Array, places: np.ndarray) -> pa.Array:
    """`column.take(places)`."""
    buffer = pa.py_buffer(np.ascontiguousarray(places, np.int64))
    return column.take(pa.Array.from_buffers(pa.int64(), places.size, [None, buffer]))


def stored_type(kind: pa.DataType) -> np.dtype:
    """The NumPy type that holds a numeric Arrow type."""
    if pa.types.is_boolean(kind):
        return np.dtype(np.uint8)
    if pa.types.is_decimal(kind):
        return np.dtype(np.float64)
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{letter}{kind.bit_width // 8}")


def _view(column: pa.Array) -> np.ndarray:
    dtype = stored_type(column.type)
    if len(column) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def ids_of(texts: pa.Array, origin: str) -> np.ndarray:
    """Integers where nothing is lost by that, and otherwise the text as bytes."""
    texts = pc.ascii_trim_whitespace(texts)
    try:
        texts[:16].cast(pa.int64())  # a failing cast is slow, as it goes on to the end
        numbers = texts.cast(pa.int64())
        if numbers.cast(pa.string()).equals(texts):
            return _view(numbers).copy()
    except pa.ArrowInvalid:
        pass
    width = pc.max(pc.binary_length(texts)).as_py() or 1
    if width > _MAX_ID_BYTES:
        raise InputError(
            f"an identifier in {origin} is longer than the limit of {_MAX_ID_BYTES} bytes; "
            "leave its column out with --exclude"
        )
    padded = pc.ascii_rpad(texts, width, "\0")
    return np.frombuffer(padded.buffers()[2] or b"", f"S{width}", len(padded)).copy()
