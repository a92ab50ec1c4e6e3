"""A result as the writers of other formats see it: in the input's shape, a piece at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcluster.core.grid import Coordinate, Dims, Grid
from hpcluster.core.monitor import Monitor
from hpcluster.source import Description
from hpcluster.store.results import ResultFile

MISSING = -1  # the label of a skipped row or an outlier
COLUMN_NAMES = {
    "ids": "id",
    "labels": "label",
    "distances": "distance",
    "outlier_scores": "outlier_score",
}
_MOST_ROWS, _LEAST_ROWS = 1 << 20, 1 << 12
_COPIES = 8  # of a piece, which reading, converting and encoding it make


class Piece(NamedTuple):
    """Consecutive rows that are also a box in the input's shape."""

    start: int
    stop: int
    box: tuple[slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.box)


def grid_of(about: Description, n_rows: int) -> Grid:
    """The input's grid, or the little that is known of it."""
    if about.grid is not None and math.prod(about.grid.row_shape) == n_rows:
        return about.grid
    if about.image_shape and math.prod(about.image_shape) == n_rows:
        return Grid({f"dim_{axis}": size for axis, size in enumerate(about.image_shape)})
    return Grid({"row": n_rows})


def rows_at_once(memory: int, row_bytes: int) -> int:
    return max(_LEAST_ROWS, min(_MOST_ROWS, memory // (_COPIES * row_bytes)))


def places_in_parts(about: Description, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows of an input in several files, each one's file by number, and its row there."""
    starts = np.cumsum([0, *(count for _, count in about.parts)])
    part = np.searchsorted(starts, rows, "right") - 1
    return part, rows - starts[part]


class Export:
    """Reading shows progress, and raises `Stopped` once a signal has come."""

    def __init__(self, file: ResultFile, monitor: Monitor, memory: int) -> None:
        self.file, self.memory, self._monitor = file, memory, monitor
        self.about, self.n_rows, self.n_clusters = file.about(), file.n_samples, file.n_clusters
        self.grid = grid_of(self.about, self.n_rows)
        self.shape = self.grid.row_shape
        self._datasets = {COLUMN_NAMES[name]: name for name in file.per_row_names}
        self._datasets["label"] = "labels"
        self.has_ids = "id" in self._datasets
        self.scores = [name for name in self._datasets if name not in ("id", "label")]
        row_bytes = 8 + sum(map(file.row_bytes, self._datasets.values()))
        row_bytes += max((16 + len(name) for name, _ in self.about.parts), default=0)
        self.piece_rows = rows_at_once(memory, row_bytes)

    def read(self, column: str, start: int, stop: int) -> np.ndarray:
        """Of the column id, label, or one of `scores`."""
        self.advance(start, self.n_rows)
        return self.file.rows(self._datasets[column], start, stop)

    def advance(self, done: int, total: int) -> None:
        self._monitor.journal.check()
        self._monitor.listener.advance("exporting", done, total)

    def spans(self) -> Iterator[tuple[int, int]]:
        for start in range(0, self.n_rows, self.piece_rows):
            yield start, min(start + self.piece_rows, self.n_rows)

    def pieces(self) -> Iterator[Piece]:
        return pieces_of(self.shape, self.piece_rows)

    @cached_property
    def coordinates(self) -> dict[str, Coordinate]:
        """Those that belong beside the labels."""
        found = self.grid.coordinates_on(self.grid.row_dims)
        if self.grid.row_dims.get("file") == len(self.about.parts) and "file" not in found:
            names = np.array([name for name, _ in self.about.parts], object)
            found["file"] = Coordinate(("file",), names, {})
        return {name: it for name, it in found.items() if name not in self._datasets}

    def centers(self, step: int) -> Iterator[tuple[int, np.ndarray]]:
        """So many at a time, after the label of the first."""
        for number, piece in enumerate(self.file.pieces("centers", step)):
            self.advance(number * step, self.n_clusters)
            yield number * step, piece

    @property
    def n_columns(self) -> int:
        return self.file.shape_of("centers")[-1]

    @property
    def column_dims(self) -> Dims:
        return self.grid.column_dims or {"column": self.n_columns}


def pieces_of(shape: tuple[int, ...], most: int) -> Iterator[Piece]:
    """Boxes of at most `most` entries that cover an array in C order. All start as chunks would."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    inner, start = math.prod(shape[axis + 1 :]), 0
    whole = [slice(0, size) for size in shape[axis + 1 :]]
    for outer in np.ndindex(*shape[:axis]):
        for low in range(0, shape[axis], most // inner):
            high = min(low + most // inner, shape[axis])
            box = (*(slice(at, at + 1) for at in outer), slice(low, high), *whole)
            yield Piece(start, start := start + (high - low) * inner, box)
