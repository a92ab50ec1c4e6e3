"""For centres that will not move again: rows are labelled and counted, but not added up."""

from __future__ import annotations

import numpy as np

from hpcluster.exact import Bins
from hpcluster.kmeans.levels.partition import CLUSTER
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.search.choice import make_search
from hpcluster.kmeans.split.rows import RowSplit
from hpcluster.kmeans.update.means import Counts
from hpcluster.shard.block import Block, Key

_COSTS = Key("cost at the final centre", np.float64, fill=np.inf)


class LabellingSplit(RowSplit):
    """After the first pass, rows meet only the centres that were placed for empty clusters."""

    _placed: np.ndarray | None = None

    def assign(self, centers: np.ndarray) -> int:
        shard, numbers = self.shard, self._placed
        searched = centers if numbers is None else centers[numbers]
        self.means, costs_at = (
            Counts(shard, self.metric, len(centers)),
            Costs(searched, self.metric),
        )

        def visit(block: Block) -> None:
            labels, costs = block.labels, block.state(_COSTS)
            if numbers is None:
                labels[:] = block.state(CLUSTER)  # a guess, with which a search is quicker
                search.relabel(block, labels)
                costs[:] = costs_at.own(block.rows, labels)
            else:
                nearest = np.full(block.n_rows, -1, np.int32)
                search.relabel(block, nearest)
                offered, nearest = costs_at.own(block.rows, nearest), numbers[nearest]
                better = (offered < costs) | ((offered == costs) & (nearest < labels))
                labels[better], costs[better] = nearest[better], offered[better]
            every = np.arange(block.n_rows, dtype=np.int32)
            self.means.move(block, labels, (every, np.full_like(every, -1)))

        with shard.group.together():
            search = make_search(shard, self.metric, searched, self.options.search)
            search.aim(searched)
        with search:
            shard.map(visit)
        return self.means.reduce()

    def place(self, centers: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # A cluster without weight may still have rows, which must then look everywhere again.
        self._placed = None if self.means.sizes[numbers].any() else numbers
        return super().place(centers, numbers, rows)

    def finish(self, centers: np.ndarray) -> float:
        def add(block: Block, bins: np.ndarray) -> None:
            Bins.add(bins, block.state(_COSTS), block.weights)

        return float(Bins.to_floats(self.shard.sum(Bins.zeros, add))[0])

    def _open(self, centers: np.ndarray) -> None:
        self._resources.callback(self.shard.drop_state, _COSTS, CLUSTER)
