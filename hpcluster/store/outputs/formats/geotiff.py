"""TIFF, with the input's georeference if it has one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcluster.store.outputs.export import MISSING, Export
from hpcluster.store.outputs.formats.georeference import geotiff_tags_of
from hpcluster.store.outputs.formats.writer import Writer

_TILE_SIDE, _TILE_STEP = 256, 16  # a tile's sides must be multiples of 16
_CLASSIC_BYTES = 1 << 31  # past this, BigTIFF
_ASCII = 2  # TIFF's type
_NODATA = [42113, _ASCII, 0, str(MISSING)]  # GDAL's tag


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

    georeference = geotiff_tags_of(export.grid)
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


WRITER = Writer(
    name="TIFF",
    endings=(".tif", ".tiff"),
    write_labels=_write_labels,
    least_axes=2,
    newer_content="georeference",
    modules=("tifffile",),
    extra="images",
)
