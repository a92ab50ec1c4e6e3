"""The steps that scale columns: those of `--scale`, offsets and column weights."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.preparation.entries import storing
from hpcluster.preparation.moments import Bounds, Moments, Passes, bounds_of
from hpcluster.preparation.offsets import FAR
from hpcluster.preparation.quantiles import Quantiles, histogram_bytes
from hpcluster.preparation.scaling import Scaling
from hpcluster.preparation.steps.base import Arrays, Columns, Step
from hpcluster.source import Csr, Rows, densify

_ROUNDING = 2.0**-51  # a spread below this share of a column's size is its last digit's
_QUARTILES = (0.25, 0.5, 0.75)
_BYTES_PER_COLUMN = 96  # its sums and bounds


class Affine(Step):
    """Takes an offset from each column, and divides it by a spread."""

    name = "offsets"
    is_invertible = True

    def after(self) -> Columns:
        n_offsets = np.count_nonzero(self.learnt.get("offset", 0))
        return self.before._replace(added=self.before.added + int(n_offsets))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(Scaling._fields, (self.before.width,))

    def apply(self, rows: Rows) -> Rows:
        if isinstance(rows, Csr):
            rows = storing(rows, np.flatnonzero(self.learnt["offset"]))
        Scaling(**self.learnt).overwrite(rows)
        return rows


class Scale(Affine):
    """Of sparse rows, only a column that lies far from zero is centred."""

    @abstractmethod
    def measure(self, rows: Passes) -> tuple[Bounds, np.ndarray, np.ndarray]:
        """Collective. The columns' bounds, middles and spreads."""

    def learn(self, rows: Passes, monitor: Monitor, key: str) -> Arrays:
        bounds, middle, spread = self.measure(rows)
        size, constant = np.abs(middle), spread <= _ROUNDING * np.abs(middle)
        offset = np.where(size > FAR * spread, middle, 0.0) if rows.sparse else middle
        # What centring leaves of a nearly constant column must not outweigh the others.
        spread[constant] = np.where((bounds.high > bounds.low) & (size > 0), size, 1.0)[constant]
        return {"offset": offset, "spread": spread}


class Standard(Scale):
    name = "standard"

    def learning_bytes(self, n_threads: int) -> int:
        return _BYTES_PER_COLUMN * self.before.width * n_threads

    def measure(self, rows: Passes) -> tuple[Bounds, np.ndarray, np.ndarray]:
        moments = Moments(rows)
        return moments.bounds, moments.means, moments.deviations()


class Robust(Scale):
    """The median and the interquartile range.

    Where the quartiles are equal, as in a column of mostly zeros, the spread is the median
    distance of the other values from the median. A spread of 1 would depend on the units.
    """

    name = "robust"

    def learning_bytes(self, n_threads: int) -> int:
        return histogram_bytes(len(_QUARTILES) * self.before.width) * n_threads

    def measure(self, rows: Passes) -> tuple[Bounds, np.ndarray, np.ndarray]:
        bounds = bounds_of(rows)
        quantiles = Quantiles(rows, bounds)
        lower, median, upper = np.ascontiguousarray(quantiles.of_values(_QUARTILES))
        spread = upper - lower
        if (flat := (spread == 0) & (bounds.high > bounds.low)).any():
            spread[flat] = quantiles.median_distances(median)[flat]
        return bounds, median, spread


class Dense(Step):
    """Makes sparse rows dense, for a model whose centres they could not be measured from."""

    name = "dense"
    overwrites, is_invertible = False, True

    def after(self) -> Columns:
        return self.before._replace(sparse=False)

    def apply(self, rows: Rows) -> Rows:
        return densify(rows).astype(self.dtype, copy=False)


class ColumnWeights(Step):
    """Multiplies each column by the root of its weight, and so its squared differences by that."""

    name = "column weights"

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weights": (self.before.width,)}

    def apply(self, rows: Rows) -> Rows:
        with np.errstate(divide="ignore"):
            spread = 1 / np.sqrt(self.learnt["weights"])
        Scaling(np.zeros(len(spread)), spread).overwrite(rows)
        return rows
