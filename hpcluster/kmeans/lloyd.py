"""The one Lloyd loop."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.exact import NO_LABELS
from hpcluster.kmeans.draw import costliest
from hpcluster.kmeans.nearest import own_costs, total_cost
from hpcluster.kmeans.search.choice import make_search
from hpcluster.kmeans.update.rules import make_means
from hpcluster.metrics import METRICS
from hpcluster.options import Options
from hpcluster.shard.shard import Block, Shard

# A row this close to its centre, relative to the centre's length, differs by the mean's rounding.
_ROUNDING = 2.0**-50


class Iteration(NamedTuple):
    number: int  # from 1
    n_changed: int  # labels
    shift: float  # the centres' squared moves, summed


def squared_moves(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each centre. Nothing of the centres' size is allocated."""
    return own_costs(new, np.arange(len(new), dtype=np.int32), old, METRICS["euclidean"])


class Lloyd:
    """Collective throughout. Run `iterate` to its end and then `finish`, inside a `with`.

    Iterations are counted, and end, as scikit-learn's do. Whatever has an entry for each centre
    holds only this rank's `own`, which is all of them unless a subclass divides them.
    """

    n_parts = 1  # into which the centres are divided

    def __init__(self, shard: Shard, options: Options, centers: np.ndarray) -> None:
        self.shard, self.options, self.metric = shard, options, METRICS[options.metric]
        self.centers = self.own(np.ascontiguousarray(centers, np.float64))
        self.labelled_by: np.ndarray | None = None  # the centres that the labels belong to
        self.n_iter, self.converged = 0, False
        self.visited: list[int] = []  # digests of the centres so far, where they could repeat
        self._tolerance: float | None = None
        self._rows = shard  # whose labels number this rank's centres
        shard.drop_state("labels")
        self._open()

    def __enter__(self) -> Lloyd:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._search.close()

    def own(self, whole: np.ndarray) -> np.ndarray:
        return whole

    def whole(self, own: np.ndarray) -> np.ndarray:
        return own

    @property
    def period(self) -> int:
        """The length of the cycle that the centres have entered, or 0."""
        if self.converged or not self.visited:
            return 0
        return len(self.visited) - 1 - self.visited.index(self.visited[-1])

    def resume(
        self, labelled_by: np.ndarray, n_iter: int, converged: bool, visited: Iterable[int] = ()
    ) -> None:
        """Go on from where an earlier run yielded, given its centres and these attributes."""
        self._assign(self.own(labelled_by))
        self.n_iter, self.converged, self.visited = n_iter, converged, list(map(int, visited))

    def iterate(self) -> Iterator[Iteration]:
        while self.n_iter < self.options.max_iter and not self.converged and not self.period:
            n_changed = self._assign(self.centers)
            old, self.centers = self.centers, self._next_centers()
            repaired = self._fill_empty_clusters(_ROUNDING)
            shift = float(self.whole(squared_moves(old, self.centers)).sum())
            self.n_iter += 1
            self.converged = not repaired and (n_changed == 0 or shift <= self._least_shift())
            if self.metric.can_cycle:
                self.visited.append(self._digest())
            yield Iteration(self.n_iter, n_changed, shift)

    def finish(self) -> float:
        """Make the labels match the centres, and return the inertia.

        A cluster is left empty only if there are fewer distinct rows than centres.
        """
        stale = self.labelled_by is None or not np.array_equal(self.centers, self.labelled_by)
        if self.shard.group.total(stale):
            self._assign(self.centers)
        while self._fill_empty_clusters(0.0):
            self._assign(self.centers)
        return self._total_cost() * self.metric.inertia_per_cost

    def _open(self) -> None:
        shard, options = self.shard, self.options
        with shard.group.together():
            self._search = make_search(
                shard, self.metric, self.centers, options.search, options.max_iter + 1
            )
            self.means = make_means(shard, self.metric, len(self.centers))

    def _assign(self, centers: np.ndarray) -> int:
        def visit(block: Block) -> None:
            self.means.move(block, block.labels, self._search.relabel(block, block.labels))

        self._search.aim(centers)
        self.shard.map(visit)
        self.labelled_by = centers
        return self.means.reduce()

    def _next_centers(self) -> np.ndarray:
        return self.means.centers(self.centers)

    def _costs(self, block: Block) -> np.ndarray:
        return own_costs(block.rows, block.labels, self.centers, self.metric)

    def _total_cost(self) -> float:
        return total_cost(self.shard, self.centers, self.metric)

    def _digest(self) -> int:
        checksums = self.whole(np.array([zlib.crc32(center) for center in self.centers]))
        return int.from_bytes(hashlib.blake2b(checksums.data, digest_size=7).digest())

    def _least_shift(self) -> float:
        """`tol` times the mean variance of the columns."""
        if self._tolerance is None and self.options.tol:
            mean, euclidean = self.means.overall_mean(), METRICS["euclidean"]
            scatter = total_cost(self.shard, mean, euclidean, labelled=False)
            self._tolerance = self.options.tol * scatter / self.means.total_weight() / mean.size
        return self._tolerance or 0.0

    def _fill_empty_clusters(self, rounding: float) -> bool:
        """Move each centre that has no rows onto a row that is far from its own centre."""
        weights = self.whole(self.means.weights)
        if weights.all():
            return False
        empty = np.flatnonzero(weights == 0)
        origin = np.zeros((1, self.shard.n_features))
        floors = own_costs(self.centers, NO_LABELS, origin, METRICS["euclidean"]) * rounding**2

        def costs(block: Block) -> np.ndarray:
            own = self._costs(block)
            own[own <= floors[block.labels]] = 0
            return own

        # Far rows are often copies of one another, and only one centre can have them.
        rows = self.shard.take(costliest(self._rows, 4 * len(empty), costs))
        rows = np.array(list({row.tobytes(): row for row in rows}.values())[: len(empty)])
        if len(rows):
            self._place(empty[: len(rows)], rows)
        return len(rows) > 0

    def _place(self, numbers: np.ndarray, rows: np.ndarray) -> None:
        self.centers = self.centers.copy()
        self.centers[numbers] = rows
