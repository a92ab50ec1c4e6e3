"""Search by cells, for dense rows of few columns."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels import grid
from hpcluster.kmeans.search.full import FullSearch, Moves, listed_moves, scratch
from hpcluster.shard import Block

LEAF_ROWS = 96


def bytes_per_row(d: int) -> float:
    """A row's place in the order, and its share of the cells, of which about half are leaves."""
    return 4 + (16 * d + 20) * 4 / LEAF_ROWS


class GridSearch(FullSearch):
    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        changes = scratch.reserve(block.n_rows).changes
        if not block.n_rows:
            return listed_moves(0)
        if "grid" not in block.cache:
            block.cache["grid"] = grid.build_grid(block.rows, LEAF_ROWS)
        n_changed, _ = grid.search_grid(
            block.rows, block.cache["grid"], self.panel, labels, changes
        )
        return listed_moves(n_changed)

    def close(self) -> None:
        self.shard.drop_state("grid")
