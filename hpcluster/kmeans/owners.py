"""Each cluster has one owner among the ranks, to which rows are sent. It is cluster % ranks.

So no rank keeps the sums of all clusters, and messages follow the rows that move.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcluster.core.heap import expect_temporaries
from hpcluster.core.parallel import Group
from hpcluster.kernels.kmeans.clusters import copy_rows, stable_order
from hpcluster.shard.block import Block
from hpcluster.shard.shard import Shard

# A rank sends its rows in about this many rounds, unless that makes them smaller or larger than:
_ROUNDS, _LEAST_ROUND_BYTES, _LEAST_MESSAGE_BYTES, _MOST_ROUND_BYTES = 32, 1 << 22, 1 << 20, 1 << 25
_BUFFERS = 8  # a round, with its owner's work, allocates about so many times its own bytes


class Order(NamedTuple):
    """Rows of one block that are to be sent."""

    places: np.ndarray
    clusters: np.ndarray  # int32
    masses: np.ndarray  # int64


_NO_ORDER = Order(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.int64))


class Delivery(NamedTuple):
    """Rows at their owner. Those of a whole cluster are in the order of their global numbers."""

    rows: np.ndarray
    clusters: np.ndarray  # among the owner's own, which is cluster // ranks
    masses: np.ndarray
    numbers: np.ndarray  # of the rows

    def by_cluster(self) -> np.ndarray:
        return stable_order(self.clusters)


def n_owned(k: int, group: Group) -> int:
    return len(range(group.rank, k, group.size))


def round_bytes(n_bytes: int, n_ranks: int) -> int:
    """The most that a rank sends at a time, out of so many."""
    wanted = max(n_bytes // _ROUNDS, _LEAST_ROUND_BYTES, _LEAST_MESSAGE_BYTES * n_ranks)
    return min(wanted, _MOST_ROUND_BYTES, n_bytes + 1)


def deliver(
    shard: Shard,
    orders: list[Order],
    rows_of: Callable[[Block], np.ndarray],
    like: np.ndarray,
    whole_clusters: bool = False,
) -> Iterator[Delivery]:
    """Collective, to its end. The ordered rows, which are `like` those, a round at a time.

    It uses up `orders`, which has one for each block.
    A round takes the next few rows or, for `whole_clusters`, a few clusters' rows from all blocks.
    """
    group = shard.group
    ends = np.cumsum([len(order.places) for order in orders], dtype=np.int64)
    places, clusters, masses = map(np.concatenate, zip(_NO_ORDER, *orders, strict=True))
    orders.clear()
    most = int(group.max(np.array([len(places)]))[0])
    n_bytes = most * like[:1].nbytes
    n_rounds = n_bytes // round_bytes(n_bytes, group.size) + 1
    expect_temporaries(_BUFFERS * n_bytes // n_rounds)
    clusters, owners = np.divmod(clusters, np.int32(group.size))
    if whole_clusters:
        turns = clusters % np.int32(n_rounds)
    else:
        turns = (np.arange(len(places)) // (most // n_rounds + 1)).astype(np.int32)
    parcels = turns * np.int32(group.size) + owners
    counts = np.bincount(parcels, minlength=n_rounds * group.size).reshape(n_rounds, -1)
    rounds = np.split(stable_order(parcels), counts.sum(axis=1).cumsum()[:-1])
    del turns, owners, parcels
    firsts = np.array([block.first for block in shard.blocks], np.int64)
    for sent, to_each in zip(rounds, counts, strict=True):
        homes = np.searchsorted(ends, sent, "right").astype(np.int32)
        rows = _packed(shard, rows_of, like, homes, places[sent])
        notes = np.stack((clusters[sent], masses[sent], places[sent] + firsts[homes]), axis=1)
        rows, notes = group.exchange_rows(to_each, rows, notes)
        if len(rows):
            yield Delivery(rows, notes[:, 0].astype(np.int32), *notes[:, 1:].T.copy())


def _packed(
    shard: Shard,
    rows_of: Callable[[Block], np.ndarray],
    like: np.ndarray,
    homes: np.ndarray,
    places: np.ndarray,
) -> np.ndarray:
    """Collective. For each i, the row at places[i] of the rank's block number homes[i]."""
    rows, by_home = np.empty((len(places), like.shape[1]), like.dtype), stable_order(homes)
    starts = np.flatnonzero(np.diff(homes[by_home], prepend=-1, append=-1))
    lines = {shard.blocks[homes[by_home[at]]]: by_home[at:end] for at, end in pairwise(starts)}

    def pack(block: Block) -> None:
        if block in lines:
            copy_rows(rows_of(block).view(np.uint8), places, rows.view(np.uint8), lines[block])

    shard.map(pack)
    return rows
