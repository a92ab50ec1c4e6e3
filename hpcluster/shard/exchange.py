"""Moving the boundaries between ranks, each of which keeps one range of rows, in rank order.

A row's state is sent with it, and the row itself is read again from the input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hpcluster.core.parallel import Group
from hpcluster.shard.block import Block, Key, Lifetime
from hpcluster.shard.memory.block_cache import BlockCache


class Parcel(NamedTuple):
    """A block without its rows."""

    span: range
    first: int
    state: dict[Key, np.ndarray]


def exchange(
    group: Group, block_cache: BlockCache, blocks: list[Block], boundaries: list[int]
) -> tuple[list[Block], set[Block]]:
    """Collective. This rank's blocks within the new boundaries, and those that have no rows yet."""
    old = np.cumsum([0, *group.gather_all(sum(len(block.span) for block in blocks))]).tolist()
    mine, arrived = set(blocks), set()

    def unpack(parcel: Parcel) -> None:
        block = Block(parcel.span, block_cache)
        block.first, block.held = parcel.first, parcel.state
        block_cache.end(block)
        block_cache.unread(block)
        mine.add(block)
        arrived.add(block)

    def pack(block: Block) -> list[Parcel]:
        block_cache.begin(block)
        parcels = list(_pack(block, boundaries))
        block_cache.remove(block)
        mine.remove(block)
        return parcels

    with group.together():
        for block in blocks:
            if any(block.span.start < cut < block.span.stop for cut in boundaries):
                for parcel in pack(block):
                    unpack(parcel)

    # A block at a time, to stay within the budget. A rank that fails still sends and receives
    # to the end, or its partner would wait for ever.
    failures: list[Exception] = []

    def carefully(act: Callable[[Any], Any], item: Any) -> Any:
        try:
            return None if failures else act(item)
        except Exception as failure:
            failures.append(failure)

    for giver, taker, rows in _transfers(old, boundaries):
        if group.rank == giver:
            for block in [block for block in mine if block.span.start in rows]:
                if parcels := carefully(pack, block):
                    group.send(parcels[0], taker)
            group.send(None, taker)
        elif group.rank == taker:
            while parcel := group.receive(giver):
                carefully(unpack, parcel)
    with group.together():
        if failures:
            raise failures[0]
    return sorted(mine, key=lambda block: block.span.start), arrived & mine


def _transfers(old: list[int], new: list[int]) -> list[tuple[int, int, range]]:
    """Each sender, receiver and range of rows, in an order that all ranks can follow.

    Any one order is free of deadlock. In this one, every other pair of neighbours works at once.
    """
    edges = sorted({*old, *new})
    senders, receivers = (np.searchsorted(ends, edges[:-1], "right") - 1 for ends in (old, new))
    pieces = zip(senders.tolist(), receivers.tolist(), pairwise(edges), strict=True)
    moves = [(giver, taker, range(*ends)) for giver, taker, ends in pieces if giver != taker]
    return sorted(moves, key=lambda move: (min(move[:2]) % 2, move[2].start))


def _pack(block: Block, cuts: list[int]) -> Iterator[Parcel]:
    """The block's parts between those `cuts` that fall inside it."""
    start, stop = block.span.start, block.span.stop
    keys = [key for key in (*block.held, *block.stored) if key.lifetime is Lifetime.STATE]
    state = {key: block.get(key) for key in keys}
    kept = block.kept
    for ends in pairwise([start, *sorted({cut for cut in cuts if start < cut < stop}), stop]):
        low, high = (
            end - start if kept is None else int(kept[: end - start].sum()) for end in ends
        )
        part = {key: values[low:high].copy() for key, values in state.items()}
        yield Parcel(range(*ends), block.first + low, part)
