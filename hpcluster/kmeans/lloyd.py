"""The one Lloyd loop."""

from __future__ import annotations

import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.kmeans.split.rows import RowSplit
from hpcluster.kmeans.stopping import least_shift

# A row this close to its centre, relative to the centre's length, differs by the mean's rounding.
_ROUNDING = 2.0**-50


class Iteration(NamedTuple):
    number: int  # from 1
    n_changed: int  # labels
    shift: float  # the centres' squared moves, summed


class Lloyd:
    """Collective throughout. Run `iterate` to its end, and then `finish`.

    Iterations are counted, and end, as scikit-learn's do. The `split` makes the passes over the
    rows, and says which part of the centres this rank holds. With a `least_gain`, they end
    instead once moving the centres saves no more than that.
    """

    def __init__(
        self, split: RowSplit, centers: np.ndarray, least_gain: float | None = None
    ) -> None:
        self._least_gain = least_gain
        self.split, self.options, self.metric = split, split.options, split.metric
        self.centers = split.own(np.ascontiguousarray(centers, np.float64))
        self.labelled_by: np.ndarray | None = None  # the centres that the labels belong to
        self.n_iter, self.converged = 0, False
        self.visited: list[int] = []  # digests of the centres so far, where they could repeat
        self.tolerance: float | None = None  # of the centres' squared moves, once it is known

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
        self._assign(self.split.own(labelled_by))
        self.n_iter, self.converged, self.visited = n_iter, converged, list(map(int, visited))

    def iterate(self) -> Iterator[Iteration]:
        while self.n_iter < self.options.max_iter and not self.converged and not self.period:
            n_changed = self._assign(self.centers)
            old, self.centers = self.centers, self.split.next_centers(self.centers)
            repaired = self._fill_empty_clusters(_ROUNDING)
            moves = self.split.whole(self.split.squared_moves(old, self.centers))
            self.n_iter += 1
            self.converged = not repaired and (n_changed == 0 or self._are_small(moves))
            if self.metric.can_cycle:
                self.visited.append(self._digest())
            yield Iteration(self.n_iter, n_changed, float(moves.sum()))

    def finish(self) -> float:
        """Make the labels match the centres, and return the inertia.

        A cluster is left empty only if there are fewer distinct rows than centres.
        """
        stale = self.labelled_by is None or not np.array_equal(self.centers, self.labelled_by)
        if self.split.shard.group.total(stale):
            self._assign(self.centers)
        while self._fill_empty_clusters(0.0):
            self._assign(self.centers)
        return self.split.finish(self.centers) * self.metric.inertia_per_cost

    def _assign(self, centers: np.ndarray) -> int:
        self.labelled_by = centers
        return self.split.assign(centers)

    def _digest(self) -> int:
        checksums = self.split.whole(np.array([zlib.crc32(center) for center in self.centers]))
        return int.from_bytes(hashlib.blake2b(checksums.data, digest_size=7).digest())

    def _are_small(self, moves: np.ndarray) -> bool:
        if self._least_gain is not None:
            return math.fsum(moves * self.split.whole(self.split.means.weights)) <= self._least_gain
        if self.tolerance is None:
            self.tolerance = least_shift(self.split, self.centers, self.options.tol)
        return bool(moves.sum() <= self.tolerance)

    def _fill_empty_clusters(self, rounding: float) -> bool:
        """Move each centre that has no rows onto a row that is far from its own centre."""
        weights = self.split.whole(self.split.means.weights)
        if weights.all():
            return False
        empty = np.flatnonzero(weights == 0)
        origin = np.zeros((1, self.split.shard.n_features))
        floors = self.split.squares_from(origin, self.centers) * rounding**2
        # Far rows are often copies of one another, and only one centre can have them.
        rows = self.split.costliest(4 * len(empty), self.centers, floors)
        rows = np.array(list({row.tobytes(): row for row in rows}.values())[: len(empty)])
        if len(rows):
            self.centers = self.split.place(self.centers, empty[: len(rows)], rows)
        return len(rows) > 0
