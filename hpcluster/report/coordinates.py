"""The axes of a grid, with their coordinates as people read them."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hpcluster.core.grid import Grid
from hpcluster.core.wording import shortened

_SINCE = re.compile(
    r"(day|hour|minute|second|millisecond|microsecond|nanosecond)s? since "
    r"(\d+)-(\d+)-(\d+)(?:[ T](\d+):(\d+)(?::(\d+))?)?"
)
_SECONDS: dict[str, float] = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_SECONDS |= {"millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9}
_YEAR_DAYS = {"noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366, "360_day": 360}
_FIRST_GREGORIAN_YEAR = 1583  # CF's standard calendar is Julian before this
_UNITS = {"degrees_north": "°N", "degrees_east": "°E"}


class Axis(NamedTuple):
    name: str
    values: np.ndarray  # numbers, dates or texts; the positions from 0 if it has no coordinate
    units: str = ""
    has_coordinate: bool = False
    points_down: bool = True  # as a picture's rows and a depth do

    @property
    def title(self) -> str:
        return shortened(f"{self.name} ({self.units})" if self.units else self.name, 60)

    @property
    def is_latitude(self) -> bool:
        return self.units == _UNITS["degrees_north"]

    @property
    def is_ordered(self) -> bool:
        """Whether its values can place things along a line."""
        if self.values.dtype.kind == "O":
            return False
        later, earlier = self.values[1:], self.values[:-1]
        return bool((later > earlier).all() or (later < earlier).all())

    def ordered(self) -> Axis:
        return self if self.is_ordered else Axis(self.name, np.arange(len(self.values)))

    def name_of(self, position: int) -> str:
        """Such as "lat=52.5"."""
        value = self.values[position]
        if isinstance(value, np.datetime64):
            return f"{self.name}={np.datetime_as_string(value, 'auto')}"
        return f"{self.name}={value:.7g}" if isinstance(value, float) else f"{self.name}={value}"


def axes_of(grid: Grid, dims: dict[str, int]) -> list[Axis]:
    return [_axis(grid, name, size) for name, size in dims.items()]


def _axis(grid: Grid, name: str, size: int) -> Axis:
    coordinate = grid.coordinates.get(name)
    if coordinate is None or coordinate.values.shape != (size,):
        return Axis(name, np.arange(size))
    values, attributes = coordinate.values, coordinate.attributes
    units = str(attributes.get("units", ""))
    if values.dtype.kind != "O":
        with suppress(ValueError, TypeError, OverflowError):  # then they are shown as stored
            values = values * np.float64(attributes.get("scale_factor", 1))
            values = values + np.float64(attributes.get("add_offset", 0))
            if since := _SINCE.match(units):
                values, units = _times(values, since, str(attributes.get("calendar", "standard")))
    return Axis(name, values, _UNITS.get(units, units), True, attributes.get("positive") == "down")


def _times(values: np.ndarray, since: re.Match, calendar: str) -> tuple[np.ndarray, str]:
    """Dates, or else years with their fractions, and the units to show."""
    year, month, day, hour, minute, second = (int(part or 0) for part in since.groups()[1:])
    seconds = values * _SECONDS[since[1]] + ((day - 1) * 24 + hour) * 3600 + minute * 60 + second
    gregorian = calendar == "proleptic_gregorian" or (
        calendar in ("standard", "gregorian") and year >= _FIRST_GREGORIAN_YEAR
    )
    years = year + (month - 1) / 12 + seconds / 86400 / _YEAR_DAYS.get(calendar, 365.25)
    if not gregorian or not (years.min() > 2 and years.max() < 9998):  # what Matplotlib can draw
        return years, "year"
    return np.datetime64(f"{year:04}-{month:02}", "s") + np.rint(seconds).astype("m8[s]"), ""
