"""Arrow's columns as NumPy rows and identifiers."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcluster.core.errors import InputError

_BAND = 32
_MAX_ID_BYTES = 4096


def numbers_of(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    """With NaN for null. Read from the buffers, as Arrow's own conversion imports pandas."""
    if column.null_count or not (
        pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    ):
        column = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    values = _view(column)
    if column.null_count:
        bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
        values = np.where(bits[column.offset : column.offset + len(column)], values, np.nan)
    return values


def strings(texts: list[str]) -> pa.Array:
    """`pa.array(texts)`, without its import of pandas."""
    encoded = list(map(str.encode, texts))
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = map(pa.py_buffer, (offsets, b"".join(encoded)))
    return pa.StringArray.from_buffers(len(texts), *buffers)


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


def side_by_side(columns: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Columns as rows. Many are transposed a band at a time, which the cache favours."""
    if len(columns) <= _BAND:
        return np.stack(columns, axis=1, dtype=dtype)
    rows = np.empty((len(columns[0]), len(columns)), dtype)
    for start in range(0, len(columns), _BAND):
        rows[:, start : start + _BAND] = np.array(columns[start : start + _BAND], dtype).T
    return rows


def ids_of(column: pa.Array, origin: str) -> np.ndarray:
    """Integers where nothing is lost by that, and otherwise the text as bytes."""
    if pa.types.is_integer(column.type) and not column.null_count:
        return _view(column).astype(np.uint64 if column.type == pa.uint64() else np.int64)
    if pa.types.is_fixed_size_binary(column.type) or isinstance(column.type, pa.BaseExtensionType):
        texts = [
            item.hex() if isinstance(item, bytes) else str(item) for item in column.to_pylist()
        ]
        return np.array(texts, "S")
    text = pc.ascii_trim_whitespace(column.cast(pa.string()))
    try:
        text[:16].cast(pa.int64())  # a failing cast is slow, as it goes on to the end
        numbers = text.cast(pa.int64())
        if not text.null_count and numbers.cast(pa.string()).equals(text):
            return _view(numbers).copy()
    except pa.ArrowInvalid:
        pass
    if text.null_count:
        text = text.fill_null("")
    width = pc.max(pc.binary_length(text)).as_py() or 1
    if width > _MAX_ID_BYTES:
        raise InputError(
            f"an identifier in {origin} is longer than the limit of {_MAX_ID_BYTES} bytes; "
            "leave its column out with --exclude"
        )
    padded = pc.ascii_rpad(text, width, "\0")
    return np.frombuffer(padded.buffers()[2] or b"", f"S{width}", len(padded)).copy()
