"""Some or all of each cluster's rows: choosing them, and fetching them from the input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcluster.core.monitor import Monitor
from hpcluster.core.parallel import Group
from hpcluster.kernels.base.hashing import uniforms_at
from hpcluster.shard.block import SCORES, Block
from hpcluster.shard.shard import Shard
from hpcluster.shard.shortlist import Shortlist, rows_in_source
from hpcluster.source import stack_rows
from hpcluster.store.outputs.output import Output
from hpcluster.store.outputs.slabs import Piece, Slab, fill_slabs

MEMBER = np.dtype([("label", np.int32), ("row", np.int64), ("score", np.float64)])


class Members(NamedTuple):
    size: int
    read: Callable[[int, int], np.ndarray]  # collective; those from start to stop, as `MEMBER`s


def best_members(shard: Shard, quotas: np.ndarray, random_key: int | None = None) -> Members:
    """Collective. Each cluster's quota of rows: those of least score, or else a random draw.

    The blocks must hold labels and scores. The members come by cluster, and the best first.
    """
    shortlist = Shortlist(quotas)

    def offer(block: Block) -> None:
        rows = rows_in_source(block)
        keys = block.state(SCORES) if random_key is None else uniforms_at(random_key, rows)
        shortlist.offer(keys, rows, block.labels)

    shard.map(offer)
    labels, rows, keys = shortlist.winners(shard.group)
    members = _as_members(labels, rows, keys if random_key is None else _scores_of(shard, rows))
    return Members(len(members), lambda start, stop: members[start:stop])


@contextmanager
def all_members(shard: Shard, chosen: np.ndarray, output: Output) -> Iterator[Members]:
    """Collective. All rows of the clusters that `chosen` flags, in the input's order.

    There may be too many for memory, so the ranks list them in a file beside the output.
    """
    group, wanted = shard.group, np.append(chosen, False)  # label -1 picks the last
    counts = shard.map(lambda block: int(wanted[block.labels].sum()))
    firsts = group.total_before(sum(counts)) + np.cumsum([0, *counts])
    first_of = dict(zip(shard.blocks, firsts.tolist(), strict=False))

    def piece_of(block: Block) -> Piece:
        here = wanted[block.labels]
        parts = block.labels, rows_in_source(block), block.state(SCORES)
        return first_of[block], [_as_members(*(part[here] for part in parts))]

    def read(path: Path, start: int, stop: int) -> np.ndarray:
        offset = start * MEMBER.itemsize
        return group.on_root(lambda: np.fromfile(path, MEMBER, stop - start, offset=offset))

    with output.temporary() as path:
        slab = Slab(0, MEMBER, MEMBER.itemsize)
        fill_slabs(output, path, [slab], shard.blocks, shard.map, piece_of)
        yield Members(group.total(sum(counts)), lambda start, stop: read(path, start, stop))


def fetch(
    read: Callable[[int, int], Any], rows: np.ndarray, window: int, group: Group, monitor: Monitor
) -> Any:
    """Collective. What `read` gives for these rows, in their order. Each rank reads a share.

    One read covers the wanted rows of an aligned `window` of rows.
    """
    order = np.argsort(rows, kind="stable")
    mine = np.array_split(rows[order], group.size)[group.rank]
    parts = []
    with group.together():
        for near in np.split(mine, np.flatnonzero(np.diff(mine // window)) + 1):
            monitor.journal.check()
            low, high = (int(near[0]), int(near[-1]) + 1) if len(near) else (0, 0)
            parts.append(read(low, high).take(near - low, axis=0))
    return stack_rows(group.gather_all(stack_rows(parts))).take(np.argsort(order), axis=0)


def _scores_of(shard: Shard, rows: np.ndarray) -> np.ndarray:
    """Collective. Those of these rows of the input."""
    order, scores = np.argsort(rows), np.full(len(rows), -np.inf)
    rising = rows[order]

    def look_up(block: Block) -> None:
        low, high = np.searchsorted(rising, (block.span.start, block.span.stop))
        if low < high:
            spread = block.in_source_order(block.state(SCORES), np.nan)
            scores[order[low:high]] = spread[rising[low:high] - block.span.start]

    shard.map(look_up)
    return shard.group.max(scores)


def _as_members(labels: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    members = np.empty(len(labels), MEMBER)
    members["label"], members["row"], members["score"] = labels, rows, scores
    return members
