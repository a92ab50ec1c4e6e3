"""Rows less their parts along some axes, so that a huge component drowns no other."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcluster.preparation.algebra import padded, product
from hpcluster.preparation.covariance import dense_batch_rows
from hpcluster.preparation.entries import span_of
from hpcluster.preparation.moments import Passes, measure_bounds
from hpcluster.source import densify

T = TypeVar("T")


class _Batch(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray


class Remainder:
    """`Passes` over dense rows that are made a few at a time. Building one is collective."""

    sparse = False

    def __init__(self, rows: Passes, means: np.ndarray, axes: np.ndarray) -> None:
        self._rows, self._means, self._count = rows, means, axes.shape[1]
        self._axes, self._transposed = padded(axes), padded(axes.T)
        self.group, self.n_features, self.weighted = rows.group, rows.n_features, rows.weighted
        self.survey = rows.survey
        low, high, _ = measure_bounds(self)
        self.survey = dataclasses.replace(rows.survey, low=low, high=high)

    def fold(self, start: Callable[[], T], visit: Callable[[Any, T], None]) -> list[T]:
        return self._rows.fold(start, self._by_batches(visit))

    def sum(
        self, start: Callable[[], np.ndarray], visit: Callable[[Any, np.ndarray], None]
    ) -> np.ndarray:
        return self._rows.sum(start, self._by_batches(visit))

    def _by_batches(self, visit: Callable[[Any, T], None]) -> Callable[[Any, T], None]:
        size = dense_batch_rows(self.n_features)

        def visit_block(block: Any, accumulator: T) -> None:
            for start in range(0, block.n_rows, size):
                rows = densify(span_of(block.rows, start, start + size)) - self._means
                along = product(rows, self._axes)[:, : self._count]
                rows -= product(along, self._transposed)[:, : self.n_features]
                visit(_Batch(rows, block.weights[start : start + size]), accumulator)

        return visit_block
