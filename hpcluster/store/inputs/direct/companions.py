"""Match a mask, or the columns' weights, to the rows or columns of a source."""

from __future__ import annotations

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.direct.dimensions import describe, spread
from hpcluster.store.inputs.direct.fields import Field
from hpcluster.store.inputs.direct.sources import Column, FileSource, is_set


def attach_mask(source: FileSource, mask: Field, name: str) -> None:
    """A mask lies on the rows if it fits them, and otherwise on the columns."""
    if not mask.numeric:
        raise InputError(f"--mask {name} holds {mask.stored}; give numbers, with 0 for left out")
    if (column := source.over_rows(Column(mask))) is not None:
        source.mask, source.masked = column, True
    elif (values := _over_columns(source, mask)) is not None:
        source.about.column_mask = is_set(values)
    else:
        raise InputError(
            f"--mask {name} has the shape {describe(mask.view.row_dims)}, which fits neither the "
            f"rows {describe(source.row_dims)} of {source.about.name} nor its columns "
            f"{_describe_columns(source)}; give one value for each row, or for each column"
        )
    source.files = source.files + mask.view.array.files()


def attach_column_weights(source: FileSource, weights: Field, name: str) -> None:
    """They are checked later, since a column that is left out needs no weight."""
    if not weights.numeric or (values := _over_columns(source, weights)) is None:
        raise InputError(
            f"--column-weights {name} holds {weights.stored} in the shape "
            f"{describe(weights.view.row_dims)}, but the columns of {source.about.name} are "
            f"{_describe_columns(source)}; give one number a column"
        )
    source.about.column_weights = values.astype(np.float64)
    source.files = source.files + weights.view.array.files()


def _over_columns(source: FileSource, item: Field) -> np.ndarray | None:
    """A value for each chosen column, out of values for all columns or for the chosen ones."""
    about, n_values = source.about, item.view.n_rows
    if about.grid and about.grid.column_dims and (fitted := spread(item, about.grid.column_dims)):
        values = Column(fitted).read(0, fitted.view.n_rows)
        return values if about.grid.places is None else values[about.grid.places]
    is_flat = n_values == max(item.view.row_shape, default=1)
    if not is_flat or (item.view.names and about.grid and about.grid.column_dims):
        return None
    if n_values == source.n_features:
        return Column(item).read(0, n_values)
    if n_values == about.recipe.get("n_columns"):
        return Column(item).read(0, n_values)[about.recipe["positions"]]
    return None


def _describe_columns(source: FileSource) -> str:
    grid = source.about.grid
    return describe(grid.column_dims if grid and grid.column_dims else {"dim_1": source.n_features})
