"""What is left of the rows without their huge parts, which would round the others away."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcluster.preparation.algebra import Pause, orthonormal, padded, product
from hpcluster.preparation.covariance import dense_batch_rows
from hpcluster.preparation.entries import span_of, storing, values_of
from hpcluster.preparation.moments import Passes, measure_bounds
from hpcluster.source import Csr, Rows

T = TypeVar("T")

_MOST_DENSE_COLUMNS = 1024  # of sparse rows
_EXPONENTS = 2100  # more than a float64 has
_ZERO_EXPONENT = -1074  # below that of any other value
_TIER = 10  # powers of two; the rows of one tier do not round each other away


class _Batch(NamedTuple):
    rows: Rows
    weights: np.ndarray


class _Derived(ABC):
    """`Passes` over rows that are made a few at a time. Building one is collective."""

    def __init__(self, rows: Passes, **counts: Any) -> None:
        self._rows, self.sparse = rows, rows.sparse
        self.group, self.n_features, self.weighted = rows.group, rows.n_features, rows.weighted
        self.survey = dataclasses.replace(rows.survey, **counts)
        low, high, _ = measure_bounds(self)
        self.survey = dataclasses.replace(self.survey, low=low, high=high)

    @abstractmethod
    def _batches(self, block: Any) -> Iterator[_Batch]: ...

    def fold(self, start: Callable[[], T], visit: Callable[[Any, T], None]) -> list[T]:
        return self._rows.fold(start, self._by_batches(visit))

    def sum(
        self, start: Callable[[], np.ndarray], visit: Callable[[Any, np.ndarray], None]
    ) -> np.ndarray:
        return self._rows.sum(start, self._by_batches(visit))

    def _by_batches(self, visit: Callable[[Any, T], None]) -> Callable[[Any, T], None]:
        def visit_block(block: Any, accumulator: T) -> None:
            for batch in self._batches(block):
                visit(batch, accumulator)

        return visit_block


class Remainder(_Derived):
    """Rows less their parts along some axes.

    Sparse rows lose those parts only in the columns where the axes lie most, and so stay sparse.
    """

    def __init__(self, rows: Passes, means: np.ndarray, axes: np.ndarray, pause: Pause) -> None:
        self._columns = np.arange(len(axes))
        if rows.sparse and len(axes) > _MOST_DENSE_COLUMNS:
            sizes = np.abs(axes).max(axis=1)
            largest = np.argsort(-sizes, kind="stable")[:_MOST_DENSE_COLUMNS]
            self._columns = np.sort(largest[sizes[largest] > 0])
        with rows.group.together():
            axes = orthonormal(axes[self._columns].T.copy(), 0, pause).T
        self._means, self._count = means[self._columns], axes.shape[1]
        self._axes, self._transposed = padded(axes), padded(axes.T)
        super().__init__(rows)

    def _batches(self, block: Any) -> Iterator[_Batch]:
        width = len(self._columns)
        for start in range(0, block.rows.shape[0], size := dense_batch_rows(width)):
            rows = span_of(block.rows, start, start + size)
            if isinstance(rows, Csr):
                rows = storing(rows, self._columns)
                values, changed = rows.data.astype(np.float64), np.isin(rows.indices, self._columns)
                values[changed] = self._left_of(values[changed].reshape(-1, width)).ravel()
                rows = rows._replace(data=values)
            else:
                rows = self._left_of(rows)
            yield _Batch(rows, block.weights[start : start + size])

    def _left_of(self, rows: np.ndarray) -> np.ndarray:
        rows = rows - self._means
        along = product(rows, self._axes)[:, : self._count]
        rows -= product(along, self._transposed)[:, : rows.shape[1]]
        return rows


class _Smaller(_Derived):
    """The rows of positive weight whose `_exponents` are at most `limit`."""

    def __init__(self, rows: Passes, chosen: np.ndarray, limit: int, n_rows: int) -> None:
        self._chosen, self._limit = chosen, limit
        super().__init__(rows, n_rows=n_rows, n_weighted=n_rows)

    def _batches(self, block: Any) -> Iterator[_Batch]:
        for rows, weights in _weighted_batches(block):
            kept = np.flatnonzero(_exponents(rows, self._chosen) <= self._limit)
            yield _Batch(rows.take(kept, axis=0), weights[kept] if len(weights) else weights)


def smaller_tiers(rows: Passes, chosen: np.ndarray) -> Iterator[Passes]:
    """Collective. The rows without the hugest, then without the next, as long as some hold a value
    in the `chosen` columns that is about a thousand times the largest of a usual row.
    """

    def add(block: Any, counts: np.ndarray) -> None:
        for batch in _weighted_batches(block):
            counts += np.bincount(_exponents(batch.rows, chosen), minlength=_EXPONENTS)

    counts = rows.sum(lambda: np.zeros(_EXPONENTS, np.int64), add)
    running, limit = np.cumsum(counts), _EXPONENTS
    usual = int(np.searchsorted(running, (running[0] + running[-1]) / 2))
    while (top := np.flatnonzero(counts[: limit + 1]).max(initial=0)) > usual + _TIER:
        limit = max(int(top) - _TIER, usual + _TIER)
        yield _Smaller(rows, chosen, limit, int(running[limit]))


def _weighted_batches(block: Any) -> Iterator[_Batch]:
    n_rows = block.rows.shape[0]
    size = dense_batch_rows(values_of(block.rows).size // max(n_rows, 1) + 1)
    for start in range(0, n_rows, size):
        rows, weights = span_of(block.rows, start, start + size), block.weights[start:][:size]
        if not weights.all():
            rows, weights = rows.take(np.flatnonzero(weights), axis=0), weights[weights > 0]
        yield _Batch(rows, weights)


def _exponents(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """Of each row's largest value in the `chosen` columns, counted from 0 for a row of zeros."""
    if isinstance(rows, Csr):
        largest = np.zeros(rows.shape[0])
        np.maximum.at(largest, rows.row_of_entries(), np.abs(rows.data * chosen[rows.indices]))
    else:
        largest = np.abs(rows[:, chosen], dtype=np.float64).max(axis=1, initial=0)
    return np.where(largest > 0, np.frexp(largest)[1] - _ZERO_EXPONENT, 0)
