"""Relabelling a block tile by tile, with bounds that show which centres a tile need not meet.

For each tile and centre there is a margin: at least how much further each row is from that centre
than from its own. Moves of either centre wear it down, and a centre is measured again once its
margin is gone. Sorting similar rows into one tile makes this nearly as sharp as a bound for each
row, at a small part of the memory and with every step in vectors.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline, kernel
from hpcluster.kernels.base.cost_codes import MANHATTAN
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.base.squares import fold_minimum, line_minima
from hpcluster.kernels.search.panel import Panel, aligned
from hpcluster.kernels.search.shortlists import list_bits
from hpcluster.kernels.search.steps import INFINITY, ROWS, STEP
from hpcluster.kernels.search.tiles import (
    COST,
    ERROR,
    MARGIN,
    NEAR,
    SLACK,
    Changes,
    Tile,
    break_ties,
    cost_per_score,
    kept_leads,
    leads_as_scores,
    load_tile,
    new_tile,
    precision,
    score_tile,
    words_in_tile,
)

SWEEP = 2 * LANES  # margins in a vector; a tile's margins are padded to a multiple
FAR = 65535
_CLASSES, _GRADES = 16, 256


class Tiling(NamedTuple):
    """A block's rows in tiles. What is not kept is empty."""

    order: np.ndarray  # int32 rows, tile after tile
    packed: np.ndarray  # the tiles as words, with room for `load_tile` to overrun
    owners: np.ndarray  # int32 labels in that order, padded to whole tiles; empty if not sorted
    keys: np.ndarray  # uint16, in that order too: a class of distance, and a grade of margin
    margins: np.ndarray  # (tiles, k padded) uint16, in the panel's scaled units


@inline
def _owners_to_see(layout: Tiling, number: int) -> int:
    """1 if a tile's rows have the same owner. To go through all is quicker than to skip repeats."""
    owners = simd.load(layout.owners, number * ROWS, ROWS)
    return ROWS if simd.bits(owners != get(layout.owners, number * ROWS)) else 1


@kernel
def wear_margins(layout: Tiling, moves: np.ndarray, padding: np.ndarray, todo: np.ndarray) -> int:
    """Take the centres' uint16 `moves` off the margins, and list the tiles that lose one.

    `padding` is not zero where a margin belongs to no centre.
    """
    margins, count = layout.margins, 0
    n_tiles, width = margins.shape
    for number in range(n_tiles):
        own = 0
        for at in range(number * ROWS, number * ROWS + _owners_to_see(layout, number)):
            own = max(own, int(get(moves, get(layout.owners, at))))
        least = simd.splat(np.uint16(FAR), SWEEP)
        for first in range(0, width, SWEEP):
            left = simd.subtract_to_zero(simd.load(margins, number * width + first, SWEEP), own)
            left = simd.subtract_to_zero(left, simd.load(moves, first, SWEEP))
            simd.store(margins, number * width + first, left)
            least = simd.minimum(least, left | simd.load(padding, first, SWEEP))
        put(todo, count, number)
        count += simd.bits(least == 0) != 0
    return count


@inline
def _list_candidates(layout: Tiling, number: int, k: int, listed: np.ndarray) -> int:
    """List from k + STEP the centres that a tile must meet: its own, and those with no margin left.

    Returns k, with nothing listed, if they are nearly all.
    """
    margins, width = layout.margins, layout.margins.shape[1]
    start = end = k + STEP
    for at in range(number * ROWS, number * ROWS + _owners_to_see(layout, number)):
        put(margins, number * width + get(layout.owners, at), 0)
    for first in range(0, width, SWEEP):
        gone = simd.bits(simd.load(margins, number * width + first, SWEEP) == 0)
        gone &= (1 << min(k - first, SWEEP)) - 1
        count = end - start
        if count + simd.count_bits(gone) > k - k // 4 or (first >= 4 * SWEEP and count == first):
            return k
        end = list_bits(gone, first, listed, end)
    simd.store(listed, end, simd.splat(np.int32(k), STEP))
    return end - start


@inline
def _margins_by_triangle(tile: Tile, apart: np.ndarray, margins: np.ndarray, at: int) -> None:
    """Lower the margins to what follows from the rows' winners so far.

    A row within r of one centre is further from another by at least their distance less 2r.
    """
    width, winners, lanes = apart.shape[1], simd.load(tile.winners, 0, ROWS), (1 << ROWS) - 1
    errors = simd.load(tile.results, ERROR, ROWS)
    spans = simd.fma(simd.fma(errors, 2, simd.load(tile.results, NEAR, ROWS)), 2, 2)
    spans = simd.minimum(spans, FAR)
    while lanes:
        winner = get(tile.winners, simd.lowest_bit(lanes))
        lanes &= simd.bits(winners != winner)
        span = np.uint16(simd.greatest(simd.where(winners == winner, spans, 0)))
        for first in range(0, width, SWEEP):
            left = simd.subtract_to_zero(simd.load(apart, winner * width + first, SWEEP), span)
            left = simd.minimum(left, simd.load(margins, at + first, SWEEP))
            simd.store(margins, at + first, left)


