"""Dataclasses of arrays as the flat names that checkpoints and result files hold."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def stored_as(name: str) -> Any:
    """Declares a field that files hold under another name."""
    return dataclasses.field(metadata={"stored": name})


def _path(field: dataclasses.Field, prefix: str) -> str:
    return prefix + field.metadata.get("stored", field.name)


def flatten(record: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Each field as an array under its path, such as mixture/means."""
    arrays: dict[str, np.ndarray] = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if dataclasses.is_dataclass(value):
            arrays |= flatten(value, _path(field, prefix) + "/")
        else:
            arrays[_path(field, prefix)] = np.array(value)
    return arrays


def restore(kind: type[T], arrays: Mapping[str, Any], prefix: str = "") -> T:
    """The record that `flatten` was given, sharing no memory with `arrays`."""
    fields: dict[str, Any] = {}
    hints = typing.get_type_hints(kind)
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        name, hint = field.name, hints[field.name]
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            fields[name] = restore(hint, arrays, _path(field, prefix) + "/")
        else:
            value = np.array(arrays[_path(field, prefix)], order="C")
            fields[name] = value if hint is np.ndarray else hint(value)
    return kind(**fields)
