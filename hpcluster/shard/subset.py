"""Some of a shard's rows, with new weights, as a shard of their own within the same budget."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hpcluster.exact import NO_WEIGHTS
from hpcluster.shard.block import Block
from hpcluster.shard.sampling import Choice
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource, Description, Rows, Source, no_rows, stack_rows


class _Chosen(Source):
    """Rows that stay in their parent's blocks until they are read."""

    weighted = True

    def __init__(self, parent: Shard, choices: list[Choice]) -> None:
        self._blocks, self._places = parent.blocks, [places for places, _ in choices]
        self.weights = np.concatenate([NO_WEIGHTS, *(weights for _, weights in choices)])
        counts = parent.group.gather_all(len(self.weights))
        self.first, self.n_samples = sum(counts[: parent.group.rank]), sum(counts)
        self.own_rows, self.most = range(self.first, self.first + len(self.weights)), max(counts)
        self._starts = np.cumsum([self.first, *map(len, self._places)])
        self.n_features, self.dtype, self.sparse = parent.n_features, parent.dtype, parent.sparse
        self.n_nonzero = parent.source.n_nonzero * self.n_samples // parent.source.n_samples
        self.about = Description(parent.source.about.name)

    def read(self, start: int, stop: int) -> Rows:
        parts = [no_rows(self.n_features, self.dtype, self.sparse)]
        for block, places, first in zip(self._blocks, self._places, self._starts, strict=False):
            if len(wanted := places[max(start - first, 0) : max(stop - first, 0)]):
                parts.append(block.take(wanted))
        return stack_rows(parts)

    def read_weights(self, start: int, stop: int) -> np.ndarray:
        return self.weights[start - self.first : stop - self.first]


def subset(shard: Shard, choose: Callable[[Block], Choice]) -> Shard:
    """Collective. Each row stays on its rank, as it is. `close` the result."""
    chosen = _Chosen(shard, shard.map(choose))
    plan = shard.block_cache and shard.block_cache.plan
    if plan and 2 * chosen.most * plan.row_bytes > plan.needs.samples:
        return shard.derived(chosen, monitor=shard.monitor, keeps_nothing=True)
    rows = chosen.read(chosen.first, chosen.first + len(chosen.weights))
    source = ArraySource(rows, chosen.weights, chosen.first, chosen.n_samples)
    return shard.derived(source, monitor=shard.monitor)
