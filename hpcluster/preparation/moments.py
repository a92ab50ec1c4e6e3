"""The bounds, means and deviations of columns, with the same bits on any ranks.

A row of weight w counts as w rows, and so one of weight 0 does not count at all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from hpcluster.core.parallel import Group
from hpcluster.exact import NO_LABELS, FixedPoint
from hpcluster.kernels.preparation import columns as kernels
from hpcluster.preparation.entries import as_entries
from hpcluster.preparation.survey import Survey

T = TypeVar("T")

_RESOLUTION = 2.0**-100  # of a term, as a share of the largest


class Passes(Protocol):
    """What a step learns from: a shard of the rows as the earlier steps leave them."""

    group: Group
    survey: Survey
    n_features: int
    sparse: bool
    weighted: bool

    def fold(self, start: Callable[[], T], visit: Callable[[Any, T], None]) -> list[T]: ...

    def sum(
        self, start: Callable[[], np.ndarray], visit: Callable[[Any, np.ndarray], None]
    ) -> np.ndarray: ...


class Bounds(NamedTuple):
    """Of each column, with the zeros that sparse rows do not store."""

    low: np.ndarray
    high: np.ndarray
    full: np.ndarray  # whether every row stores a value

    @property
    def width(self) -> np.ndarray:
        return np.where(self.high > self.low, self.high - self.low, 1.0)


def bounds_of(rows: Passes) -> Bounds:
    """Collective."""
    survey = rows.survey
    if rows.sparse or survey.n_weighted < survey.n_rows:
        return measure_bounds(rows)
    return Bounds(survey.low, survey.high, np.ones(rows.n_features, bool))


def measure_bounds(rows: Passes) -> Bounds:
    """Collective. By a pass over the rows."""
    survey, d = rows.survey, rows.n_features
    parts = rows.fold(
        lambda: (np.full((d, 2), -np.inf), np.zeros(d, np.int64)),
        lambda block, part: kernels.add_bounds(*part, as_entries(block.rows), block.weights),
    )
    ends = rows.group.max(np.max([ends for ends, _ in parts], axis=0))
    counts = rows.group.sum(np.sum([counts for _, counts in parts], axis=0))
    full = counts == max(survey.n_weighted, 1)
    ends[~full] = np.maximum(ends[~full], 0)
    return Bounds(0.0 - ends[:, 0], ends[:, 1] + 0.0, full)


def sum_of_weights(rows: Passes) -> float:
    """Collective. It is 1 where there is no weight, so that it can divide."""
    total = float(rows.survey.n_rows)
    if rows.weighted:
        exact = rows.survey.weight_format()
        limbs = rows.sum(
            lambda: exact.zeros(1, 1), lambda block, sums: exact.add(sums, block.weights[:, None])
        )
        total = float(exact.to_floats(limbs)[0, 0])
    return total or 1.0


def unit_format(survey: Survey) -> FixedPoint:
    """For weighted sums of terms that lie within ±1."""
    heaviest = survey.largest_weight
    return FixedPoint(heaviest, heaviest * _RESOLUTION, survey.n_rows)


class Moments:
    """Building one is collective, and finds the bounds and the `means`."""

    def __init__(self, rows: Passes) -> None:
        self._rows, self.bounds, self.weight = rows, bounds_of(rows), sum_of_weights(rows)
        # Values are measured from the least, so that no offset costs them any digits.
        origin = np.where(self.bounds.full, self.bounds.low, 0.0)
        self.means = origin + self.bounds.width * self._mean_power(origin, 1)

    def deviations(self) -> np.ndarray:
        """Collective. The standard deviation of each column."""
        variances, width = self._mean_power(self.means, 2), self.bounds.width
        if not (full := self.bounds.full).all():
            zeros = np.maximum(1 - self._mean_power(self.means, 0), 0)
            variances[~full] += zeros[~full] * np.square(self.means[~full] / width[~full])
        return width * np.sqrt(variances)

    def _mean_power(self, origin: np.ndarray, power: int) -> np.ndarray:
        """Collective. Of (value - origin) / width, to which only the stored values add."""
        rows, width, exact = self._rows, self.bounds.width, unit_format(self._rows.survey)

        def add(block: Any, limbs: np.ndarray) -> None:
            terms = as_entries(block.rows), block.weights, NO_LABELS, origin, width, power
            kernels.add_powers(limbs, *terms, exact.magic)

        limbs = rows.sum(lambda: exact.zeros(1, rows.n_features), add)
        return exact.to_floats(limbs)[0] / self.weight
