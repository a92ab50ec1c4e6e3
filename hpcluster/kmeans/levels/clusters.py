"""The clusters of rounded rows: their sums, which their owners keep, and their centres."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.core.threads import in_parts
from hpcluster.kernels.kmeans import clusters as kernels
from hpcluster.kmeans.levels.coding import Grid
from hpcluster.kmeans.nearest import Costs
from hpcluster.kmeans.owners import Delivery, Order, deliver, n_owned, round_bytes
from hpcluster.kmeans.search.codes import coordinates_of
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

_SLAB_VALUES = 1 << 16  # of means in float64, which stay in the cache until they are rounded
_LEAST_SAVING = 4  # in bytes, for which a rank sums its rows instead of sending them


class Clusters:
    """Room for k clusters, which start empty. All but the sums is replicated by `publish`."""

    def __init__(self, shard: Shard, grid: Grid, k: int, spherical: bool) -> None:
        self._shard, self._grid, self._spherical = shard, grid, spherical
        count = n_owned(k, shard.group)
        is_small = not shard.weighted and shard.n_samples * grid.limits.max() < 2**31
        self.sum_type = np.int32 if is_small else np.int64
        self._sums = np.zeros((count, len(grid.origin)), self.sum_type)
        self._sum_bytes = len(grid.origin) * self._sums.itemsize
        self._weights = np.zeros(count, np.int64)
        self._unpublished = np.zeros(count, bool)
        self.centers = grid.empty(k)
        self.centers.codes[:], self.centers.sums[:] = 0, 0
        self.weights = np.zeros(k, np.float32)
        # What resists a row's pull on the centre: the weight or, on the sphere, the sum's length.
        self.masses = np.zeros(k, np.float32)

    def move(
        self, order: Callable[[Block], Order], codes_of: Callable[[Block], np.ndarray]
    ) -> None:
        """Collective. Add the ordered rows to their clusters, of which only the owners learn."""
        shard, orders = self._shard, self._shard.map(order)
        touched = np.zeros(len(self._weights), bool)
        if self._are_worth_summing(orders):
            self._add_summed(dict(zip(shard.blocks, orders, strict=True)), codes_of, touched)
        else:
            for delivery in deliver(shard, orders, codes_of, self.centers.codes):
                self._add(delivery)
                touched[delivery.clusters] = True
        self._renew(np.flatnonzero(touched))
        self._unpublished |= touched

    def publish(self) -> np.ndarray:
        """Collective. Tell all ranks of the clusters that have changed, and return those."""
        group = self._shard.group
        mine = np.flatnonzero(self._unpublished) * group.size + group.rank
        self._unpublished.fill(False)
        return group.share(mine, *self.centers, self.weights, self.masses)

    def own_centers(self) -> np.ndarray:
        """A copy of the coordinates of this rank's own clusters."""
        group = self._shard.group
        return coordinates_of(self.centers.codes)[group.rank :: group.size].copy()

    def shift_from(self, earlier: np.ndarray) -> float:
        """Collective. The centres' squared moves since `own_centers` gave these, summed."""
        group, total = self._shard.group, 0
        own = coordinates_of(self.centers.codes)[group.rank :: group.size]
        step = max(1, _SLAB_VALUES // own.shape[1])
        for slab in (slice(start, start + step) for start in range(0, len(own), step)):
            moves = np.subtract(own[slab], earlier[slab], dtype=np.int32)
            total += int(np.einsum("ij,ij->i", moves, moves).sum(dtype=np.int64))
        return group.total(total) / self._grid.scale**2

    def _are_worth_summing(self, orders: list[Order]) -> bool:
        """Collective. Whether each thread's sums of all clusters are much less than the rows."""
        shard, n_bytes = self._shard, self.centers.codes[:1].nbytes
        n_bytes *= sum(len(order.places) for order in orders)
        sums = len(self.weights) * self._sum_bytes * min(shard.n_threads, len(orders))
        n_bytes, sums = shard.group.max(np.array([n_bytes, sums])).tolist()
        return sums <= min(n_bytes // _LEAST_SAVING, 2 * round_bytes(n_bytes, shard.group.size))

    def _add_summed(
        self,
        orders: dict[Block, Order],
        codes_of: Callable[[Block], np.ndarray],
        touched: np.ndarray,
    ) -> None:
        shard, k = self._shard, len(self.weights)
        own, tallies = slice(shard.group.rank, None, shard.group.size), np.zeros((2, k), np.int64)

        def add(block: Block, sums: np.ndarray) -> None:
            if len((order := orders[block]).places):
                kernels.add_codes(sums, codes_of(block), *order)

        self._sums += shard.sum(lambda: np.zeros((k, self._sums.shape[1]), self.sum_type), add)[own]
        for _, clusters, masses in orders.values():
            np.add.at(tallies[0], clusters, masses)
            tallies[1, clusters] = 1
        shard.group.sum(tallies)
        self._weights += tallies[0, own]
        touched[:] = tallies[1, own]

    def _add(self, delivery: Delivery) -> None:
        order, (rows, clusters, masses, _) = delivery.by_cluster(), delivery
        ascending = np.append(clusters[order], len(self._weights))

        def add(part: tuple[int, int]) -> None:
            low, high = np.searchsorted(ascending, ascending[list(part)])  # whole clusters
            some = order[low:high]
            kernels.add_codes(self._sums, rows, some, clusters[some], masses[some])

        in_parts(add, len(order), self._sums.shape[1], self._shard.n_threads)
        np.add.at(self._weights, clusters, masses)

    def _renew(self, mine: np.ndarray) -> None:
        grid, width, weights = self._grid, self._sums.shape[1], self._weights[mine]
        numbers = mine * self._shard.group.size + self._shard.group.rank
        self.weights[numbers] = self.masses[numbers] = weights
        step = max(1, _SLAB_VALUES // width)

        def fill(part: tuple[int, int]) -> None:
            room, rounded = np.empty((step, width)), grid.empty(step)
            for start in range(*part, step):
                slab = slice(start, min(start + step, part[1]))
                some, means = numbers[slab], room[: slab.stop - start]
                kernels.means_of(self._sums, mine[slab], weights[slab], means)
                if self._spherical:
                    self.masses[some] *= self._to_sphere(means)
                    means[weights[slab] == 0] = 0  # as if it had never had rows
                grid.round_into(means, rounded)
                for whole, new in zip(self.centers, rounded, strict=True):
                    whole[some] = new[: len(some)]

        in_parts(fill, len(mine), width, self._shard.n_threads)

    def _to_sphere(self, means: np.ndarray) -> np.ndarray:
        """Move means, in the grid's units, out to length 1. Returns their lengths."""
        grid = self._grid
        middle = -grid.origin * grid.scale
        lengths = np.maximum(np.sqrt(Costs(middle[None]).own(means)) / grid.scale, 1e-6)
        means -= middle
        means /= lengths[:, None]
        means += middle
        return lengths
