"""The step that puts periodic values on a circle."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.preparation.functions import on_circle
from hpcluster.preparation.steps.base import Columns, Step
from hpcluster.source import Csr, Rows, as_matrix


def circle_points(rows: Rows, columns: np.ndarray, periods: np.ndarray | float) -> np.ndarray:
    """(n, 2 × columns) float64: the cosine and the sine of each of these columns in turn."""
    values = as_matrix(rows)[:, columns]
    values = values.toarray() if isinstance(rows, Csr) else values
    turns = np.fmod(values, periods, dtype=np.float64, order="C") / periods
    points = np.empty((turns.size, 2))
    on_circle(turns.reshape(-1), points)
    return points.reshape(len(turns), 2 * len(columns))


class Angle(Step):
    """Each chosen column gives way to two, its cosine and its sine."""

    name, argument, example = "angle", "a period", "360"
    overwrites = False

    def after(self) -> Columns:
        before, chosen = self.before, self.chosen()
        if before.sparse and self.columns is None:
            self.refuse(f"would make sparse rows dense; name the angles, as in {self.text}@A+B")
        names = [
            made
            for name, is_angle in zip(before.listed_names(), chosen, strict=True)
            for made in ((f"cos {name}", f"sin {name}") if is_angle else (name,))
        ]
        origins = np.repeat(before.listed_origins(), 1 + chosen)
        added = before.added + 2 * int(chosen.sum())
        return Columns(len(names), names, before.sparse, origins, added)

    def periods(self) -> dict[int, float]:
        return dict.fromkeys(np.flatnonzero(self.chosen()).tolist(), self.value)

    def apply(self, rows: Rows) -> Rows:
        chosen = self.chosen()
        points = circle_points(rows, np.flatnonzero(chosen), self.value)
        made = np.repeat(chosen, 1 + chosen)
        if not isinstance(rows, Csr):
            result = np.empty((len(rows), len(made)), self.dtype)
            result[:, made], result[:, ~made] = points, rows[:, ~chosen]
            return result
        from scipy import sparse

        both = sparse.hstack((as_matrix(rows)[:, ~chosen], sparse.csr_array(points)), "csr")
        columns = np.argsort(made, kind="stable")[both.indices]
        both = sparse.csr_array((both.data, columns, both.indptr), both.shape)
        both.sort_indices()
        indices, indptr = both.indices.astype(np.int32), both.indptr.astype(np.int64)
        return Csr(both.data.astype(self.dtype), indices, indptr, both.shape)
