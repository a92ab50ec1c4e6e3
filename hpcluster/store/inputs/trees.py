"""Open the files of formats that hold a tree of arrays, one at a time or as a series."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.grid import Grid
from hpcluster.source import Description
from hpcluster.store.inputs.converted.transpose import transposed
from hpcluster.store.inputs.direct.handles import Handles, damage_named
from hpcluster.store.inputs.direct.sparse import SparseSource
from hpcluster.store.inputs.direct.tree.matrix import dense_table, tree_source
from hpcluster.store.inputs.direct.tree.nodes import Node, Variable
from hpcluster.store.inputs.direct.tree.search import find_matrix, sparse_layout
from hpcluster.store.inputs.direct.tree.series import Series, joined
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Opened, Reader, Request

_TIME_NAMES = ("time", "valid_time", "time_counter", "t", "date", "year", "month", "day")


def tree_opener(tree: Callable[[Path, Handles], Node]) -> Callable[[Path, Request], Opened | None]:
    """The `open` of a `Reader` whose `tree` this is."""

    def open_one(path: Path, request: Request) -> Opened | None:
        source = tree_source(_opened(tree, path, request.handles), request.options, request.like)
        if isinstance(source, SparseSource) and source.by_columns:
            return transposed(source, request)
        return source

    return open_one


def open_series(readers: dict[Path, Reader | None], request: Request) -> Opened | None:
    """Files with the same rows that continue a dimension of the columns, joined along it.

    None if they are no such series, and so are to be stacked as rows.
    """
    trees = {path: reader.tree for path, reader in readers.items() if reader and reader.tree}
    if len(trees) < max(2, len(readers)):
        return None
    openers = [partial(_opened, tree, path, request.handles) for path, tree in trees.items()]
    grids: list[Grid] = []
    for open_top in openers:
        like = replace(request.like or Description(), grid=grids[0]) if grids else request.like
        if (grid := _named_grid(open_top(), request.options, like)) is None:
            return None
        if len(grids) == 1 and _continued(grids[0], grid) is None and not _times(grid):
            return None
        grids.append(grid)
    dimensions = {_continued(grids[0], grid) for grid in grids[1:]}
    if len(dimensions) > 1 or None in dimensions:
        _refuse_near_series(list(trees), grids)
        return None
    dimension, top = str(dimensions.pop()), openers[0]()
    series = Series(dimension, sum(grid.column_dims[dimension] for grid in grids), openers)
    with damage_named(top.path):
        root = joined(top.root, series)
        whole = root and root.get(top.name)
    source = None if whole is None else tree_source(whole, request.options, request.like)
    if source is not None:
        first, *_, last = trees
        source.about.name = request.name
        source.about.notes.insert(
            0, f"{len(trees):,} files joined along {dimension}, from {first.name} to {last.name}"
        )
    return source


def _opened(tree: Callable[[Path, Handles], Node], path: Path, handles: Handles) -> Node:
    with damage_named(path):
        return tree(path, handles)


def _named_grid(top: Node, options: InputOptions, like: Description | None) -> Grid | None:
    """The dimensions and coordinates of the file's matrix, if it names them."""
    with damage_named(top.path):
        node = find_matrix(top, options, like.recipe.get("dataset") if like else None)
        if (
            node is None
            or sparse_layout(node)
            or (isinstance(node, Variable) and not all(node.dims))
        ):
            return None
        table = dense_table(node, options, like)
    if not table.fields or table.grid is None:
        return None
    view = max((item.view for item in table.fields), key=lambda view: len(view.feature_axes))
    table.grid.row_dims, table.grid.column_dims = view.row_dims, view.column_dims
    return table.grid if view.names and view.column_dims else None


def _differs(first: Grid, other: Grid, dimension: str) -> bool:
    sizes = [(grid.row_dims | grid.column_dims).get(dimension) for grid in (first, other)]
    own = [it for it in first.coordinates.items() if it[1].dims == (dimension,)]
    return sizes[0] != sizes[1] or any(not it.equals(other.coordinates.get(n)) for n, it in own)


def _times(grid: Grid) -> list[str]:
    """The dimensions of the columns that are times."""
    return [
        name
        for name in grid.column_dims
        if name.lower() in _TIME_NAMES
        or (
            name in grid.coordinates
            and " since " in str(grid.coordinates[name].attributes.get("units"))
        )
    ]


def _continued(first: Grid, other: Grid) -> str | None:
    """The one dimension of the columns in which two files of the same rows differ."""
    rows = first.coordinates_on(first.row_dims)
    rows.pop(first.grid_mapping or "", None)
    if first.row_dims != other.row_dims or not all(
        item.equals(other.coordinates.get(name)) for name, item in rows.items()
    ):
        return None
    if first.column_dims.keys() != other.column_dims.keys():
        return None
    times = _times(first)
    # Without coordinates, nothing says that rows of one shape are the same rows.
    candidates = first.column_dims if rows or len(first.row_dims) > 1 else ()
    differing = [name for name in candidates if _differs(first, other, name)]
    differing = differing or [
        name for name in times if name in candidates and name not in first.coordinates
    ]
    return differing[0] if len(differing) == 1 else None


def _refuse_near_series(paths: list[Path], grids: list[Grid]) -> None:
    """Refuse files that are neither one series nor plainly different rows."""
    for path, grid in zip(paths[1:], grids[1:], strict=True):
        for name, item in grids[0].coordinates_on(grids[0].row_dims).items():
            if item.is_reordering_of(grid.coordinates.get(name)):
                raise InputError(
                    f"{path} stores {name} in another order than {paths[0]}; sort both by {name}"
                )
        if (dimension := _continued(grids[0], grid)) is not None:
            raise InputError(
                f"{path} continues {paths[0]} along {dimension}, but other files of this input "
                "hold other rows or repeat its values; name one series of files, or join each "
                f"series along {dimension} first, as ncrcat does"
            )
