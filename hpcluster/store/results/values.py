"""Values as HDF5 and JSON hold them."""

from __future__ import annotations

import json
from typing import Any

import h5py
import numpy as np


def storable(values: Any) -> Any:
    """Text as HDF5 holds it: UTF-8 without NUL. Anything else is unchanged."""
    if isinstance(values, str):
        return values.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    if isinstance(values, np.ndarray) and values.dtype.kind in "OUT":
        texts = list(map(str, values.ravel().tolist()))
        if storable(joined := "".join(texts)) != joined:
            texts = list(map(storable, texts))
        return np.array(texts, h5py.string_dtype()).reshape(values.shape)
    return values


def to_json(value: Any) -> str:
    """Strict JSON, in which NaN and infinity are null."""

    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.dumps(json.loads(json.dumps(value, default=plain), parse_constant=lambda _: None))


def encoded(texts: np.ndarray) -> list[bytes]:
    """Each text as the bytes that `storable` would store."""
    items = list(map(str, texts.tolist()))
    joined = "\0".join(items).encode(errors="backslashreplace").split(b"\0")
    return joined if len(joined) == len(items) else [storable(item).encode() for item in items]


def decoded(stored: np.ndarray) -> np.ndarray:
    """Stored text, of fixed or varying length, as str objects. Numbers are unchanged."""
    if stored.dtype.kind not in "OS":
        return stored
    texts = np.empty(stored.size, object)
    if stored.size:
        texts[:] = b"\0".join(stored.ravel().tolist()).decode().split("\0")
    return texts.reshape(stored.shape)
