"""Cutting clusters in two, each on the rank that owns it."""

from __future__ import annotations

import numpy as np

from hpcluster.core.threads import in_parts
from hpcluster.kernels.base.hashing import uniforms_at
from hpcluster.kernels.kmeans.clusters import halve_clusters
from hpcluster.kmeans.levels.partition import CLUSTER, Partition
from hpcluster.kmeans.owners import Delivery, Order, deliver
from hpcluster.shard.block import Block

_SWEEPS = 8  # over a cluster's rows, in a cut


class Halvings:
    """Trial cuts of the `tried` clusters. `gains` is what each would save. Collective."""

    def __init__(self, partition: Partition, tried: np.ndarray, key: int) -> None:
        self._partition, self._shard, self._key = partition, partition.shard, key
        shard, wanted = partition.shard, np.append(tried, False)
        self.gains, group = np.zeros(len(tried)), shard.group
        # The global number and the cluster of each row in the smaller part of an own cluster.
        self._leavers = [np.empty((0, 2), np.int64)]

        def order(block: Block) -> Order:
            return partition.order(block, np.flatnonzero(wanted[block.state(CLUSTER)]))

        like = partition.clusters.centers.codes
        for delivery in deliver(
            shard, shard.map(order), partition.codes, like, whole_clusters=True
        ):
            self._halve(delivery)
        group.share(np.arange(group.rank, len(tried), group.size), self.gains)

    def cut(self, siblings: np.ndarray, emptied: np.ndarray) -> int:
        """Move each smaller part to its cluster's sibling, unless that is -1, and take all rows
        out of the `emptied` clusters. Returns how many rows that concerns.
        """
        shard, group = self._shard, self._shard.group
        numbers, clusters = np.concatenate(self._leavers).T
        moves = _by_number(np.column_stack((numbers, siblings[clusters]))[siblings[clusters] >= 0])
        ends = np.cumsum(group.gather_all(shard.n_local_rows))
        counts = np.diff(np.searchsorted(moves[:, 0], ends), prepend=0)
        moves, gone = _by_number(*group.exchange_rows(counts, moves)), np.append(emptied, False)

        def changes(block: Block) -> tuple[np.ndarray, np.ndarray]:
            low, high = np.searchsorted(moves[:, 0], (block.first, block.first + block.n_rows))
            freed = np.flatnonzero(gone[block.state(CLUSTER)])
            places = np.append(moves[low:high, 0] - block.first, freed)
            return places, np.append(moves[low:high, 1], np.full(len(freed), -1)).astype(np.int32)

        self._partition.forget_neighbourhoods()
        return self._partition.relabel(changes)

    def _halve(self, delivery: Delivery) -> None:
        group, order = self._shard.group, delivery.by_cluster()
        clusters = delivery.clusters[order]
        starts = np.flatnonzero(np.diff(clusters, prepend=-1, append=-1))
        own = clusters[starts[:-1]] * group.size + group.rank
        chances = uniforms_at(self._key, own)
        gains, leaves = np.zeros(len(own)), np.zeros(len(order), bool)

        def halve(part: tuple[int, int]) -> None:
            low, high = part
            some = starts[low : high + 1], chances[low:high], gains[low:high]
            halve_clusters(delivery.rows, delivery.masses, order, *some, leaves)

        in_parts(halve, len(own), _SWEEPS * delivery.rows.size / len(own), self._shard.n_threads)
        self.gains[own] = gains
        clusters = delivery.clusters[leaves] * group.size + group.rank
        self._leavers.append(np.column_stack((delivery.numbers[leaves], clusters)))


def _by_number(moves: np.ndarray) -> np.ndarray:
    return moves[np.argsort(moves[:, 0])]
