"""The rows are divided, and every rank holds all the centres. Other splits build on this one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

import numpy as np

from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.options import KMeansOptions
from hpcluster.kmeans.search.choice import make_search
from hpcluster.kmeans.update.means import Means
from hpcluster.kmeans.update.rules import make_means
from hpcluster.metrics import METRICS
from hpcluster.shard.block import LABELS, Block
from hpcluster.shard.sampling import costliest
from hpcluster.shard.shard import Shard


class RowSplit:
    """The passes over the rows that `Lloyd` asks for. Collective throughout; use it in a `with`.

    Whatever has an entry for each centre holds only this rank's `own`, which here is all of them.
    """

    description = ""  # for the user, where the split is not the usual one
    holds_all_centers = True
    means: Means

    def __init__(self, shard: Shard, options: KMeansOptions, centers: np.ndarray) -> None:
        self.shard, self.options, self.metric = shard, options, METRICS[options.metric]
        self._resources = ExitStack()
        shard.drop_state(LABELS)
        self._open(centers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._resources.close()

    def own(self, whole: np.ndarray) -> np.ndarray:
        """This rank's part of the centres."""
        return whole

    def whole(self, own: np.ndarray) -> np.ndarray:
        """An entry for each centre, from the entries for each rank's own."""
        return own

    def whole_centers(self, own: np.ndarray) -> np.ndarray:
        return self.whole(own)

    def center(self, own: np.ndarray, number: int) -> np.ndarray:
        """(1, d): one of the centres, by its global number."""
        return own[number : number + 1]

    def squared_moves(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """For each own centre. Nothing of the centres' size is allocated."""
        return Costs(old).own(new, np.arange(len(new), dtype=np.int32))

    def squares_from(self, point: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The squared distance of each own centre from a whole (1, d) point."""
        return Costs(point).own(own)

    def assign(self, centers: np.ndarray) -> int:
        """Label the rows and bring `means` up to date. Returns how many labels changed."""

        def visit(block: Block) -> None:
            self.means.move(block, block.labels, self._search.relabel(block, block.labels))

        self._search.aim(centers)
        self.shard.map(visit)
        return self.means.reduce()

    def next_centers(self, centers: np.ndarray) -> np.ndarray:
        return self.means.centers(centers)

    def costliest(self, count: int, centers: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """The whole rows of greatest cost, among those that cost more than their centre's floor."""
        return self.shard.take(costliest(self.shard, count, self._costs_above(centers, floors)))

    def place(self, centers: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Own centres, with those of these global numbers moved onto `rows`."""
        centers = centers.copy()
        centers[numbers] = rows
        return centers

    def finish(self, centers: np.ndarray) -> float:
        """The cost of all rows. It leaves their labels in `shard`."""
        return Costs(centers, self.metric).total(self.shard)

    def _costs_above(
        self, centers: np.ndarray, floors: np.ndarray
    ) -> Callable[[Block], np.ndarray]:
        costs_at = Costs(centers, self.metric)

        def costs(block: Block) -> np.ndarray:
            own = costs_at.own(block.rows, block.labels)
            own[own <= floors[block.labels]] = 0
            return own

        return costs

    def _open(self, centers: np.ndarray) -> None:
        with self.shard.group.together():
            self._open_search(self.shard, centers)
            self.means = make_means(self.shard, self.metric, len(centers))

    def _open_search(self, shard: Shard, centers: np.ndarray) -> None:
        name, n_passes = self.options.search, self.options.max_iter + 1
        self._search = make_search(shard, self.metric, centers, name, n_passes)
        self._resources.callback(self._search.close)