@inline
def _renew_margins(
    panel: Panel,
    candidates: np.ndarray,
    listed_at: int,
    count: int,
    tile: Tile,
    square: np.ndarray,
    margins: np.ndarray,
    at: int,
) -> None:
    """Set the candidates' margins from their scores.

    A lead in cost is worth the least in distance for the row that lies furthest out.
    """
    results, (_, grow, shrink) = tile.results, precision(panel)
    furthest = simd.greatest(simd.load(results, COST, ROWS))
    slack = simd.greatest(simd.load(results, SLACK, ROWS))
    floor, reach = (furthest - slack - slack) * shrink, (furthest + slack) * grow
    reach = reach if panel.metric == MANHATTAN else np.sqrt(reach)
    reach += 2 * simd.greatest(simd.load(results, ERROR, ROWS))
    if simd.bits(simd.load(results, NEAR, ROWS) == INFINITY):
        reach = INFINITY
    for first in range(0, count, LANES):
        for line in range(LANES if count - first > STEP else STEP):
            leads = kept_leads(panel, tile, first + line)
            simd.store(square, line * LANES, fold_minimum(leads, LANES))
        far = leads_as_scores(panel, line_minima(square))
        far = simd.fma(far, cost_per_score(panel) * shrink, floor)
        far = far if panel.metric == MANHATTAN else simd.sqrt(simd.maximum(far, 0))
        ticks = simd.convert(simd.minimum(simd.maximum(far - reach, 0), FAR), np.int32)
        if count == len(panel.exact) and first + LANES <= count:
            simd.store(margins, at + first, simd.convert(ticks, np.uint16))
            continue
        simd.store(square, 0, simd.reinterpret(ticks, square))
        for line in range(min(LANES, count - first)):
            put(margins, at + get(candidates, listed_at + first + line), get(square, line))


@inline
def _sort_keys(results: np.ndarray) -> Any:
    """A class for each doubling of the distance, and 16 grades for each of the margin."""
    near = simd.minimum(simd.maximum(simd.load(results, NEAR, ROWS), 2), 2.0**17 - 1)
    margin = simd.minimum(simd.maximum(simd.load(results, MARGIN, ROWS), 1), FAR)
    classes = (simd.reinterpret(near, np.int32) >> 23) - 128
    grades = (simd.reinterpret(margin, np.int32) >> 19) - (127 << 4)
    return simd.convert((classes << 8) | grades, np.uint16)


@inline
def _record(
    labels: np.ndarray, layout: Tiling, start: int, tile: Tile, changes: Changes, n_changed: int
) -> int:
    """Take a tile's winners as its labels, and list those that change."""
    count, is_sorted = min(len(labels) - start, ROWS), len(layout.owners) > 0
    if count < ROWS:  # the spare lanes repeat the last row, so they repeat its label
        for line in range(count, ROWS):
            put(tile.winners, line, get(tile.winners, count - 1))
    held, winners = layout.owners if is_sorted else labels, simd.load(tile.winners, 0, ROWS)
    previous = simd.load_first(held, start, count, ROWS)
    changed = simd.bits(winners != previous) & ((1 << count) - 1)
    if changed == (1 << ROWS) - 1 and not is_sorted:
        simd.store(changes.rows, n_changed, simd.load(layout.order, start, ROWS))
        simd.store(changes.previous, n_changed, previous)
        simd.store(labels, start, winners)
        return n_changed + ROWS
    if not changed:
        return n_changed
    while changed:
        line, changed = simd.lowest_bit(changed), changed & (changed - 1)
        row = get(layout.order, start + line)
        put(changes.rows, n_changed, row)
        put(changes.previous, n_changed, get(held, start + line))
        put(labels, row, get(tile.winners, line))
        n_changed += 1
    if is_sorted:
        simd.store(held, start, winners)
    return n_changed


