"""Labels and centres as variables on named dimensions, by the CF conventions.

netCDF and Zarr differ only in how a variable is created.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hpcluster.core.grid import Coordinate, Dims
from hpcluster.store.outputs.export import MISSING, Export, pieces_of
from hpcluster.store.outputs.formats.georeference import grid_mapping_of

GLOBAL_ATTRIBUTES = {"Conventions": "CF-1.8", "source": "hpcluster"}


class Variable(NamedTuple):
    name: str
    dims: Dims
    dtype: np.dtype  # object for text
    attributes: dict[str, Any]
    chunks: tuple[int, ...] | None = None
    missing: float | None = None


Create = Callable[[Variable], Any]  # returns what takes the values, by slices


def put_labels(export: Export, create: Create) -> None:
    dims, chunks = export.grid.row_dims, next(export.pieces()).shape
    links = _put_coordinates(export, export.coordinates, create, ["id"] * export.has_ids)
    described = {"long_name": "cluster"} | links
    variables = [Variable("label", dims, np.dtype(np.int32), described, chunks, MISSING)]
    variables += [
        Variable(it, dims, np.dtype(float), links, chunks, np.nan) for it in export.scores
    ]
    if export.has_ids:
        variables.append(Variable("id", dims, export.read("id", 0, 1).dtype, {}, chunks))
    targets = {variable.name: create(variable) for variable in variables}
    for piece in export.pieces():
        for name, target in targets.items():
            target[piece.box] = export.read(name, piece.start, piece.stop).reshape(piece.shape)


def put_centers(export: Export, create: Create) -> None:
    """Each centre has the shape of a row of the input. Cells that were left out are missing."""
    grid, k = export.grid, export.n_clusters
    coordinates = grid.coordinates_on(grid.column_dims) if grid.column_dims else {}
    if not grid.column_dims and export.about.columns:
        coordinates["column"] = Coordinate(("column",), np.array(export.about.columns, object), {})
    lead = "cluster" + "_" * ("cluster" in export.column_dims)
    coordinates[lead] = Coordinate((lead,), np.arange(k, dtype=np.int32), {})
    coordinates["size"] = Coordinate((lead,), export.file.array("sizes"), {"long_name": "rows"})
    links = _put_coordinates(export, coordinates, create, [])
    shape = tuple(export.column_dims.values())
    step = min(k, max(1, export.piece_rows // math.prod(shape)))
    chunks = next(pieces_of((k, *shape), export.piece_rows)).shape
    dims = {lead: k} | export.column_dims
    target = create(Variable("centers", dims, np.dtype(float), links, chunks, np.nan))
    for start, part in export.centers(step):
        target[start : start + len(part)] = on_cells(part, grid.places, shape)


def on_cells(centers: np.ndarray, places: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    """Centres as arrays of `shape`, with NaN in the cells that no column came from."""
    cells = np.full((len(centers), math.prod(shape)), np.nan)
    cells[:, slice(None) if places is None else places] = centers
    return cells.reshape(-1, *shape)


def _put_coordinates(
    export: Export, coordinates: dict[str, Coordinate], create: Create, others: list[str]
) -> dict[str, str]:
    """Returns the attributes by which a variable names them, and the `others`."""
    mapping = export.grid.grid_mapping if export.grid.grid_mapping in coordinates else None
    if coordinates.keys() >= {"x", "y"} and (of_tiff := grid_mapping_of(export.grid)):
        coordinates = coordinates | {(mapping := "crs"): of_tiff}
    for name, (dims, values, attributes) in coordinates.items():
        sizes = dict(zip(dims, values.shape, strict=True))
        create(Variable(name, sizes, values.dtype, attributes))[...] = values
    auxiliary = [name for name, it in coordinates.items() if it.dims != (name,)]
    links = {"coordinates": " ".join(auxiliary + others), "grid_mapping": mapping}
    return {name: value for name, value in links.items() if value}
