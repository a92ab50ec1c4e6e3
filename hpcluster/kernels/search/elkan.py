"""Nearest centres of wide rows, with a lower bound for each row and centre (Elkan, 2003).

A row measures the distance to its own centre, and then meets only those whose bound is no more
than that. If they are many, it meets all centres at once instead, which is much quicker for each.
Distances come from rounded codes, and what those cannot tell apart is settled by the definition.

A centre's *drift* is the sum of its moves. A bound is stored with the drift of its time added, and
read with the present drift taken off, so a pass writes only the bounds that it renews.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel, routine
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.search.panel import aligned
from hpcluster.kernels.search.rounding import (
    ERROR,
    SHIFT,
    SQUARE,
    UNIT,
    Coded,
    distances,
    four_notes,
    four_products,
    measure_finely,
)
from hpcluster.kernels.search.shortlists import SCAN, list_masks, settle
from hpcluster.kernels.search.steps import INFINITY, ROWS
from hpcluster.kernels.search.strips import multiply

BATCH = 16  # rows that go through each stage together
FAR = 65535  # the largest bound
DRIFT = SHIFT  # the last note of a centre


class Centers(NamedTuple):
    """They are padded to a multiple of SCAN with centres that are infinitely far away."""

    exact: np.ndarray  # (k, d) float64
    coded: Coded
    strips: np.ndarray
    columns: np.ndarray  # (4, padded) float32: the notes, transposed
    drifts: np.ndarray  # (padded,) uint16, rounded up


class _Lists(NamedTuple):
    """A row's rivals are the centres that it has yet to rule out. Rows with several are tied."""

    masks: np.ndarray  # of one row's rivals
    products: np.ndarray  # with them
    lows: np.ndarray  # on their distances
    rivals: np.ndarray  # those of the tied rows, and then of the one row
    ends: np.ndarray  # of each tied row's rivals, after a zero
    tied: np.ndarray
    fine_lows: np.ndarray


