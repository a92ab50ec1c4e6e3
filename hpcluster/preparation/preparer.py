"""Checking a block of rows, leaving out those that are skipped, and preparing the rest."""

from __future__ import annotations

import math
import threading
from typing import NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.exact import NO_WEIGHTS
from hpcluster.preparation.chain import Preparation
from hpcluster.preparation.entries import copied, first_flagged, rows_where, span_of, values_of
from hpcluster.preparation.scaling import overwrite_with_directions
from hpcluster.preparation.survey import Survey
from hpcluster.source import Rows, Source

# Squares of larger values, weighted and summed, would overflow float64.
LARGEST_VALUE = 1e120
LARGEST_WEIGHT = 1e40


def check_weights(weights: np.ndarray, first_row: int) -> None:
    bad = ~((weights >= 0) & (weights <= LARGEST_WEIGHT))
    if bad.any():
        row = int(np.argmax(bad))
        raise InputError(
            f"the weight of row {first_row + row} (counted from 0) is {weights[row]}; "
            f"weights must be numbers from 0 to {LARGEST_WEIGHT:g}"
        )


class Prepared(NamedTuple):
    rows: Rows
    weights: np.ndarray  # empty where all are 1
    kept: np.ndarray | None  # which of the rows that were read remain, unless all do
    survey: Survey

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray, wanted: np.ndarray | None = None) -> Prepared:
        """The `wanted` of these rows."""
        if wanted is None or wanted.all():
            return cls(rows, weights, None, Survey.of(rows, weights))
        rows = rows.take(np.flatnonzero(wanted), axis=0)
        weights = weights[wanted] if len(weights) else weights
        return cls(rows, weights, wanted, Survey.of(rows, weights))

    def then(self, rows: Rows, wanted: np.ndarray | None = None) -> Prepared:
        """The `wanted` of `rows`, which stand for this block's."""
        after = Prepared.of(rows, self.weights, wanted)
        if self.kept is None:
            return after
        kept = self.kept.copy()
        kept[self.kept] = True if wanted is None else wanted
        return after._replace(kept=kept)

    def place_of(self, row: int) -> int:
        """Among the rows that were read."""
        return row if self.kept is None else int(np.flatnonzero(self.kept)[row])


class Preparer:
    """Makes the rows of a source ready, a block at a time. Any thread may call it."""

    def __init__(self, source: Source, how: Preparation) -> None:
        self.source, self.how = source, how
        # Bounds on the rows so far as they were read, if the steps cannot be undone. Its counts
        # mean nothing, since a streamed block comes again and again.
        self.as_read: list[Survey] = []
        self._skips, self._lock = how.options.missing == "skip", threading.Lock()

    def prepare(self, rows: Rows, span: range) -> Prepared:
        """`rows` come back as the same object if nothing had to be done to them."""
        how, block = self.how, Prepared.of(rows, *self._weights(span))
        if math.isnan(block.survey.resolution):
            missing = ~np.isfinite(values_of(block.rows))
            if not self._skips:
                row, column = first_flagged(block.rows, missing)
                raise InputError(
                    f"{self._cell(span.start + block.place_of(row), column)} is NaN, infinity or "
                    "missing; fix it, or label such rows -1 with --missing skip"
                )
            block = block.then(block.rows, ~rows_where(block.rows, missing))
        self._check_size(block.survey, span)
        if not how.is_invertible and block.survey.n_rows:
            with self._lock:
                self.as_read = [Survey.union([block.survey, *self.as_read])]
        if how.steps:
            block = self._transformed(block, span)
            self._check_size(block.survey, span)
        if how.unit_length:
            rows = block.rows if how.steps else copied(block.rows, how.dtype_of(self.source))
            block = block.then(rows, overwrite_with_directions(rows))
        return block

    def _transformed(self, block: Prepared, span: range) -> Prepared:
        after = block.then(self.how.transform(block.rows))
        if not math.isnan(after.survey.resolution):
            return after
        undefined = rows_where(after.rows, ~np.isfinite(values_of(after.rows)))
        if not self._skips:
            row = int(np.argmax(undefined))
            step, left = self.how.first_failure(span_of(block.rows, row, row + 1))
            column = first_flagged(left, ~np.isfinite(values_of(left)))[1]
            cell = self._cell(
                span.start + block.place_of(row), int(step.after().listed_origins()[column])
            )
            step.refuse(
                f"is undefined at {cell}: {step.domain}; "
                "fix it, or label such rows -1 with --missing skip"
            )
        return after.then(after.rows, ~undefined)

    def _weights(self, span: range) -> tuple[np.ndarray, np.ndarray | None]:
        """Those of all the rows, and which rows the mask and their weights let be clustered."""
        kept = self.source.read_mask(span.start, span.stop)
        weights = self.source.read_weights(span.start, span.stop)
        if weights is None:
            return NO_WEIGHTS, kept
        if self._skips:
            kept = np.isfinite(weights) if kept is None else kept & np.isfinite(weights)
        weights = weights if kept is None else np.where(kept, weights, 0)
        check_weights(weights, span.start)
        return weights, kept

    def _check_size(self, survey: Survey, span: range) -> None:
        if survey.n_rows and not survey.largest <= LARGEST_VALUE:
            raise InputError(
                f"{self.source.about.name} holds a value of size {survey.largest:g} in rows "
                f"{span.start} to {span.stop - 1}, whose square cannot be summed; "
                "rescale or remove it"
            )

    def _cell(self, row: int, column: int) -> str:
        about = self.source.about
        named = f" ({about.columns[column]})" if about.columns else ""
        place = f", column {column}{named}" if column >= 0 else ""
        return f"row {row}{place} of {about.name} (counted from 0)"
