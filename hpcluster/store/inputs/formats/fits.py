"""FITS tables and images. Astropy reads their headers, and each rank its own rows."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.shard.memory.needs import require_room
from hpcluster.source import working_dtype
from hpcluster.store.inputs.columns import Kind, is_identifier
from hpcluster.store.inputs.converted.stream import stream_of
from hpcluster.store.inputs.direct.arrays import MemoryArray, RawArray, StoredArray
from hpcluster.store.inputs.direct.coding import Coding
from hpcluster.store.inputs.direct.dense import DenseSource
from hpcluster.store.inputs.direct.fields import Field, RowView, feature_axes, row_view
from hpcluster.store.inputs.direct.handles import damage_named
from hpcluster.store.inputs.direct.tables import Member, matrix_table, member_table
from hpcluster.store.inputs.reader import Opened, Reader, Request

_IMAGE_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_NO_NUMBERS = "AXCMPQ"  # text, bits, complex numbers and arrays of varying length


class _Logical(Coding):
    """The bytes T and F, or 0 for a missing value."""

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return np.where(stored == 0, np.float32(np.nan), stored == ord("T"))


@dataclass
class _Unsigned(Coding):
    """FITS shifts unsigned integers by half their range. They stay exact as integers."""

    def dtype(self, stored: np.dtype) -> np.dtype:
        return working_dtype(f"u{stored.itemsize}")

    def decode(self, stored: np.ndarray) -> np.ndarray:
        unsigned = stored.astype(f"u{stored.itemsize}")
        return unsigned ^ unsigned.dtype.type(1 << (8 * stored.itemsize - 1))


def _coding(stored: np.dtype, scale: Any, zero: Any, null: Any) -> Coding | None:
    scale, zero = None if scale in (None, "", 1) else np.float64(scale), zero or None
    missing: list = [np.int64(null)] if isinstance(null, int) and stored.kind in "iu" else []
    if stored.kind == "i" and zero == 1 << (8 * stored.itemsize - 1) and not (scale or missing):
        return _Unsigned()
    coding = Coding(missing=missing, scale=scale, offset=zero and np.float64(zero))
    return None if coding == Coding() else coding


def _open(path: Path, request: Request) -> Opened | None:
    from astropy.io import fits

    options = request.options
    # Astropy only warns of a file that is cut short, which `_array` refuses.
    with (
        damage_named(path),
        warnings.catch_warnings(action="ignore"),
        fits.open(path, do_not_scale_image_data=True) as file,
    ):
        unit = _chosen_unit(file, path, request)
        if unit.size == 0:
            return None
        in_place = type(unit) in (fits.BinTableHDU, fits.PrimaryHDU, fits.ImageHDU)
        if not in_place:  # the stored form and the values are held at once
            what, remedy = f"decoding {path}", "save it as a binary table or a plain image"
            require_room(2 * unit.size, options.budget, what, remedy)
        array, origin = (
            _array(unit, path, request, in_place),
            f"{unit.name or 'the table'} in {path}",
        )
        if unit.is_image:
            axes = feature_axes(options.feature_axis, [""] * len(array.shape), origin)
            coding = _coding(array.dtype, *map(unit.header.get, ("BSCALE", "BZERO", "BLANK")))
            table = matrix_table(Field(row_view(array, axes), coding=coding), origin)
        else:
            view = row_view(array, ())
            members = [_member(view, column, in_place, options.ids) for column in unit.columns]
            table = member_table(members, origin)
    source = DenseSource(table, options, request.like)
    return source if in_place else stream_of(source)


def _chosen_unit(file: Any, path: Path, request: Request) -> Any:
    """The one that --dataset names or numbers, or else the only table, or else the only image."""
    if (name := request.options.dataset) is not None:
        found = [it for n, it in enumerate(file) if name.upper() in (str(n), it.name.upper())]
    else:
        tables = [unit for unit in file if not unit.is_image]
        found = [it for it in tables if it.size] or [it for it in file if it.size] or tables[:1]
    if len(found) == 1:
        return found[0]
    rows = file.info(output=False)
    listing = "".join(f"\n  {row[0]}  {row[1]}  {row[3]}  {row[5]}" for row in rows[:40])
    problem = f"has no one unit {name!r}" if name else f"holds {len(found)} tables or images"
    raise InputError(f"{path} {problem}; choose one with --dataset:{listing}")


def _array(unit: Any, path: Path, request: Request, in_place: bool) -> StoredArray:
    if not in_place:  # a table in text, or an image in compressed tiles
        values = unit.data
        if not unit.is_image:
            values = np.rec.fromarrays(
                [np.asarray(values[n]) for n in values.names], names=values.names
            )
        return MemoryArray(request.handles, path, values.shape, values.dtype, np.asarray(values))
    offset = unit.fileinfo()["datLoc"]
    if (size := path.stat().st_size) < (needed := offset + unit.size):
        raise InputError(f"{path} is cut short: {size:,} of {needed:,} bytes; copy it again")
    if unit.is_image:
        shape, dtype = unit.shape, np.dtype(_IMAGE_TYPES[unit.header["BITPIX"]])
    else:
        shape, dtype = (unit.header["NAXIS2"],), unit.columns.dtype.newbyteorder(">")
        if dtype.itemsize != unit.header["NAXIS1"]:
            raise InputError(f"{path} is damaged: its columns do not add up to its rows' length")
    return RawArray(request.handles, path, shape, dtype, offset)


def _member(view: RowView, column: Any, is_binary: bool, ids: str | None) -> Member:
    field = Field(view, column.name)
    letter = column.format.format
    if not is_binary or letter == "A":
        return Member(column.name, field)
    if letter in _NO_NUMBERS:
        return Member(column.name, field, kind=Kind.TEXT)
    if letter == "L":
        return Member(column.name, Field(view, column.name, _Logical()), kind=Kind.OPTIONAL)
    # A marker of missing values would turn long identifiers into rounded floats.
    names_rows = is_identifier(column.name) or column.name.casefold() == (ids or "").casefold()
    coding = _coding(field.stored, column.bscale, column.bzero, None if names_rows else column.null)
    return Member(column.name, Field(view, column.name, coding))


READER = Reader(
    name="FITS",
    open=_open,
    endings=(".fits", ".fit", ".fts"),
    signatures=(b"SIMPLE  =",),
    has_datasets=True,
    modules=("astropy.io.fits",),
    extra="fits",
)
