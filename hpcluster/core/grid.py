"""The dimensions, coordinates and georeference of an input, which its labels inherit."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

Dims = dict[str, int]  # each axis's name and size, in order
_TIME_UNITS = re.compile(r"(day|hour|minute|second)s? since (\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?)")
_NUMPY_UNITS = {"day": "D", "hour": "h", "minute": "m", "second": "s"}
_CIVIL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


class Coordinate(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray  # as stored; text is str objects
    attributes: dict[str, Any]  # JSON values, such as units and calendar

    def equals(self, other: Coordinate | None) -> bool:
        """Whether they name the same places or times, to the precision of the coarser one."""
        if other is None or self.dims != other.dims:
            return False
        units = {str(item.attributes.get("units")) for item in (self, other)}
        if len(units) > 1 and any(" since " in text for text in units):
            return False
        both = self.values, other.values
        if any(values.dtype.kind != "f" for values in both):
            return np.array_equal(*both)
        coarser = min((values.dtype for values in both), key=lambda dtype: dtype.itemsize)
        own, theirs = (values.astype(coarser, copy=False) for values in both)
        return np.array_equal(own, theirs, equal_nan=True)

    def is_reordering_of(self, other: Coordinate | None) -> bool:
        if other is None or len(self.dims) != 1 or self.values.shape != other.values.shape:
            return False
        own, theirs = (item._replace(values=np.sort(item.values)) for item in (self, other))
        return own.equals(theirs) and not self.equals(other)

    def counted_as(self, other: Coordinate) -> Coordinate:
        """Times in the units of `other`, where each counts from a date of its own."""
        own, theirs = (_epoch(item.attributes) for item in (self, other))
        if own is None or theirs is None or own == theirs:
            return self
        values = self.values * (own[1] / theirs[1]) + (own[0] - theirs[0]) / theirs[1]
        return Coordinate(self.dims, values, other.attributes)


def _epoch(attributes: dict[str, Any]) -> tuple[np.datetime64, np.timedelta64] | None:
    """The start and the step of CF's times, in the calendar that NumPy knows."""
    units = _TIME_UNITS.fullmatch(str(attributes.get("units")))
    if units and attributes.get("calendar", "standard") in _CIVIL_CALENDARS:
        with suppress(ValueError):
            return np.datetime64(units[2]), np.timedelta64(1, _NUMPY_UNITS[units[1]])  # type: ignore[call-overload]
    return None


@dataclass(eq=False)
class Grid:
    """Rows are `row_dims` flattened in C order, and columns are `column_dims`, if it has any."""

    row_dims: Dims
    column_dims: Dims = field(default_factory=dict)
    coordinates: dict[str, Coordinate] = field(default_factory=dict)
    grid_mapping: str | None = None  # the coordinate whose attributes give the projection
    geotiff_tags: list[list] = field(default_factory=list)  # each is code, type, count, value
    # Each clustered column's place in the flattened `column_dims`, unless all are there in order.
    places: np.ndarray | None = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(self.row_dims.values())

    def coordinates_on(self, dims: Iterable[str]) -> dict[str, Coordinate]:
        """Those that have no other dimension."""
        allowed = set(dims)
        return {name: it for name, it in self.coordinates.items() if allowed.issuperset(it.dims)}

    def pack(self) -> tuple[str, list[np.ndarray]]:
        """As JSON and a list of arrays, which `unpack` takes."""
        labels = {name: [it.dims, it.attributes] for name, it in self.coordinates.items()}
        arrays = [it.values for it in self.coordinates.values()]
        text = json.dumps(vars(self) | {"coordinates": labels, "places": None})
        return text, arrays if self.places is None else [*arrays, self.places]

    @classmethod
    def unpack(cls, text: str, arrays: Sequence[np.ndarray]) -> Grid:
        fields, remaining = json.loads(text), map(np.asarray, arrays)
        fields["coordinates"] = {
            name: Coordinate(tuple(dims), next(remaining), attributes)
            for name, (dims, attributes) in fields["coordinates"].items()
        }
        return cls(**fields | {"places": next(remaining, None)})


def stacked(parts: Sequence[Grid | None]) -> Grid | None:
    """The grid of parts whose rows lie end to end, where they have one.

    Parts that cover the same ground, such as the scenes of one place, get the dimension `file`.
    Others continue the first dimension.
    """
    grids = [grid for grid in parts if grid is not None]
    if len(grids) < len(parts):
        return None
    first = grids[0]
    lead, *others = first.row_dims
    if any(list(grid.row_dims) != [lead, *others] for grid in grids):
        return None
    if any(grid.row_shape[1:] != first.row_shape[1:] for grid in grids):
        return None
    shared = {
        name: item
        for name, item in first.coordinates.items()
        if all(item.equals(grid.coordinates.get(name)) for grid in grids)
    }
    same_tags = all(grid.geotiff_tags == first.geotiff_tags for grid in grids)
    whole = replace(first, coordinates=shared)
    whole.geotiff_tags = first.geotiff_tags if same_tags else []
    whole.grid_mapping = first.grid_mapping if first.grid_mapping in shared else None
    same_lead = lead in shared or (lead == "y" and lead not in first.coordinates)
    if same_lead and all(grid.row_shape == first.row_shape for grid in grids):
        return replace(whole, row_dims={"file": len(grids)} | first.row_dims)
    whole.row_dims = first.row_dims | {lead: sum(grid.row_dims[lead] for grid in grids)}
    whole.geotiff_tags = []
    for name, item in first.coordinates.items():
        if lead in item.dims:
            shared.pop(name, None)
            pieces = [
                grid.coordinates[name].counted_as(item)
                for grid in grids
                if name in grid.coordinates
            ]
            alike = {(piece.dims, str(piece.attributes.get("units"))) for piece in pieces}
            if len(pieces) == len(grids) and len(alike) == 1:
                values = np.concatenate([piece.values for piece in pieces], item.dims.index(lead))
                shared[name] = item._replace(values=values)
    return whole
