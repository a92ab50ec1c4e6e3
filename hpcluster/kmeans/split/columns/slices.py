"""A rank's slice of the columns of all rows, and exact distances across the slices."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from hpcluster.core.threads import in_parts
from hpcluster.kernels.base.distance import STRANDS
from hpcluster.kernels.search.slices import continue_costs
from hpcluster.shard.shard import Shard

_PIECE_VALUES = 1 << 21  # of rows, sent in one round
# A batch of a relay: the next rank waits for the first, and each one costs a message.
_BATCHES_PER_RANK = 4
_LEAST_BATCH_VALUES, _MOST_BATCH_VALUES = 1 << 16, 1 << 23  # that a thread meets
_BATCHES_BETWEEN_SIGNALS = 64


class Slice:
    """Building one is collective. The shard keeps its own rows, weights and labels."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self.group = shard, shard.group
        d, size = shard.n_features, shard.group.size
        edges = [*(d // STRANDS * rank // size * STRANDS for rank in range(size)), d]
        self._columns_of = [slice(*ends) for ends in pairwise(edges)]
        self.columns = self._columns_of[self.group.rank]
        self.width = self.columns.stop - self.columns.start
        # These are replicated, so that every rank divides its work in the same way.
        self.widest, self.n_threads = -(-d // size), min(self.group.gather_all(shard.n_threads))
        with self.group.together():
            self.rows = np.empty((shard.n_samples, self.width), shard.dtype)
        self._transpose()
        weights = self.group.gather_all(shard.map(lambda block: block.weights.copy()))
        self.weights = np.concatenate([np.empty(0), *(it for parts in weights for it in parts)])

    def own(self, whole: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(whole[:, self.columns])

    def whole(self, own: np.ndarray) -> np.ndarray:
        """Collective. The slices of some rows side by side, replicated."""
        whole = np.empty((len(own), self.shard.n_features), own.dtype)
        step = max(1, _PIECE_VALUES // self.shard.n_features)
        for start in range(0, len(own), step):
            parts = self.group.gather_all(own[start : start + step])
            np.concatenate(parts, axis=1, out=whole[start : start + step])
        return whole

    def costs(
        self,
        rows: np.ndarray,
        row_numbers: np.ndarray,
        centers: np.ndarray,
        center_numbers: np.ndarray,
    ) -> np.ndarray:
        """Collective. The replicated costs of these pairs, by the definition, from their slices.

        The definition adds the columns in order, so its running sums go from rank to rank. They
        go in small batches, and the ranks work on different ones at the same time.
        """
        group, costs = self.group, np.empty(len(row_numbers))
        row_numbers, center_numbers = row_numbers.astype(np.int64), center_numbers.astype(np.int64)
        n_batches = _BATCHES_PER_RANK * group.size
        values = len(costs) * self.widest // (n_batches * self.n_threads)
        values = min(max(values, _LEAST_BATCH_VALUES), _MOST_BATCH_VALUES)
        step = self.n_threads * -(-values // self.widest)
        span = step * max(n_batches, _BATCHES_BETWEEN_SIGNALS)

        def carry(strands: np.ndarray, first: int, part: tuple[int, int]) -> None:
            at = slice(first + part[0], first + part[1])
            pairs = rows, row_numbers[at], centers, center_numbers[at]
            continue_costs(strands[slice(*part)], costs[at], *pairs)

        for start in range(0, len(costs), span):
            with group.together():  # nothing may fail while the next rank waits, so compile here
                self.shard.heed_signals()
                carry(np.zeros((0, STRANDS)), 0, (0, 0))
            for first in range(start, min(start + span, len(costs)), step):
                strands = np.zeros((min(step, len(costs) - first), STRANDS))
                if group.rank:
                    strands[:] = group.receive(group.rank - 1)
                work = partial(carry, strands, first)
                in_parts(work, len(strands), self.effort, self.shard.n_threads)
                if group.rank < group.size - 1:
                    group.send(strands, group.rank + 1)
        return group.broadcast(costs, group.size - 1)

    @property
    def effort(self) -> int:
        """Of going once along a row's slice, as `in_parts` counts it."""
        return 8 * self.width

    def _transpose(self) -> None:
        """In each round, every rank deals out a few of its rows by column."""
        shard, group = self.shard, self.group
        step = max(1, _PIECE_VALUES // shard.n_features)
        n_rounds = max(group.gather_all(sum(-(-block.n_rows // step) for block in shard.blocks)))
        pieces, no_piece = self._pieces(step), (0, np.empty((0, shard.n_features), shard.dtype))
        for done in range(n_rounds + 1):  # the last lets the pass end
            with group.together():
                shard.heed_signals()
                if shard.monitor:
                    shard.monitor.listener.advance("dividing the columns", done, n_rounds + 1)
                first, rows = next(pieces, no_piece)
                parts = [rows[:, columns] for columns in self._columns_of]
                for rank, part in enumerate(parts):
                    parts[rank] = part if rank == group.rank else np.ascontiguousarray(part)
            for start, part in group.exchange([(first, part) for part in parts]):
                self.rows[start : start + len(part)] = part

    def _pieces(self, step: int) -> Iterator[tuple[int, np.ndarray]]:
        """One pass over the local rows: a few at a time, with the first one's global number."""
        cache = self.shard.block_cache
        for block in self.shard.blocks:
            if cache:
                cache.begin(block)
            for start in range(0, block.n_rows, step):
                yield block.first + start, block.rows[start : start + step]
            if cache:
                cache.end(block)
        if cache:
            cache.end_pass()