@kernel
def search_tiles(
    rows: np.ndarray,
    labels: np.ndarray,
    todo: np.ndarray,
    panel: Panel,
    sums: np.ndarray | None,
    layout: Tiling,
    unpacked: bool,
    pruned: bool,
    apart: np.ndarray,
    given: np.ndarray,
    listed: np.ndarray,
    changes: Changes,
) -> tuple[int, int, int]:
    """Relabel the tiles numbered in `todo`, and renew their margins if there are any.

    `unpacked` tiles are read from `rows`, and then are all in `todo` if they are to be kept.
    `listed` starts with all centres and their padding. A tile meets the run of it that `given`
    names by start and length; without that, what its margins leave if `pruned`, or else all.
    `apart` is empty, or holds lower bounds on the distances between centres, laid out as margins
    are. A tile then has no margins yet, and gets them by meeting its own centres first.
    Returns the counts of changed labels, of candidates met, and of exact costs worked out.
    """
    n, k, order, margins = len(labels), len(panel.exact), layout.order, layout.margins
    tile, square = new_tile(panel, k), aligned(LANES * LANES, panel.offsets).view(np.uint32)
    kept, detailed = len(layout.packed) > 0, len(margins) + len(layout.keys) > 0
    columns, size = (layout.packed, words_in_tile(panel)) if kept else (tile.columns, 0)
    held = layout.owners if len(layout.owners) else labels
    lead = 1 + 1024 // words_in_tile(panel)  # small tiles pass faster than memory answers
    n_changed = n_met = n_costs = 0
    for index in range(len(todo)):
        number, following = get(todo, index), get(todo, min(index + lead, len(todo) - 1))
        start, at, line_at = number * ROWS, number * size, number * margins.shape[1]
        ahead = simd.location(columns, following * size)
        ahead_end = ahead + 4 * size
        for word in range(0, ROWS, 16):  # scoring fetches the rest of a tile
            simd.prefetch(held, following * ROWS + word)
            simd.prefetch(columns, (following + 1) * size - ROWS + word)
        simd.prefetch(margins, following * margins.shape[1])
        if unpacked:
            load_tile(rows, order, start, n, panel, tile.staged, columns, at)
            if not len(layout.owners):
                ahead = simd.location(rows, following * ROWS * rows.shape[1])
                ahead_end = simd.location(rows, (following + 1) * ROWS * rows.shape[1])
        is_probe = len(apart) > 0
        for center in range(0, margins.shape[1] * is_probe, SWEEP):
            simd.store(margins, line_at + center, simd.splat(np.uint16(FAR), SWEEP))
        while True:
            count = _list_candidates(layout, number, k, listed) if pruned else k
            first = 0 if count == k else k + STEP
            if len(given):
                first, count = get(given, 2 * index), get(given, 2 * index + 1)
            n_met += (count + 3) & -4
            tied = score_tile(
                columns, at, panel, sums, listed, first, count, tile, ahead, ahead_end, detailed
            )
            if not is_probe:
                break
            _margins_by_triangle(tile, apart, margins, line_at)
            is_probe = False
        if len(margins):
            _renew_margins(panel, listed, first, count, tile, square, margins, line_at)
        tied &= (1 << min(n - start, ROWS)) - 1
        if tied:
            n_costs += break_ties(
                rows, order, start, tied, panel, listed, first, count, tile, margins, line_at
            )
        if len(layout.keys):
            simd.store(layout.keys, start, _sort_keys(tile.results))
        n_changed = _record(labels, layout, start, tile, changes, n_changed)
    return n_changed, n_met, n_costs


@kernel
def sort_rows(labels: np.ndarray, old: Tiling, new: Tiling, in_turn: np.ndarray) -> None:
    """Set the new order and owners: by class of distance, by label as `in_turn` lists them, and
    by grade of margin. The two layouts may share their arrays.
    """
    n, k, keys = len(labels), len(in_turn), old.keys
    owners, ranks = old.owners if len(old.owners) else labels, np.empty(k, np.int32)
    for rank in range(k):
        ranks[in_turn[rank]] = rank
    grades, buckets = np.zeros(_GRADES + 1, np.int32), np.zeros(_CLASSES * k + 1, np.int32)
    for place in range(n):
        key = np.int64(get(keys, place))
        bucket = (key >> 8) * k + get(ranks, get(owners, place))
        put(grades, (key & 255) + 1, get(grades, (key & 255) + 1) + 1)
        put(buckets, bucket + 1, get(buckets, bucket + 1) + 1)
    for grade in range(_GRADES):
        grades[grade + 1] += grades[grade]
    graded = np.empty(n, np.int64)
    for place in range(n):
        key = np.int64(get(keys, place))
        bucket, at = (key >> 8) * k + get(ranks, get(owners, place)), get(grades, key & 255)
        put(grades, key & 255, at + 1)
        put(graded, at, (bucket << 32) | get(old.order, place))
    for bucket in range(_CLASSES * k):
        buckets[bucket + 1] += buckets[bucket]
        for place in range(buckets[bucket], buckets[bucket + 1]):
            put(new.owners, place, get(in_turn, bucket % k))
    for place in range(n, len(new.owners)):
        put(new.owners, place, get(new.owners, n - 1))
    for place in range(n):
        bucket, row = get(graded, place) >> 32, get(graded, place) & 0xFFFFFFFF
        at = get(buckets, bucket)
        put(buckets, bucket, at + 1)
        put(new.order, at, row)
