"""TIFF, with the input's georeference if it has one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcluster.core.grid import Grid
from hpcluster.store.outputs.export import MISSING, Export
from hpcluster.store.outputs.formats.writer import Writer

_TILE_SIDE, _TILE_STEP = 256, 16  # a tile's sides must be multiples of 16
_CLASSIC_BYTES = 1 << 31  # past this, BigTIFF
_ASCII, _SHORT, _DOUBLE = 2, 3, 12  # TIFF's types
_NODATA = [42113, _ASCII, 0, str(MISSING)]  # GDAL's tag
_TRANSFORMATION, _GEO_KEYS = 34264, 34735
# A directory of three keys: a geographic model, pixels that are areas, and EPSG:4326.
_WGS84 = [1, 1, 0, 3, 1024, 0, 1, 2, 1025, 0, 1, 1, 2048, 0, 1, 4326]
_DEGREES = ("degrees_north", "degrees_east")


def _write_labels(export: Export, path: Path) -> None:
    import tifffile

    *_, height, width = export.shape
    n_planes = math.prod(export.shape[:-2])
    most_rows = min(_TILE_SIDE, height + _TILE_STEP - 1, export.piece_rows // width)
    tile_height = max(1, most_rows // _TILE_STEP) * _TILE_STEP

    def tiles() -> Iterator[np.ndarray]:
        for plane in range(n_planes):
            for top in range(0, height, tile_height):
                start, stop = (
                    plane * height + min(row, height) for row in (top, top + tile_height)
                )
                band = export.read("label", start * width, stop * width).reshape(-1, width)
                for left in range(0, width, _TILE_SIDE):
                    yield band[:, left : left + _TILE_SIDE]

    georeference = export.grid.geotiff_tags or _tags_from_coordinates(export.grid)
    # A map's reader sees only the first page, so there the leading axes become bands.
    as_bands = bool(georeference) and n_planes > 1
    tags: list[list] = [*georeference, _NODATA]
    tifffile.imwrite(
        path,
        tiles(),
        shape=(n_planes, height, width) if as_bands else export.shape,
        dtype=np.int32,
        tile=(tile_height, _TILE_SIDE),
        photometric="minisblack",
        planarconfig="separate" if as_bands else None,
        compression="zlib",
        compressionargs={"level": 1},
        maxworkers=1,
        bigtiff=4 * export.n_rows > _CLASSIC_BYTES,
        ome=False,
        extratags=[(code, kind, count, value, True) for code, kind, count, value in tags],
    )


def _tags_from_coordinates(grid: Grid) -> list[list]:
    """The georeference of evenly spaced latitudes and longitudes, if those are the last axes."""
    edges_and_steps = []
    for name, units in zip(list(grid.row_dims)[-2:], _DEGREES, strict=True):
        axis = grid.coordinates.get(name)
        if axis is None or axis.attributes.get("units") != units or axis.values.size < 2:
            return []
        values = axis.values * float(axis.attributes.get("scale_factor", 1))
        values = values.astype(float) + axis.attributes.get("add_offset", 0)
        even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
        if not np.abs(values - even).max() < abs(step) / 100:
            return []
        edges_and_steps += [values[0] - step / 2, step]
    top, down, left, across = map(float, edges_and_steps)
    matrix = [across, 0, 0, left, 0, down, 0, top, 0, 0, 0, 0, 0, 0, 0, 1]
    return [[_TRANSFORMATION, _DOUBLE, 16, matrix], [_GEO_KEYS, _SHORT, len(_WGS84), _WGS84]]


WRITER = Writer(
    name="TIFF",
    endings=(".tif", ".tiff"),
    write_labels=_write_labels,
    least_axes=2,
    newer_content="georeference",
    modules=("tifffile",),
    extra="images",
)
