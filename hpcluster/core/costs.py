"""The constants of the cost models, which choose among ways of getting the same answer.

They come from one x86-64 processor with AVX-512. Only their ratios matter, and a poor value costs
time but never changes a result. `python -m benchmarks.core.costs` fits them on any machine.
"""

from __future__ import annotations

from typing import NamedTuple


class TileCycles(NamedTuple):
    """Processor cycles for the steps of a k-means search, on one tile of rows."""

    # Packing a tile's rows into 16-bit values.
    pack: float = 300
    pack_per_row_byte: float = 5
    # Comparing a tile with centres. A word is a pair of packed columns.
    visit: float = 100
    read_per_word: float = 14
    meet: float = 5  # for each centre
    meet_per_word: float = 1.1
    unhidden_reading: float = 1 / 3  # the share of the reading that arithmetic does not overlap
    # Keeping the margins by which a pass skips tiles and centres.
    wear: float = 40
    wear_per_center: float = 1 / 16
    renew: float = 200  # for a tile that is visited
    renew_per_center: float = 7
    scattered_moves: float = 600  # if every row changed cluster; sorted rows lie far apart
    # Sorting the rows by cluster, or into the cells of a grid.
    sort: float = 2000
    sort_packings: float = 1.5  # further work, in packings of the tile
    # A pass over the grid. An owner is a centre that some row of the tile may be nearest to.
    cell: float = 200
    cell_per_owner: float = 90
    grid_per_center: float = 150  # for the whole block, and not for each tile


# Moving a row to another rank means reading it there, packing it and sorting it. All of that takes
# as long as this many readings.
MOVED_ROW_READINGS = 3
