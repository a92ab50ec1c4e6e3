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
    meet: float = 4  # for each centre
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
    cell_per_owner: float = 65
    grid_per_center: float = 60  # for the whole block, and not for each tile


class SketchCycles(NamedTuple):
    """Processor cycles for one row in the search by principal axes."""

    pack_per_column: float = 1.0  # rounding the row to 16 bits, and its sketch
    per_word: float = 1 / 31  # a product of two words, among many
    per_center: float = 0.22  # comparing a product with its bound
    meet: float = 30  # a centre in all columns
    meet_per_column: float = 1 / 9
    # Meeting takes this many times as long once the centres, in 16 bits, outgrow a core's caches.
    uncached: float = 1.6
    cached_values: float = 2**20
    row: float = 250
    row_per_column: float = 0.2  # fetching it


class ElkanCycles(NamedTuple):
    """Processor cycles for one row in one pass, with a bound for each centre."""

    row: float = 175
    per_word: float = 1.1  # reading its code, and meeting its own centre
    per_center: float = 0.35  # a bound
    # Its other work, as a share of what the tiles do, if a word held only one coordinate.
    of_tiles: float = 1.2
    # Where nothing is kept.
    round_per_column: float = 0.8
    per_product: float = 1 / 32  # of two words


# The share of a full pass that the tiles' bounds leave to do: where clusters lie far apart, and
# further where all centres are about as near to a row as its own.
LEAST_UNPRUNED, CROWDED_UNPRUNED = 0.1, 0.55


# What an iteration spends where a team of ranks shares rows and divides the centres: on a value
# of a row, and on the row itself. The unit is what each rank spends on a value of a whole centre.
SHARED_DENSE_VALUE, SHARED_SPARSE_VALUE, SHARED_ROW = 0.18, 1.0, 8.0


class SliceCosts(NamedTuple):
    """What dividing the columns costs a rank, in the same unit."""

    center_value: float = 0.4  # of its slice of the centres; no sums are copied or sent
    pair: float = 0.5  # the estimate for a row and a centre, added over the ranks
    rank: float = 10_000  # passing the exact sums on from one rank to the next
    dealt_value: float = 0.2  # of its rows, once in a fit
    usual_passes: int = 10  # fits of few, wide rows soon converge
    # A product of two values, beyond what it costs in the 16 bits that the other splits use
    # unless the rows are too wide for them.
    product: float = 0.0005


# Moving a row to another rank means reading it there, packing it and sorting it. All of that takes
# as long as this many readings.
MOVED_ROW_READINGS = 3
