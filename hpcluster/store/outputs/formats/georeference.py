"""A georeference from CF's coordinates to GeoTIFF's tags, and back.

Only a coordinate system that has an EPSG code is carried from one to the other.
"""

from __future__ import annotations

import re

import numpy as np

from hpcluster.core.grid import Coordinate, Grid

_SHORT, _DOUBLE = 3, 12  # TIFF's types
_TRANSFORMATION, _KEY_DIRECTORY = 34264, 34735  # GeoTIFF's tags
_MODEL_TYPE, _RASTER_TYPE, _GEOGRAPHIC_CODE, _PROJECTED_CODE = 1024, 1025, 2048, 3072  # its keys
_PROJECTED, _GEOGRAPHIC, _PIXEL_IS_AREA, _USER_DEFINED, _WGS84 = 1, 2, 1, 32767, 4326
_OWN_CODE = re.compile(r'(?:^EPSG:|\["EPSG", ?"?)(\d+)(?:"?\]\])?\s*$')  # at the end of a WKT
_NAMES_WGS84 = re.compile(r"WGS.?(19)?84")
_PLAIN_DEGREES = "latitude_longitude"  # CF's name
_SYSTEM_NAMES = ("crs_wkt", "spatial_ref", "srid")  # the attributes that may give the system
_DEGREES = (r"degrees?_?n(orth)?|lat(itude)?", r"degrees?_?e(ast)?|lon(gitude)?")
_UNEVEN = 0.01  # of a step


def geotiff_tags_of(grid: Grid) -> list[list]:
    """The input's own tags, or those of evenly spaced map coordinates on the last two axes."""
    names = list(grid.row_dims)[-2:]
    if grid.geotiff_tags or not grid.coordinates.keys() >= set(names):
        return grid.geotiff_tags
    axes = [grid.coordinates[name] for name in names]
    in_degrees = all(
        re.fullmatch(pattern, str(axis.attributes.get("units", name)).lower())
        for pattern, name, axis in zip(_DEGREES, names, axes, strict=True)
    )
    vertical, horizontal = map(_edge_and_step, axes)
    if not (vertical and horizontal and (in_degrees or names == ["y", "x"])):
        return []
    (top, down), (left, across) = vertical, horizontal
    matrix = [across, 0, 0, left, 0, down, 0, top, 0, 0, 0, 0, 0, 0, 0, 1]
    tags: list[list] = [[_TRANSFORMATION, _DOUBLE, len(matrix), matrix]]
    mapping = grid.coordinates.get(grid.grid_mapping or "")
    attributes = mapping.attributes if mapping else {}
    system = next((str(attributes[name]) for name in _SYSTEM_NAMES if name in attributes), "")
    found = _OWN_CODE.search(system)
    kind = attributes.get("grid_mapping_name", _PLAIN_DEGREES)
    is_usual = in_degrees and kind == _PLAIN_DEGREES and (not system or _NAMES_WGS84.search(system))
    if 0 < (code := int(found[1]) if found else _WGS84 * bool(is_usual)) < _USER_DEFINED:
        geographic = in_degrees or system.startswith("GEOG")
        keys = {
            _MODEL_TYPE: _GEOGRAPHIC if geographic else _PROJECTED,
            _RASTER_TYPE: _PIXEL_IS_AREA,
        }
        keys[_GEOGRAPHIC_CODE if geographic else _PROJECTED_CODE] = code
        directory = [1, 1, 0, len(keys)]  # its version
        directory += [entry for key, value in keys.items() for entry in (key, 0, 1, value)]
        tags.append([_KEY_DIRECTORY, _SHORT, len(directory), directory])
    return tags


def grid_mapping_of(grid: Grid) -> Coordinate | None:
    """For a GeoTIFF input: a variable that names its system as GDAL reads it."""
    directory: list = next((tag[3] for tag in grid.geotiff_tags if tag[0] == _KEY_DIRECTORY), [])
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    code = keys.get(_PROJECTED_CODE if keys.get(_MODEL_TYPE) == _PROJECTED else _GEOGRAPHIC_CODE)
    if not code or code == _USER_DEFINED:
        return None
    return Coordinate((), np.array(0, np.int32), {"srid": f"EPSG:{code}"})


def _edge_and_step(axis: Coordinate) -> tuple[float, float] | None:
    if axis.values.ndim != 1 or axis.values.size < 2 or axis.values.dtype.kind not in "iuf":
        return None
    values = axis.values.astype(float) * axis.attributes.get("scale_factor", 1)
    values += axis.attributes.get("add_offset", 0)
    even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    is_even = np.abs(values - even).max() < abs(step) * _UNEVEN
    return (float(values[0] - step / 2), float(step)) if is_even else None
