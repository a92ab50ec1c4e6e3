"""Small fits of generated rows, whose purpose is to compile the kernels that real fits need."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hpcluster.algorithms import ALGORITHMS
from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.options.algorithm import AlgorithmOptions
from hpcluster.options.preparation import PreparationOptions
from hpcluster.options.resources import Resources
from hpcluster.pipeline.fitting import Settings, fit
from hpcluster.pipeline.labelled import Labelled
from hpcluster.source import ArraySource
from hpcluster.store.workload import Workload

_USUAL_TYPES = ("float32", "float64")
_N_CLUSTERS = 8  # in the generated rows


class Rehearsal(NamedTuple):
    algorithm: str
    options: AlgorithmOptions
    dtype: str
    n_samples: int = 100_000
    n_features: int = 8
    preparation: PreparationOptions = PreparationOptions()

    def __str__(self) -> str:
        return f"{self.algorithm} for {self.dtype}"

    def fit(self, group: Group) -> Labelled:
        """Collective."""
        start, stop = (self.n_samples * it // group.size for it in (group.rank, group.rank + 1))
        workload = Workload(self.n_samples, self.n_features, min(_N_CLUSTERS, self.n_samples))
        rows = np.asarray(workload.read(start, stop)).astype(self.dtype)
        source = ArraySource(rows, first=start, n_samples=self.n_samples)
        settings = Settings(self.options, self.preparation, Resources(n_threads=1))
        return fit(ALGORITHMS[self.algorithm], source, settings, group, Monitor())


def every_rehearsal() -> list[Rehearsal]:
    """Each algorithm with its default options, on the usual types. The first is k-means."""
    return [
        Rehearsal(name, algorithm.options_class(), dtype)
        for dtype in _USUAL_TYPES
        for name, algorithm in ALGORITHMS.items()
    ]
