"""What the seedings share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from hpcluster.core.monitor import Journal, Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.exact import NO_LABELS
from hpcluster.kernels.base import distance
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.search.choice import make_search
from hpcluster.metrics import Metric
from hpcluster.shard.block import Block, Key
from hpcluster.shard.sampling import draw
from hpcluster.shard.shard import Shard

_COSTS = Key("cost at the nearest chosen row", np.float64, fill=np.inf)
_OWNERS = Key("nearest chosen row", np.int32)


class Seeding(NamedTuple):
    """What one start's seeding is given."""

    shard: Shard
    options: KMeansOptions
    k: int
    metric: Metric
    key: int  # of its random choices
    monitor: Monitor
    name: str  # with which its checkpoint keys begin

    def cover(self) -> Cover:
        return Cover(self.shard, self.metric, self.monitor.journal, self.name)


class Cover:
    """A growing set of chosen rows, and each row's cost at the nearest of them."""

    def __init__(
        self, shard: Shard, metric: Metric, journal: Journal | None = None, name: str = ""
    ) -> None:
        self.shard, self.metric = shard, metric
        self._journal, self._name = journal or Journal(), name
        self._parts: list[np.ndarray] = []
        self.size = 0

    def __enter__(self) -> Cover:
        return self

    def __exit__(self, *failure: object) -> None:
        self.shard.drop_state(_COSTS, _OWNERS)

    @property
    def chosen(self) -> np.ndarray:
        return np.concatenate(self._parts)

    @staticmethod
    def costs(block: Block) -> np.ndarray:
        return block.state(_COSTS)

    @staticmethod
    def owners(block: Block) -> np.ndarray:
        return block.state(_OWNERS)

    def begin(self, first_rows: Callable[[], np.ndarray]) -> None:
        """Add the rows that an earlier run had chosen, or else these."""
        parts, size = [], 0
        while saved := self._journal.recall(f"{self._name}/{size}"):
            parts.append(saved["rows"])
            size += len(parts[-1])
        if parts:
            self._measure(np.concatenate(parts))
        else:
            self.add(first_rows())

    def add(self, rows: np.ndarray) -> None:
        self._journal.keep(f"{self._name}/{self.size}", {"rows": rows})
        self._measure(rows)

    def _measure(self, rows: np.ndarray) -> None:
        def visit(block: Block) -> None:
            labels = NO_LABELS
            if len(rows) > 1:
                labels = np.full(block.n_rows, -1, np.int32)
                search.relabel(block, labels)
            new = costs_at.own(block.rows, labels)
            distance.keep_nearer(self.costs(block), self.owners(block), new, labels, self.size)

        costs_at = Costs(rows, self.metric)
        with ExitStack() as cleanup:
            if len(rows) > 1:
                search = make_search(self.shard, self.metric, rows)
                cleanup.callback(search.close)
                search.aim(rows)
            self.shard.map(visit)
        self._parts.append(rows)
        self.size += len(rows)

    def draw(self, count: int, key: int) -> np.ndarray:
        """Rows drawn in proportion to their weighted cost."""
        return self.shard.take(draw(self.shard, count, stream_key(key, self.size), self.costs))


class CostCover(Cover):
    """It forgets the owners, which on a billion rows would be 4 GB more to hold or spill."""

    @staticmethod
    def owners(block: Block) -> np.ndarray:
        return np.empty(block.n_rows, np.int32)
