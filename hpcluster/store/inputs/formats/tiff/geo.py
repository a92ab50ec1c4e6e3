"""What GeoTIFF's tags, and GDAL's, say about a page."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.core.grid import Coordinate, Grid
from hpcluster.store.inputs.direct.coding import Coding

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _NODATA = 33550, 33922, 34264, 42113
_GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, 34735, 34736, 34737)
_PIXEL_IS_POINT = 2


def nodata_coding(page: Any) -> Coding | None:
    if (text := page.tags.valueof(_NODATA)) is None:
        return None
    nodata = np.float64(text.replace(",", "."))
    if np.isnan(nodata):
        return None
    if page.dtype.kind == "f":  # its text is rounded, and may lie just past the largest float32
        limit = np.finfo(page.dtype).max
        return Coding(missing=[page.dtype.type(nodata.clip(-limit, limit))])
    return Coding(missing=[nodata])


def georeference(page: Any) -> Grid:
    """The page's tags, with the coordinates of its pixels' centres where it is not rotated."""
    grid = Grid({"y": page.imagelength, "x": page.imagewidth})
    for tag in filter(None, map(page.tags.get, _GEO_TAGS)):
        value = tag.value if isinstance(tag.value, str) else np.ravel(tag.value).tolist()
        grid.geotiff_tags.append([tag.code, int(tag.dtype), tag.count, value])
    values = {code: value for code, _, _, value in grid.geotiff_tags}
    if _PIXEL_SCALE in values and len(values.get(_TIE_POINTS, ())) == 6:
        (column, line, _, x, y, _), (dx, dy, *_) = values[_TIE_POINTS], values[_PIXEL_SCALE]
        axes = {"x": (x - column * dx, dx), "y": (y + line * dy, -dy)}
    elif (matrix := values.get(_TRANSFORMATION)) and matrix[1] == matrix[4] == 0:
        axes = {"x": (matrix[3], matrix[0]), "y": (matrix[7], matrix[5])}
    else:
        return grid
    is_point = (page.geotiff_tags or {}).get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT
    for name, (origin, step) in axes.items():
        places = np.arange(grid.row_dims[name]) + (0 if is_point else 0.5)
        grid.coordinates[name] = Coordinate((name,), origin + step * places, {"axis": name.upper()})
    return grid
