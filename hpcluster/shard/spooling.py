"""Per-row state on its way to and from a checkpoint, a few ranks' at a time."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcluster.core import spool as spools
from hpcluster.core.spool import Spool
from hpcluster.shard.block import Block, Key
from hpcluster.shard.shard import Shard


def spool_state(shard: Shard, key: Key, folder: Path | None) -> Spool | None:
    """Collective. All rows' int32 state, on rank 0. None if `folder` cannot take it."""
    group, spool, has_failed = shard.group, Spool(folder), False
    mine = np.concatenate([np.empty(0, np.int32), *shard.map(lambda it: it.state(key).copy())])
    to_root = np.arange(group.size) == 0
    for _, counts in _turns(shard):
        count = counts[group.rank]
        (arrived,) = group.exchange_rows(count * to_root, mine[:count])
        try:
            spool.append(arrived)
        except OSError:
            has_failed = True
    return None if group.total(has_failed) else spool


def restore_state(shard: Shard, key: Key, spool: Spool) -> None:
    """Collective. Undo `spool_state`, on any number of ranks."""
    group, is_root = shard.group, shard.group.rank == 0
    for start, counts in _turns(shard):
        with group.together():
            values = spool.read(start, start + counts.sum())
        (arrived,) = group.exchange_rows(counts * is_root, values)
        if counts[group.rank]:
            mine = arrived

    def restore(block: Block) -> None:
        if block.n_rows:
            block.state(key)[:] = mine[block.first - shard.blocks[0].first :][: block.n_rows]

    shard.map(restore)


def _turns(shard: Shard) -> Iterator[tuple[int, np.ndarray]]:
    """Collective. For each turn, its first row and how many rows each rank has in it."""
    counts = np.array(shard.group.gather_all(shard.n_local_rows))
    starts = counts.cumsum() - counts
    turns = starts // spools.PIECE_VALUES
    for turn in np.unique(turns):
        yield int(starts[turns == turn][0]), counts * (turns == turn)
