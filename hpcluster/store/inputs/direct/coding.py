"""How stored values stand for numbers: missing-value markers, packing, and bfloat16."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcluster.source import working_dtype

# NumPy has no bfloat16, and the libraries that add it save it as two opaque bytes.
BFLOAT16 = np.dtype("V2")
# What netCDF writes for a missing value of a variable that sets no _FillValue.
_NETCDF_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" or dtype == BFLOAT16


def text_of(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


@dataclass
class Coding:
    """How stored values stand for numbers, as the CF conventions of netCDF describe it."""

    unsigned: bool = False
    missing: list[np.generic] = field(default_factory=list)
    low: np.generic | None = None
    high: np.generic | None = None
    scale: np.generic | None = None
    offset: np.generic | None = None

    def dtype(self, stored: np.dtype) -> np.dtype:
        factors = [factor for factor in (self.scale, self.offset) if factor is not None]
        return working_dtype(np.result_type(stored, np.float32, *factors))

    def decode(self, stored: np.ndarray) -> np.ndarray:
        if self.unsigned:
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        absent = np.zeros(stored.shape, bool)
        for value in self.missing:
            absent |= stored == value
        if self.low is not None:
            absent |= stored < self.low
        if self.high is not None:
            absent |= stored > self.high
        values = stored.astype(self.dtype(stored.dtype))
        values[absent] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def numbers_of(stored: np.ndarray, coding: Coding | None) -> np.ndarray:
    """What stored values stand for."""
    if stored.dtype == BFLOAT16:  # the upper half of a float32
        return np.left_shift(stored.view("<u2"), 16, dtype=np.uint32).view(np.float32)
    return stored if coding is None else coding.decode(stored)


def coding_of(stored: np.dtype, attributes: Mapping[str, Any], netcdf: bool) -> Coding | None:
    """The fill values, valid range, scale and offset that the attributes give, if any."""
    if stored.kind not in "iuf":
        return None
    unsigned = stored.kind == "i" and text_of(attributes.get("_Unsigned", "")).lower() == "true"
    unsigned_type = f"u{stored.itemsize}"

    def numbers(name: str) -> np.ndarray:
        values = np.ravel(attributes.get(name, []))
        return values if values.dtype.kind in "iuf" else np.empty(0)

    def packed(name: str) -> list:
        values = numbers(name)
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(unsigned_type if unsigned else stored)
        if stored.kind == "f" or (unsigned and values.dtype.kind == "i"):
            return list(cast)
        # Limits that the stored integers cannot hold are in unpacked units; netCDF4 ignores them.
        return list(values) if values.dtype.kind != "f" or (cast == values).all() else []

    missing = packed("_FillValue")
    if not missing and netcdf and stored.str[1:] in _NETCDF_FILLS:
        fill = np.array(_NETCDF_FILLS[stored.str[1:]], stored)
        missing = [fill.astype(unsigned_type)[()] if unsigned else fill[()]]
    missing = [value for value in missing + packed("missing_value") if not np.isnan(value)]
    low, high = [*packed("valid_min"), None][0], [*packed("valid_max"), None][0]
    if len(valid := packed("valid_range")) == 2:
        low, high = valid
    scale, offset = ([*numbers(name), None][0] for name in ("scale_factor", "add_offset"))
    coding = Coding(unsigned, missing, low, high, scale, offset)
    return None if coding == Coding() else coding
