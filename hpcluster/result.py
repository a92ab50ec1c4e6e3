"""A model with all that is needed to use, explain and repeat it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from hpcluster.core.monitor import Monitor
    from hpcluster.core.parallel import Group
    from hpcluster.model import Model
    from hpcluster.source import Description, Rows

_LARGEST = 1e150  # whose square is still finite


@dataclass
class Sample:
    """The few rows that a result keeps for its report."""

    numbers: np.ndarray  # (m,) rows of the input, ascending
    labels: np.ndarray
    rows: Rows  # as they were clustered: prepared, and of length 1 under cosine
    ids: np.ndarray | None = None


@dataclass
class Measures:
    """What a pass over all the rows found for the report, in the units that were clustered."""

    radii: np.ndarray  # (k,) the mean distance from a cluster's rows to its centre
    nearest: np.ndarray  # (k, m) the input's rows nearest to each centre; -1 where there are fewer
    deviations: np.ndarray  # (d,) each column's root mean square distance from the mean centre
    ids: np.ndarray | None = None  # (k, m) of the nearest rows


@dataclass
class Result:
    """All of a result but its per-row datasets, which may be too large to load."""

    model: Model
    about: Description
    n_samples: int  # rows of the input, the skipped ones included
    n_skipped: int = 0
    scaling: tuple[np.ndarray, np.ndarray] | None = None  # offset and spread
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    input_options: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    command: str = ""
    seconds: dict[str, np.ndarray] = field(default_factory=dict)  # by phase, then by rank
    sample: Sample | None = None
    measures: Measures | None = None
    input_paths: tuple[str, ...] = ()  # from the result's folder; no export may replace them
    # What the steps of a preparation learnt; with the clusters' "means" in the input's columns, if
    # the model's centres and the sample lie in others. There is then no `scaling`.
    prepared: dict[str, np.ndarray] | None = None

    @property
    def mean_rows(self) -> np.ndarray | None:
        return (self.prepared or {}).get("means")

    @property
    def centers(self) -> np.ndarray:
        """In the input's columns and units."""
        means = self.mean_rows
        return self.in_input_units(self.model.centers) if means is None else means

    @property
    def n_features(self) -> int:
        """Of the input."""
        return (self.model.centers if self.mean_rows is None else self.mean_rows).shape[1]

    @property
    def n_outliers(self) -> int:
        return self.n_samples - self.n_skipped - int(self.model.sizes.sum())

    def in_input_units(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.scaling is None else rows * self.scaling[1] + self.scaling[0]

    def as_clustered(self) -> Result:
        """To show: as if the prepared rows had been the input."""
        if self.prepared is None or self.mean_rows is None:
            return self
        names = self.prepared["columns"].tolist() if "columns" in self.prepared else None
        about = replace(self.about, columns=names, documents=False) if names else self.about
        return replace(self, about=about, prepared=None)

    def as_read(self) -> Result:
        """To show: with the mean rows for centres, and nothing that lies in other columns."""
        if self.mean_rows is None:
            return self
        model = replace(self.model, centers=self.mean_rows)
        return replace(self, model=model, sample=None, measures=None)

    def check(self) -> None:
        """Raises ValueError unless the parts that every result has fit together.

        Kernels index by these shapes unchecked. `Algorithm.unpack` checks an algorithm's own parts.
        """
        centers, sizes, about = self.model.centers, self.model.sizes, self.about
        _require(centers.ndim == 2 and centers.size, "the centres are no matrix")
        k, d = centers.shape
        _require(_are_numbers(centers, (k, d)), "a centre is NaN, infinite or too large")
        _require(_are_between(sizes, (k,), 0, self.n_samples), "the sizes do not suit the centres")
        _require(min(self.n_skipped, self.n_outliers) >= 0, "the sizes exceed the number of rows")
        if self.scaling is not None:
            sound = all(_are_numbers(part, (d,)) for part in self.scaling)
            _require(sound and self.scaling[1].min() > 0, "the scaling does not suit the centres")
        if self.prepared is not None and (means := self.mean_rows) is not None:
            sound = means.ndim == 2 and _are_numbers(means, (k, means.shape[1]))
            sound &= _are_numbers(self.prepared["deviations"], means.shape[1:])
            sound &= len(self.prepared.get("columns", centers[0])) == d and self.scaling is None
            _require(sound, "the mean rows do not suit the centres")
        named = about.columns is None or len(about.columns) == self.centers.shape[1]
        _require(named, "the columns' names do not suit the centres")
        if (sample := self.sample) is not None:
            m = len(sample.numbers)
            sound = _are_between(sample.numbers, (m,), 0, self.n_samples - 1)
            sound &= _are_between(sample.labels, (m,), -1, k - 1) and _are_rows(sample.rows, m, d)
            _require(
                sound and (sample.ids is None or len(sample.ids) == m), "the sample is unsound"
            )
        if (found := self.measures) is not None:
            sound = _are_numbers(found.radii, (k,)) and _are_numbers(found.deviations, (d,))
            shape = (k, found.nearest.shape[-1])
            sound &= _are_between(found.nearest, shape, -1, self.n_samples - 1)
            _require(sound, "the measures do not suit the centres")


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _are_numbers(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    if values.shape != shape or values.dtype != np.float64:
        return False
    return bool(values.min() >= -_LARGEST and values.max() <= _LARGEST)


def _are_between(values: np.ndarray, shape: tuple[int, ...], low: int, high: int) -> bool:
    if values.shape != shape or values.dtype.kind != "i":
        return False
    return bool(values.min(initial=low) >= low and values.max(initial=high) <= high)


def _are_rows(rows: Rows, n_rows: int, n_columns: int) -> bool:
    values = rows if isinstance(rows, np.ndarray) else rows.data
    if rows.shape != (n_rows, n_columns) or not (np.abs(values) <= np.float64(_LARGEST)).all():
        return False
    if isinstance(rows, np.ndarray):
        return True
    return (
        _are_between(rows.indices, values.shape, 0, n_columns - 1)
        and _are_between(np.diff(rows.indptr), (n_rows,), 0, n_columns)
        and (rows.indptr[0], rows.indptr[-1]) == (0, len(values))
    )


def seconds_by_rank(group: Group, monitor: Monitor) -> dict[str, np.ndarray]:
    """Collective. Each phase's seconds on each rank. Communicating is a part of the others."""
    mine = {**monitor.seconds, "communicating": group.seconds}
    phases = group.combine(dict.fromkeys(mine), lambda left, right: left | right)
    seconds = np.zeros((len(phases), group.size))
    seconds[:, group.rank] = [mine.get(phase, 0.0) for phase in phases]
    return dict(zip(phases, group.sum(seconds), strict=True))
