"""What every algorithm returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcluster.core.errors import InputError


@dataclass
class Model:
    """A replicated clustering. Its labels stay with their rows, in each `Block.labels`."""

    algorithm: str  # its name in the registry
    centers: np.ndarray  # (k, d) float64, in the shard's units, which is after scaling
    sizes: np.ndarray  # (k,) int64, rows in each cluster
    inertia: float
    n_iter: int
    converged: bool
    metric: str = "euclidean"
    # Saved with the result: scalars as root attributes, arrays by path ("history/shift").
    attributes: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # findings to show in the summary

    def arrays_under(self, prefix: str) -> dict[str, np.ndarray]:
        """The arrays whose paths begin with `prefix`, by the rest of their paths."""
        found = self.arrays.items()
        return {path.removeprefix(prefix): it for path, it in found if path.startswith(prefix)}


class Shortfall(InputError):
    """The rows can fill only `n_found` of the clusters. Raised on every rank alike.

    `fit_anyway` is collective, and gives the best model that there is.
    """

    def __init__(
        self, finding: str, n_found: int, n_asked: int, fit_anyway: Callable[[], Model]
    ) -> None:
        super().__init__(
            f"{finding}, fewer than the {n_asked} clusters asked for; choose at most {n_found}"
        )
        self.n_found, self.n_asked, self.fit_anyway = n_found, n_asked, fit_anyway
