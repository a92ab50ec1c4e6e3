"""Search by cells, for dense rows of few columns."""

from __future__ import annotations

import numpy as np

from hpcluster.kernels.search import bounds, grid
from hpcluster.kernels.search.steps import ROWS
from hpcluster.kmeans.search.full import (
    NO_KEYS,
    NO_MARGINS,
    ORDER,
    OWNERS,
    FullSearch,
    Moves,
    count_tiles,
    listed_moves,
    scratch,
)
from hpcluster.shard.block import Block, Key, Lifetime

_CELLS = Key("search cells", np.int32, Lifetime.CACHE)
_BOXES = Key("search boxes", np.float64, Lifetime.CACHE)
_BUILT_IN = Key("search grid", lifetime=Lifetime.CACHE)  # the frame of the packed rows
_LISTED_PER_TILE = 128  # on average; once there is no more room, a tile meets every centre


def bytes_per_row(d: int) -> float:
    """A row's place in the order, its label there, and its share of two cells for each tile."""
    return 8 + 2 * (16 * d + 16) / ROWS


class GridSearch(FullSearch):
    kept = ORDER, OWNERS, _CELLS, _BOXES, _BUILT_IN

    def relabel(self, block: Block, labels: np.ndarray) -> Moves:
        lists, frame, n_tiles = scratch.reserve(block.n_rows), self.frame, count_tiles(block)
        if not n_tiles:
            return listed_moves(0)
        n_cells, d = 2 * n_tiles - 1, self.shard.n_features
        fresh = block.notes.get(_BUILT_IN) is not frame
        order = block.array(ORDER, n_tiles * ROWS, fresh)
        owners = block.array(OWNERS, n_tiles * ROWS)
        cells = block.array(_CELLS, 4 * n_cells).reshape(n_cells, 4)
        boxes = block.array(_BOXES, 2 * d * n_cells, fresh).reshape(n_cells, 2, d)
        if fresh:  # no cell has an owner yet, so every tile is listed, and packed
            block.notes[_BUILT_IN] = frame
            grid.build_grid(block.rows, order, cells, boxes)
            labels.take(order[: block.n_rows], out=owners[: block.n_rows], mode="clip")
        runs = np.empty((n_tiles, 2), np.int32)
        listed = self._new_list(n_tiles * min(_LISTED_PER_TILE, len(self.centers) + 8))
        count = grid.visit_cells(
            cells, boxes, self.centers, self.metric.code, lists.todo, runs, listed
        )
        packed = self._packed(
            block, frame, self.shard.spare_bytes_per_row() - bytes_per_row(d), fresh
        )
        layout = bounds.Tiling(order, packed, owners, NO_KEYS, NO_MARGINS)
        todo = lists.todo[:count]
        n_changed, _ = self._search(block, labels, frame, layout, todo, fresh, given=(runs, listed))
        return listed_moves(n_changed)
