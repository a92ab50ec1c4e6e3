"""From the rows of a file to the rows that are clustered, and what is known of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.exact import NO_WEIGHTS, FixedPoint
from hpcluster.kernels.base.survey import survey_rows
from hpcluster.source import Csr, Rows, Source

# Squares of larger values, weighted and summed, would overflow float64.
LARGEST_VALUE = 1e120
LARGEST_WEIGHT = 1e40


class Scaling(NamedTuple):
    """Rows are clustered as (row - offset) / spread. Sparse rows keep a zero offset."""

    offset: np.ndarray
    spread: np.ndarray

    def apply(self, rows: Rows) -> Rows:
        if isinstance(rows, Csr):
            return rows._replace(data=rows.data / self.spread[rows.indices])
        return (rows - self.offset) / self.spread


def to_unit_length(rows: Rows) -> Rows:
    """Rows of length 1, in float64. A zero row stays zero."""
    if isinstance(rows, Csr):
        data, owners = rows.data.astype(np.float64), rows.row_of_entries()
        lengths = np.sqrt(np.bincount(owners, data * data, rows.shape[0]))
        return rows._replace(data=data / np.where(lengths > 0, lengths, 1)[owners])
    rows = rows.astype(np.float64)
    lengths = np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
    return rows / np.where(lengths > 0, lengths, 1)


def rows_where(rows: Rows, flagged: np.ndarray) -> np.ndarray:
    """Which rows hold a flagged value, given one flag for each of `values_of(rows)`."""
    if isinstance(rows, Csr):
        return np.bincount(rows.row_of_entries()[flagged], minlength=rows.shape[0]) > 0
    return np.asarray(flagged.any(axis=1))


def values_of(rows: Rows) -> np.ndarray:
    return rows.data if isinstance(rows, Csr) else rows


def first_flagged(rows: Rows, flagged: np.ndarray) -> tuple[int, int]:
    """The row and column of the first flagged value."""
    entry = int(np.argmax(flagged))
    if isinstance(rows, Csr):
        return int(np.searchsorted(rows.indptr, entry, "right")) - 1, int(rows.indices[entry])
    return divmod(entry, rows.shape[1])


def check_weights(weights: np.ndarray, first_row: int) -> None:
    bad = ~((weights >= 0) & (weights <= LARGEST_WEIGHT))
    if bad.any():
        row = int(np.argmax(bad))
        raise InputError(
            f"the weight of row {first_row + row} (counted from 0) is {weights[row]}; "
            f"weights must be numbers from 0 to {LARGEST_WEIGHT:g}"
        )


@dataclass
class Survey:
    """Bounds on some rows. Sparse rows have one bound for all their stored values."""

    low: np.ndarray  # (d,) float64
    high: np.ndarray
    resolution: float  # every value is a multiple of this; NaN if one is not finite
    largest_weight: float = 1.0
    weight_resolution: float = 1.0
    n_rows: int = 0
    n_weighted: int = 0  # rows whose weight is not zero

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray) -> Survey:
        values = rows.data[:, None] if isinstance(rows, Csr) else rows
        bounds, resolution = _bounds_and_resolution(values)
        n_rows = rows.shape[0]
        if not len(weights):
            return cls(bounds[0], bounds[1], resolution, 1.0, 1.0, n_rows, n_rows)
        weight_bounds, step = _bounds_and_resolution(weights[:, None])
        if np.array_equal(weights, np.rint(weights)):
            step = 1.0
        n_weighted = int(np.count_nonzero(weights))
        return cls(bounds[0], bounds[1], resolution, weight_bounds[1, 0], step, n_rows, n_weighted)

    @classmethod
    def union(cls, parts: list[Survey]) -> Survey:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.min([part.low for part in parts], axis=0),
            np.max([part.high for part in parts], axis=0),
            min(part.resolution for part in parts),
            max(part.largest_weight for part in parts),
            min(part.weight_resolution for part in parts),
            sum(part.n_rows for part in parts),
            sum(part.n_weighted for part in parts),
        )

    @property
    def largest(self) -> float:
        return max(-float(self.low.min()), float(self.high.max()), 0.0)

    def row_format(self) -> FixedPoint:
        """Holds any sum of weighted rows exactly."""
        resolution = min(self.resolution, self.largest or 1.0) * self.weight_resolution
        return FixedPoint(self.largest * self.largest_weight, resolution, self.n_rows)

    def weight_format(self) -> FixedPoint:
        return FixedPoint(self.largest_weight, self.weight_resolution, self.n_rows)


def _bounds_and_resolution(values: np.ndarray) -> tuple[np.ndarray, float]:
    wide = values.dtype == np.float64
    bounds = np.empty((2, values.shape[1]), np.float64 if wide else np.float32)
    smallest = survey_rows(values, bounds)
    resolution = 1.0 if values.dtype == np.uint8 else smallest * 2.0 ** (-53 if wide else -24)
    return bounds.astype(np.float64), resolution


class Prepared(NamedTuple):
    rows: Rows
    weights: np.ndarray  # empty where all are 1
    kept: np.ndarray | None  # which of the rows that were read remain, unless all do
    survey: Survey


class Preparer(NamedTuple):
    """Checks a source's rows, leaves out those that are skipped, and scales the rest."""

    source: Source
    missing: str
    scaling: Scaling | None
    unit_length: bool

    def prepare(self, rows: Rows, span: range) -> Prepared:
        """`rows` come back as the same object if nothing had to be done to them."""
        weights, kept = self._weights(span)
        survey = Survey.of(rows, weights)
        if math.isnan(survey.resolution):
            missing = ~np.isfinite(values_of(rows))
            if self.missing != "skip":
                raise InputError(
                    f"{self._cell(rows, missing, span.start)} is NaN, infinity or missing; "
                    "fix it, or label such rows -1 with --missing skip"
                )
            kept = _both(kept, ~rows_where(rows, missing))
        with np.errstate(invalid="ignore", over="ignore"):
            if self.scaling is not None:
                rows = self.scaling.apply(rows)
            if self.unit_length:
                kept = _both(kept, rows_where(rows, values_of(rows) != 0))
                rows = to_unit_length(rows)
        kept = None if kept is None or kept.all() else kept
        if kept is not None:
            rows = rows.take(np.flatnonzero(kept), axis=0)
            weights = weights[kept] if len(weights) else weights
        if kept is not None or self.scaling is not None or self.unit_length:
            survey = Survey.of(rows, weights)
        if survey.n_rows and not survey.largest <= LARGEST_VALUE:
            raise InputError(
                f"{self.source.about.name} holds a value of size {survey.largest:g} in rows "
                f"{span.start} to {span.stop - 1}, whose square cannot be summed; "
                "rescale or remove it"
            )
        return Prepared(rows, weights, kept, survey)

    def _weights(self, span: range) -> tuple[np.ndarray, np.ndarray | None]:
        weights = self.source.read_weights(span.start, span.stop)
        if weights is None:
            return NO_WEIGHTS, None
        kept = np.isfinite(weights) if self.missing == "skip" else None
        weights = weights if kept is None else np.where(kept, weights, 0)
        check_weights(weights, span.start)
        return weights, kept

    def _cell(self, rows: Rows, flagged: np.ndarray, start: int) -> str:
        row, column = first_flagged(rows, flagged)
        about = self.source.about
        named = f" ({about.columns[column]})" if about.columns else ""
        return f"row {start + row}, column {column}{named} of {about.name} (counted from 0)"


def _both(kept: np.ndarray | None, also: np.ndarray) -> np.ndarray:
    return also if kept is None else kept & also
