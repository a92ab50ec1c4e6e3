"""What fitting and applying both return."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hpcluster import __version__
from hpcluster.core.monitor import Monitor
from hpcluster.model import Model
from hpcluster.pipeline.measuring import measure_clusters
from hpcluster.result import Result, seconds_by_rank
from hpcluster.shard.block import SCORES, Block
from hpcluster.shard.shard import Shard
from hpcluster.shard.stratified import draw_sample


@dataclass
class Labelled:
    """Rows that hold their labels, and the model that gave them. Use it in a `with`."""

    shard: Shard
    model: Model
    options: dict[str, Any]  # as a result records them
    monitor: Monitor
    prepared: dict[str, np.ndarray] | None = None  # as a result holds it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.shard.close()

    def result(self, **more: Any) -> Result:
        """Collective. All there is to save but the labels. `more` are further fields."""
        shard = self.shard
        versions = {"hpcluster": __version__, "python": platform.python_version()}
        versions |= {name: sys.modules[name].__version__ for name in ("numpy", "numba")}
        return Result(
            self.model,
            shard.source.about,
            shard.source.n_samples,
            shard.n_skipped,
            shard.preparation.scaling,
            self.options.get("seed", 0),
            self.options,
            versions=versions | {"mpi": shard.group.library()},
            seconds=seconds_by_rank(shard.group, self.monitor),
            prepared=self.prepared,
            **more,
        )

    def add_report_data(self, result: Result) -> None:
        """Collective. Give the result a sample of the rows, and its clusters' measures."""
        result.sample = draw_sample(self.shard, self.model.sizes, result.seed)
        result.measures = measure_clusters(self.shard, self.model)

    def labels(self) -> np.ndarray:
        """Collective. Those of this rank's rows, with -1 for a skipped one."""
        return self._per_row(lambda block: block.labels, np.int32(-1))

    def scores(self) -> np.ndarray:
        """Collective. As `labels`, with NaN for a skipped row."""
        return self._per_row(lambda block: block.state(SCORES), np.float64(np.nan))

    def _per_row(self, values: Callable[[Block], np.ndarray], fill: np.generic) -> np.ndarray:
        parts = self.shard.map(lambda block: block.in_source_order(values(block), fill))
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, fill.dtype), *parts])
