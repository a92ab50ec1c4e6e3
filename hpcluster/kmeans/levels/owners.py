"""Each cluster has one owner among the ranks, to which rows are sent. It is cluster % ranks.

So no rank keeps the sums of all clusters, and messages follow the rows that move.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.core.parallel import Group
from hpcluster.kernels.kmeans.clusters import stable_order
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

# A rank sends its rows in about this many rounds, unless that makes them smaller or larger than:
_ROUNDS, _LEAST_ROUND_BYTES, MOST_ROUND_BYTES = 32, 1 << 22, 1 << 25


class Order(NamedTuple):
    """Rows of one block that are to be sent."""

    places: np.ndarray
    clusters: np.ndarray  # int32
    masses: np.ndarray  # int64


class Delivery(NamedTuple):
    """Rows at their owner, each cluster's in the order of their global numbers."""

    rows: np.ndarray
    clusters: np.ndarray  # among the owner's own, which is cluster // ranks
    masses: np.ndarray
    numbers: np.ndarray  # of the rows

    def by_cluster(self) -> np.ndarray:
        return stable_order(self.clusters)


def n_owned(k: int, group: Group) -> int:
    return len(range(group.rank, k, group.size))


def from_owners(group: Group, own: np.ndarray) -> np.ndarray:
    """Collective. An entry for each cluster, from each rank's entries for its own."""
    if group.size == 1:
        return own
    parts = group.gather_all(own)
    whole = np.empty((sum(map(len, parts)), *own.shape[1:]), own.dtype)
    for rank, part in enumerate(parts):
        whole[rank :: group.size] = part
    return whole


def deliver(
    shard: Shard,
    order_of: Callable[[Block], Order],
    rows_of: Callable[[Block], np.ndarray],
    like: np.ndarray,
    whole_clusters: bool = False,
) -> Iterator[Delivery]:
    """Collective, to its end. The ordered rows, which are `like` those, a round at a time.

    A round takes a few blocks or, for `whole_clusters`, a few clusters' rows from all blocks.
    """
    group, blocks, orders = shard.group, shard.blocks, shard.map(order_of)
    ends = np.cumsum([0, *(len(order.places) for order in orders)]) * like[:1].nbytes
    n_bytes = int(group.max(ends[-1:].copy())[0])
    round_bytes = min(max(n_bytes // _ROUNDS, _LEAST_ROUND_BYTES), MOST_ROUND_BYTES)
    n_rounds = n_bytes // round_bytes + 1

    def sorted_by_parcel(order: Order, turn: int) -> tuple[Order, np.ndarray]:
        local, owners = np.divmod(order.clusters, np.int32(group.size))
        parcels = (
            local % np.int32(n_rounds) if whole_clusters else np.int32(turn)
        ) * group.size + owners
        by_parcel = stable_order(parcels) if whole_clusters or group.size > 1 else slice(None)
        counts = np.bincount(parcels, minlength=n_rounds * group.size)
        return Order(order.places[by_parcel], local[by_parcel], order.masses[by_parcel]), counts

    plans = [sorted_by_parcel(*it) for it in zip(orders, ends // round_bytes, strict=False)]
    del orders
    counts = np.reshape([it for _, it in plans], (len(blocks), n_rounds * group.size)).astype(int)
    in_block, in_parcel = np.cumsum(counts, axis=1) - counts, np.cumsum(counts, axis=0) - counts
    numbers = {block: number for number, block in enumerate(blocks)}

    def pack(block: Block) -> None:
        number = numbers[block]
        for owner in np.flatnonzero(counts[number, first : first + group.size]):
            at, parcel = (number, first + owner), sent[owner]
            places, clusters, masses = (it[in_block[at] :][: counts[at]] for it in plans[number][0])
            part = slice(in_parcel[at], in_parcel[at] + counts[at])
            rows_of(block).take(places, axis=0, out=parcel.rows[part], mode="clip")
            parcel.clusters[part], parcel.masses[part] = clusters, masses
            parcel.numbers[part] = places + np.int64(block.first)

    for first in range(0, n_rounds * group.size, group.size):
        sent = [
            Delivery(
                np.empty((n, like.shape[1]), like.dtype),
                np.empty(n, np.int32),
                *np.empty((2, n), np.int64),
            )
            for n in counts[:, first : first + group.size].sum(axis=0)
        ]
        shard.map(pack)
        arrived = list(filter(None, group.exchange([it if len(it.rows) else None for it in sent])))
        if whole_clusters and len(arrived) > 1:
            arrived = [Delivery(*map(np.concatenate, zip(*arrived, strict=True)))]
        yield from arrived
