"""Centres in groups that lie close together, so that a row need meet only a few groups."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.core.aligned import aligned_zeros
from hpcluster.core.threads import in_parts
from hpcluster.kernels.kmeans import clusters as sums
from hpcluster.kernels.kmeans import neighbourhoods as kernels
from hpcluster.kernels.kmeans.neighbourhoods import MEANS_STEP, SLOTS, Coded, Slots
from hpcluster.kernels.search.strips import put_in_strips
from hpcluster.kmeans.levels.clusters import Clusters
from hpcluster.kmeans.levels.coding import Grid
from hpcluster.kmeans.search.codes import in_strips, padded
from hpcluster.shard.shard import Shard

_FILL = 27  # centres in a neighbourhood, on average; the spare slots let most have their choice
_CHOICES = 6
_NO_GAPS = np.empty(0, np.float32)


def _with_padding(squares: np.ndarray) -> np.ndarray:
    return np.pad(squares, (0, -len(squares) % MEANS_STEP), constant_values=-1)


class Means:
    """The means of the neighbourhoods, among which rows choose."""

    def __init__(self, coded: Coded) -> None:
        self.count = len(coded.codes)
        self._strips = in_strips(coded.codes, MEANS_STEP)
        self._squares = _with_padding(coded.sums[:, 0])

    def rank(self, rows: Coded, chosen: np.ndarray, probes: np.ndarray, gaps: np.ndarray) -> None:
        """See `kernels.nearest_means`."""
        kernels.nearest_means(rows, chosen, self._strips, self._squares, self.count, probes, gaps)


class Neighbourhoods:
    """The first k clusters, in their slots. Replicated; building one is collective.

    `earlier` are the slots that the first few had, from which the new groups start.
    """

    def __init__(
        self,
        shard: Shard,
        grid: Grid,
        clusters: Clusters,
        k: int,
        earlier: np.ndarray,
        key: int,
        spherical: bool,
        few: int,
    ) -> None:
        self._shard, self._grid, self._clusters = shard, grid, clusters
        self._centers = Coded(*(it[:k] for it in clusters.centers))
        self.count = math.ceil(k / SLOTS)
        slot_of = np.arange(k, dtype=np.int32)
        if self.count > few:
            self.count = math.ceil(k / _FILL)
            slot_of = earlier
            for turn in range(1 if len(earlier) == k else 2):
                slot_of = self._regrouped(self._means_of(slot_of, key + turn))
        self._means = self._means_of(slot_of, key)
        n_slots = self.count * SLOTS
        cluster_in = np.full(n_slots, -2, np.int32)
        cluster_in[slot_of] = np.arange(k)
        self.slots = Slots(
            aligned_zeros((padded(n_slots, MEANS_STEP) * grid.n_words,), grid.word),
            np.zeros(n_slots, np.int32),
            np.zeros(n_slots, np.float32),
            np.zeros(n_slots, np.float32),
            cluster_in,
            slot_of,
            spherical,
        )
        self.renew(np.arange(k))

    def renew(self, changed: np.ndarray) -> None:
        """Take these clusters' new centres."""
        clusters, slots = self._clusters, self.slots
        places = slots.slot_of[changed]
        order = np.argsort(places)  # a strip is written while it is in the cache
        changed, places = changed[order], places[order]

        def put(part: tuple[int, int]) -> None:
            some = slice(*part)
            put_in_strips(clusters.centers.codes, changed[some], places[some], slots.strips)

        in_parts(put, len(changed), len(self._grid.origin), self._shard.n_threads)
        slots.squares[places] = clusters.centers.sums[changed, 0]
        slots.masses[places], slots.weights[places] = (
            clusters.masses[changed],
            clusters.weights[changed],
        )

    def rank_by_means(self, rows: Coded, chosen: np.ndarray, probes: np.ndarray) -> None:
        """Fill the chosen rows' `probes` with the neighbourhoods whose means are nearest."""
        self._means.rank(rows, chosen, probes, _NO_GAPS)

    def rank_by_centers(self, rows: Coded, chosen: np.ndarray, probes: np.ndarray) -> None:
        """Or with those of the nearest centres, some of which may repeat."""
        slots = self.slots
        squares = _with_padding(np.where(slots.cluster_in < 0, -1, slots.squares))
        kernels.nearest_means(rows, chosen, slots.strips, squares, len(squares), probes, _NO_GAPS)
        probes[chosen] //= SLOTS

    def _means_of(self, slot_of: np.ndarray, key: int) -> Means:
        """A neighbourhood with no centre starts again from a random one."""
        groups, k = slot_of // SLOTS, len(self._centers.codes)
        totals = np.zeros((self.count, len(self._grid.origin)), self._clusters.sum_type)
        ones, order = np.ones(len(groups), np.int64), sums.stable_order(groups)
        sums.add_codes(totals, self._centers.codes, order, groups[order], ones)
        sizes, means = np.bincount(groups, minlength=self.count), np.empty(totals.shape)
        sums.means_of(totals, np.arange(self.count), sizes, means)
        coded = self._grid.empty(self.count)
        self._grid.round_into(means, coded)
        if len(empty := np.flatnonzero(sizes == 0)):
            seeds = np.random.default_rng(key).choice(k, len(empty), replace=False)
            coded.codes[empty], coded.sums[empty] = (it[seeds] for it in self._centers)
        return Means(coded)

    def _regrouped(self, means: Means) -> np.ndarray:
        """Collective. Each centre goes to the nearest mean that has room, the nearest first."""
        group, k = self._shard.group, len(self._centers.codes)
        choices, gaps = np.zeros((k, _CHOICES), np.int32), np.zeros(k, np.float32)
        mine = np.array_split(np.arange(k, dtype=np.int32), group.size)[group.rank]

        def choose(part: tuple[int, int]) -> None:
            self._shard.heed_signals()
            means.rank(self._centers, mine[slice(*part)], choices, gaps)

        with group.together():
            in_parts(choose, len(mine), means.count * self._grid.n_words, self._shard.n_threads)
        order = np.argsort(group.max(gaps), kind="stable")
        return kernels.fill_slots(group.sum(choices), order, self.count)
