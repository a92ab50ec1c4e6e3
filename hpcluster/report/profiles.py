"""What sets each cluster apart, from a result alone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from hpcluster.core.grid import Dims, Grid
from hpcluster.report.coordinates import axes_of
from hpcluster.result import Result, Sample
from hpcluster.source import Csr
from hpcluster.store.outputs.export import grid_of, places_in_parts

_FEW_COLUMNS = 64
_STANDS_OUT = 3  # times the median column's share of explained variance
_PIECE_VALUES = 1 << 20  # of the centres at a time, since a copy of them all may be large


def column_names(result: Result, columns: Iterable[int] | None = None) -> list[str]:
    """Of these columns, or all. Those of a grid are named by its coordinates."""
    about, width = result.about, result.model.centers.shape[1]
    chosen, grid = list(range(width) if columns is None else columns), about.grid
    if grid is not None and is_on_grid(result) and not _has_own_names(result):
        return _cell_names(
            grid, grid.column_dims, chosen if grid.places is None else grid.places[chosen]
        )
    return [about.columns[at] if about.columns else f"col {at}" for at in chosen]


def row_names(result: Result, rows: np.ndarray) -> list[str]:
    """For rows without identifiers: their coordinates, or their file, or their number."""
    about, grid = result.about, grid_of(result.about, result.n_samples)
    if len(grid.row_dims) > 1 or grid.row_dims.keys() & grid.coordinates.keys():
        return _cell_names(grid, grid.row_dims, rows)
    if about.parts:
        places = zip(*places_in_parts(about, rows), strict=True)
        return [f"row {row} of {PurePath(about.parts[part][0]).name}" for part, row in places]
    return [f"row {row}" for row in rows]


def _cell_names(grid: Grid, dims: Dims, places: Any) -> list[str]:
    axes = axes_of(grid, dims)
    positions = np.unravel_index(np.array(places, int), tuple(dims.values()))
    return [
        " ".join(axis.name_of(at) for axis, at in zip(axes, cell, strict=True))
        for cell in zip(*positions, strict=True)
    ]


def _has_own_names(result: Result) -> bool:
    return bool(result.about.columns and result.about.recipe.get("named", 1))


def is_on_grid(result: Result) -> bool:
    """Whether the model's columns are cells of the input's grid."""
    if (grid := result.about.grid) is None or not grid.column_dims:
        return False
    width = math.prod(grid.column_dims.values()) if grid.places is None else len(grid.places)
    return width == result.model.centers.shape[1]


class Profile:
    """The columns' means and spreads over the clustered rows, in the model's units."""

    def __init__(self, result: Result) -> None:
        self.result, self._centers = result, result.model.centers
        self._shares = result.model.sizes / max(result.model.sizes.sum(), 1)
        self.mean = self._shares @ self._centers

    @cached_property
    def between(self) -> np.ndarray:
        """For each column, the variance that the clusters explain."""
        parts = pieces(*self._centers.shape)
        return sum(self._shares[at] @ np.square(self._centers[at] - self.mean) for at in parts)  # type: ignore[return-value]

    @cached_property
    def variances(self) -> np.ndarray | None:
        """From all the rows; or else from the sample, for a result of format version 1."""
        result, sample = self.result, self.result.sample
        if result.prepared and "deviations" in result.prepared:
            return np.square(result.prepared["deviations"])
        if result.measures is not None:
            return np.square(result.measures.deviations)
        if sample is None:
            return None
        inside = np.flatnonzero(sample.labels >= 0)
        labels, rows = sample.labels[inside], sample.rows.take(inside, axis=0)
        weights = self._shares[labels] / np.bincount(labels)[labels]
        if not isinstance(rows, Csr):
            return self.between + weights @ np.square(rows - self._centers[labels])
        owners = rows.row_of_entries()
        own = self._centers[labels[owners], rows.indices]
        terms = weights[owners] * rows.data * (rows.data - 2 * own)
        of_zeros = np.einsum("i,ij,ij->j", self._shares, self._centers, self._centers)
        return self.between + np.bincount(rows.indices, terms, rows.shape[1]) + of_zeros

    @cached_property
    def deviations(self) -> np.ndarray:
        """The unit of `scores`. Without any rows it is the centres' own spread."""
        known = 0 if self.variances is None else self.variances
        variances = np.maximum(self.between, known)
        return np.sqrt(np.where(variances > 0, variances, 1.0))

    @cached_property
    def has_telling_columns(self) -> bool:
        """False for embeddings, whose many nameless columns all say about equally little."""
        if _has_own_names(self.result) or is_on_grid(self.result) or len(self.mean) <= _FEW_COLUMNS:
            return True
        explained = self.between / np.square(self.deviations)
        return bool(explained.max() > _STANDS_OUT * np.median(explained))

    def scores(self, clusters: np.ndarray | int) -> np.ndarray:
        """How many standard deviations these centres lie above the mean."""
        return (self._centers[clusters] - self.mean) / self.deviations


def pieces(n_rows: int, width: int) -> Iterator[slice]:
    step = max(1, _PIECE_VALUES // width)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` largest values are, in falling order."""
    count = min(count, len(values))
    best = np.sort(np.argpartition(-values, count - 1)[:count])
    return best[np.argsort(-values[best], kind="stable")]


def top_terms(
    result: Result, count: int = 8, clusters: Iterable[int] | None = None
) -> list[list[str]]:
    """For each cluster, the terms that weigh most above their weight in the whole collection."""
    centers = result.model.centers
    usual = Profile(result).mean if len(centers) > 1 else 0.0
    return [
        column_names(result, [at for at in largest(center - usual, count) if center[at] > 0])
        for center in (centers if clusters is None else (centers[at] for at in clusters))
    ]


def squared_distances(sample: Sample, centers: np.ndarray) -> np.ndarray:
    """From each sampled row to its own centre. An outlier's means nothing."""
    rows, labels = sample.rows, sample.labels
    if not isinstance(rows, Csr):
        return np.square(rows - centers[labels]).sum(axis=1)
    owners = rows.row_of_entries()
    terms = rows.data * (rows.data - 2 * centers[labels[owners], rows.indices])
    return np.bincount(owners, terms, len(labels)) + np.einsum("ij,ij->i", centers, centers)[labels]


def typical_rows(result: Result, clusters: np.ndarray, count: int = 3) -> list[list[str]]:
    """The names of the rows nearest to these centres: of all rows, or else of the sample's."""
    if (measures := result.measures) is not None:
        ids, nearest = measures.ids, measures.nearest
        places: list = [(at, nearest[at] >= 0) for at in clusters]
    elif (sample := result.sample) is not None:
        order = np.argsort(squared_distances(sample, result.model.centers), kind="stable")
        ids, nearest, labels = sample.ids, sample.numbers, sample.labels[order]
        places = [order[labels == at][:count] for at in clusters]
    else:
        return [[] for _ in clusters]
    if ids is not None:
        return [list(map(str, ids[at])) for at in places]
    names = iter(row_names(result, np.concatenate([nearest[at] for at in places])))
    return [[next(names) for _ in nearest[at]] for at in places]
