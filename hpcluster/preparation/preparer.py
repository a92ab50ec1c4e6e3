"""Checking a block of rows, leaving out those that are skipped, and scaling the rest."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.exact import NO_WEIGHTS
from hpcluster.options.preparation import PreparationOptions
from hpcluster.preparation.scaling import Scaling, to_unit_length
from hpcluster.preparation.survey import Survey
from hpcluster.source import Csr, Rows, Source

# Squares of larger values, weighted and summed, would overflow float64.
LARGEST_VALUE = 1e120
LARGEST_WEIGHT = 1e40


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


class Preparation(NamedTuple):
    """How rows are made ready. A shard fits the `scaling` that is asked for, unless it is given."""

    options: PreparationOptions = PreparationOptions()
    unit_length: bool = False
    scaling: Scaling | None = None

    @property
    def changes_rows(self) -> bool:
        return self.unit_length or self.scaling is not None or self.options.scale != "none"

    def dtype_of(self, source: Source) -> np.dtype:
        """That of the prepared rows."""
        return np.dtype(np.float64) if self.changes_rows else source.dtype

    def centers_of(self, given: np.ndarray) -> np.ndarray:
        """Points in the input's units, in those of the prepared rows."""
        return given if self.scaling is None else self.scaling.apply(given)

    def check(self, source: Source) -> None:
        if source.sparse and (self.scaling is not None or self.options.scale != "none"):
            raise InputError(
                f"scale={self.options.scale!r} would make the sparse rows of {source.about.name} "
                "dense; make them dense first, or fit without it"
            )


class Prepared(NamedTuple):
    rows: Rows
    weights: np.ndarray  # empty where all are 1
    kept: np.ndarray | None  # which of the rows that were read remain, unless all do
    survey: Survey


class Preparer(NamedTuple):
    """Checks a source's rows, leaves out those that are skipped, and scales the rest."""

    source: Source
    how: Preparation

    def prepare(self, rows: Rows, span: range) -> Prepared:
        """`rows` come back as the same object if nothing had to be done to them."""
        weights, kept = self._weights(span)
        survey = Survey.of(rows, weights)
        if math.isnan(survey.resolution):
            missing = ~np.isfinite(values_of(rows))
            if self.how.options.missing != "skip":
                raise InputError(
                    f"{self._cell(rows, missing, span.start)} is NaN, infinity or missing; "
                    "fix it, or label such rows -1 with --missing skip"
                )
            kept = _both(kept, ~rows_where(rows, missing))
        with np.errstate(invalid="ignore", over="ignore"):
            if self.how.scaling is not None:
                rows = self.how.scaling.apply(np.asarray(rows))
            if self.how.unit_length:
                kept = _both(kept, rows_where(rows, values_of(rows) != 0))
                rows = to_unit_length(rows)
        kept = None if kept is None or kept.all() else kept
        if kept is not None:
            rows = rows.take(np.flatnonzero(kept), axis=0)
            weights = weights[kept] if len(weights) else weights
        if kept is not None or self.how.scaling is not None or self.how.unit_length:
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
        kept = np.isfinite(weights) if self.how.options.missing == "skip" else None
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
