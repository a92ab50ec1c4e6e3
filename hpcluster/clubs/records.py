"""Dataclasses of arrays as the flat names that checkpoints and result files hold."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def flatten(record: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Each field as an array under its path, such as blocks/low."""
    arrays: dict[str, np.ndarray] = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if dataclasses.is_dataclass(value):
            arrays |= flatten(value, f"{prefix}{field.name}/")
        else:
            arrays[prefix + field.name] = np.array(value)
    return arrays


def restore(kind: type[T], arrays: Mapping[str, Any], prefix: str = "") -> T:
    """The record that `flatten` was given, sharing no memory with `arrays`."""
    fields: dict[str, Any] = {}
    for name, hint in typing.get_type_hints(kind).items():
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            fields[name] = restore(hint, arrays, f"{prefix}{name}/")
        else:
            value = np.array(arrays[prefix + name], order="C")
            fields[name] = value if hint is np.ndarray else hint(value)
    return kind(**fields)