@routine
def _new_lists(centers: Centers) -> _Lists:
    room = len(centers.drifts) + SCAN
    return _Lists(
        np.empty(len(centers.drifts) // SCAN, np.int64),
        np.empty(room, np.int32),
        np.empty(room, np.float32),
        np.empty(BATCH * room, np.int32),
        np.zeros(BATCH + 1, np.int64),
        np.empty(BATCH, np.int32),
        np.empty(room),
    )


@inline
def _as_stored(lows: Any, drifts: Any) -> Any:
    return simd.convert(simd.minimum(simd.maximum(lows, 0) + drifts, FAR), np.int32)


@inline
def _mark_rivals(
    bounds: np.ndarray, line: int, ahead: int, reach: float, centers: Centers, masks: np.ndarray
) -> int:
    """Mark the centres that may be within `reach`, and count them. Line `ahead` is fetched."""
    width, count, limit = bounds.shape[1], 0, np.uint16(reach)
    center, step = 0, simd.opaque(SCAN)
    while center < width:
        simd.prefetch_near(bounds, ahead * width + center)
        simd.prefetch_near(bounds, ahead * width + center + SCAN // 2)
        stored = simd.load(bounds, line * width + center, SCAN)
        lows = simd.subtract_to_zero(stored, simd.load(centers.drifts, center, SCAN))
        mask = simd.bits(lows <= limit)
        put(masks, np.uint64(center) // np.uint64(SCAN), mask)
        count, center = count + simd.count_bits(mask), center + step
    return count


@inline
def _fetch_whole(rows: np.ndarray, row: int) -> None:
    d = rows.shape[1]
    for column in range(0, d, 16):
        simd.prefetch_near(rows, row * d + column)
    simd.prefetch_near(rows, row * d + d - 1)


@inline
def _meet_rivals(
    row: int,
    coded: Coded,
    centers: Centers,
    bounds: np.ndarray,
    line: int,
    lists: _Lists,
    n_tied: int,
    winners: np.ndarray,
) -> int:
    """Measure the marked rivals, renew their bounds, and choose the winner unless the row is tied.

    Returns the new number of tied rows.
    """
    rivals, start, reach = lists.rivals, get(lists.ends, n_tied), simd.splat(INFINITY, 4)
    count = list_masks(lists.masks, len(lists.masks), 0, rivals, start) - start
    simd.store(rivals, start + count, simd.zeros(np.int32, 4))
    # One loop would be too long for the processor to overlap its turns.
    for at in range(0, count, 4):
        simd.store(lists.products, at, four_products(coded, row, centers.coded, rivals, start + at))
    at, step = 0, simd.opaque(4)
    while at < count:
        units, squares, errors, drifts = four_notes(centers.coded.notes, rivals, start + at)
        products = simd.load(lists.products, at, 4)
        between, errors = distances(coded, row, products, units, squares, errors)
        reach = simd.minimum(reach, between + errors)
        simd.store(lists.lows, at, between - errors)
        stored = _as_stored(between - errors, drifts)
        for lane in range(4):
            place = line * bounds.shape[1] + get(rivals, start + at + lane)
            put(bounds, place, simd.lane(stored, lane))
        at += step
    end = start
    for at in range(0, count, ROWS):
        near = simd.bits(simd.load(lists.lows, at, ROWS) <= simd.least(reach))
        near &= (1 << min(count - at, ROWS)) - 1
        while near:
            put(rivals, end, get(rivals, start + at + simd.lowest_bit(near)))
            near, end = near & (near - 1), end + 1
    put(winners, row, get(rivals, start))
    if end == start + 1:
        return n_tied
    _fetch_whole(coded.rests, row)
    simd.prefetch_near(coded.fine_notes, 2 * row)
    put(lists.tied, n_tied, row)
    put(lists.ends, n_tied + 1, end)
    return n_tied + 1


@bare
def _break_ties(
    rows: np.ndarray,
    coded: Coded,
    centers: Centers,
    lists: _Lists,
    n_tied: int,
    winners: np.ndarray,
) -> int:
    """By both codes, and then by the definition. Returns the number of rivals."""
    for tied in range(n_tied):
        row, start, stop = get(lists.tied, tied), get(lists.ends, tied), get(lists.ends, tied + 1)
        winner, reach, least, second = 0, np.inf, np.inf, np.inf
        for at in range(start, stop):
            center = get(lists.rivals, at)
            between, error = measure_finely(coded, row, centers.coded, center)
            low, reach = between - error, min(reach, between + error)
            put(lists.fine_lows, at - start, low)
            second = min(second, max(least, low))
            winner, least = center if low < least else winner, min(least, low)
        if second <= reach:
            winner = settle(
                rows, row, centers.exact, lists.rivals[start:], lists.fine_lows, stop - start, reach
            )
        put(winners, row, winner)
    return get(lists.ends, n_tied)


@kernel
def meet_some(
    rows: np.ndarray,
    coded: Coded,
    centers: Centers,
    bounds: np.ndarray,
    most_rivals: int,
    winners: np.ndarray,
    crowded: np.ndarray,
) -> tuple[int, int]:
    """Replace guesses at the nearest centres by the `winners`, but for rows with too many rivals.

    Those are listed in `crowded`. Returns their count, and that of `_break_ties`.
    """
    n, lists, n_crowded, n_fine = len(rows), _new_lists(centers), 0, 0
    own, reaches = np.empty(4 * BATCH, np.int32), np.empty(BATCH, np.float32)
    lead = 2 + 2048 // bounds.shape[1]
    for batch in range(0, n, BATCH):
        size, n_tied = min(BATCH, n - batch), 0
        for line in range(size):
            put(winners, batch + line, max(get(winners, batch + line), 0))
            simd.store(own, 4 * line, simd.splat(get(winners, batch + line), 4))
        for line in range(size):
            products = four_products(coded, batch + line, centers.coded, own, 4 * line)
            simd.store(lists.products, 4 * line, products)
        for line in range(size):
            units, squares, errors, _ = four_notes(centers.coded.notes, own, 4 * line)
            products = simd.load(lists.products, 4 * line, 4)
            between, errors = distances(coded, batch + line, products, units, squares, errors)
            put(reaches, line, simd.lane(between + errors, 0))
        for row in range(batch, batch + size):
            _fetch_whole(coded.codes, row + BATCH)
            reach = get(reaches, row - batch)
            n_rivals = _mark_rivals(bounds, row, row + lead, reach, centers, lists.masks)
            if n_rivals > most_rivals:
                put(crowded, n_crowded, row)
                n_crowded += 1
            elif n_rivals > 1:
                n_tied = _meet_rivals(row, coded, centers, bounds, row, lists, n_tied, winners)
        n_fine += _break_ties(rows, coded, centers, lists, n_tied, winners)
    return n_crowded, n_fine


@inline
def _renew_all(
    products: np.ndarray,
    at: int,
    coded: Coded,
    row: int,
    centers: Centers,
    bounds: np.ndarray,
    line: int,
) -> float:
    """Set all the bounds of a row from its products, and return its reach."""
    width, columns, reach = bounds.shape[1], centers.columns, simd.splat(INFINITY, ROWS)
    for center in range(0, width, ROWS):
        between, errors = distances(
            coded,
            row,
            simd.load(products, at + center, ROWS),
            simd.load(columns, UNIT * width + center, ROWS),
            simd.load(columns, SQUARE * width + center, ROWS),
            simd.load(columns, ERROR * width + center, ROWS),
        )
        reach = simd.minimum(reach, between + errors)
        stored = _as_stored(between - errors, simd.load(columns, DRIFT * width + center, ROWS))
        simd.store(bounds, line * width + center, simd.convert(stored, np.uint16))
    return simd.least(reach)


@kernel
def meet_all(
    rows: np.ndarray,
    coded: Coded,
    centers: Centers,
    bounds: np.ndarray,
    listed: np.ndarray,
    winners: np.ndarray,
) -> int:
    """Set the winners of the listed rows, and all their bounds. Returns the count of `_decide`.

    `bounds` may instead be one line of scratch space.
    """
    lists, width, n_fine = _new_lists(centers), bounds.shape[1], 0
    stride, batched = width + 16, np.empty(BATCH, np.int32)
    products = aligned(BATCH * stride, winners)
    for batch in range(0, len(listed), BATCH):
        size, n_tied = min(BATCH, len(listed) - batch), 0
        for line in range(BATCH):
            put(batched, line, get(listed, batch + min(line, size - 1)))
        multiply(
            centers.strips, 0, len(centers.exact), coded.codes, batched, 0, size, products, stride
        )
        for line in range(size):
            row, ahead = get(batched, line), get(listed, min(batch + BATCH + line, len(listed) - 1))
            _fetch_whole(coded.codes, ahead)
            place, ahead = min(row, len(bounds) - 1), min(ahead, len(bounds) - 1)
            reach = _renew_all(products, line * stride, coded, row, centers, bounds, place)
            if _mark_rivals(bounds, place, ahead, reach, centers, lists.masks) > 1:
                n_tied = _meet_rivals(row, coded, centers, bounds, place, lists, n_tied, winners)
            else:
                list_masks(lists.masks, len(lists.masks), 0, lists.products, 0)
                put(winners, row, get(lists.products, 0))
        n_fine += _break_ties(rows, coded, centers, lists, n_tied, winners)
    return n_fine
