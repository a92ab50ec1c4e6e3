"""Nearest centres for sparse rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.core.aligned import aligned_zeros
from hpcluster.core.threads import in_parts
from hpcluster.kernels.sparse import search as sparse_search
from hpcluster.kernels.sparse.search import NARROW, WIDE, Postings
from hpcluster.kmeans.search.full import Moves
from hpcluster.shard.block import Block, Key
from hpcluster.shard.shard import Shard

_NO_GAPS = np.empty(0)
_GAPS = Key("sparse gaps", np.float64)


class SparseSearch:
    """Used as `FullSearch` is. If `bounded`, it skips the rows whose gap cannot have closed."""

    def __init__(self, shard: Shard, centers: np.ndarray, bounded: bool) -> None:
        self.shard, self._bounded = shard, bounded
        k, d = centers.shape
        step = NARROW if k <= NARROW else WIDE // 2
        width = -(-k // step) * step
        terms = aligned_zeros((d, width), np.int16)
        self._table = Postings(
            centers, terms, np.zeros(width), np.full(width, 1e305), np.zeros(width), np.zeros(k)
        )
        self._lost = np.zeros(k)  # the most that a row of each cluster has lost of its gap
        if bounded:
            self.close()

    def aim(self, centers: np.ndarray) -> None:
        previous, table = self._table.exact, self._table._replace(exact=centers)
        (k, d), n_threads = centers.shape, self.shard.n_threads
        moves = np.empty(k)
        measure, fill = sparse_search.measure_centers, sparse_search.fill_terms
        in_parts(lambda part: measure(table, previous, moves, part), k, d, n_threads)
        in_parts(lambda part: fill(table, part), d, k, n_threads)
        second, longest = np.sort(np.append(moves, 0))[-2:]
        closing = (moves + np.where(moves < longest, longest, second)) * (1 + 1e-6)
        self._table, self._lost = table, (self._lost + closing) * (1 + 2.0**-50)

    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        gaps = block.state(_GAPS) if self._bounded else _NO_GAPS
        moved, previous = np.empty((2, block.n_rows), np.int32)
        count = sparse_search.search_rows(
            block.rows, self._table, labels, gaps, self._lost, moved, previous
        )
        return moved[:count], previous[:count]

    def forget(self, block: Block) -> None:
        block.drop(_GAPS)

    def close(self) -> None:
        if self._bounded:
            self.shard.drop_state(_GAPS)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()
