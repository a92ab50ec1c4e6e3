"""Relabelling rows, with bounds that show which rows and centres need no look.

Bounds are stored with the centres' total drift so far added in, so a row that is skipped is
never written. There are two levels. A row's gap is how much nearer its own centre is than any
other. Where the gap may have closed, a 16-bit lower bound for each group of centres (often a
group of one) says which groups to measure. Distances are in the panel's scaled units.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels import simd
from hpcluster.kernels.compile import bare, inline, kernel
from hpcluster.kernels.distance import EUCLIDEAN, cost
from hpcluster.kernels.simd import LANES, get, put
from hpcluster.kernels.tiles import (
    INFINITY,
    ROWS,
    TRUSTED,
    ZERO,
    Panel,
    Tile,
    aligned,
    assign_tile,
    fetch_row,
    margins,
    new_tile,
    stage_row,
)

SWEEP = 2 * LANES  # 16-bit bounds in a vector; a row's bounds are padded to a multiple
FAR = 65535
_DOWN, _UP = np.float32(1 - 2.0**-21), np.float32(1 + 2.0**-21)
_BATCH = 64  # rows sifted at a time, so that their bounds are still in cache


class Drift(NamedTuple):
    """How far centres have moved since the bounds began, and how they are grouped."""

    gap: np.ndarray  # (k,) float32: the most that a row of this cluster has lost of its gap
    own: np.ndarray  # (k,) float32
    group: np.ndarray  # (groups padded,) float32: the total of each pass's longest move
    group_ticks: np.ndarray  # the same as uint16, rounded up
    members: np.ndarray  # int32 centres, group after group, padded with k
    place_of: np.ndarray  # (k,) int32, in `members`
    group_size: int  # 1, or a multiple of LANES
    n_groups: int
    lanes: np.ndarray  # float32 (members / LANES, d, LANES), unless the groups are of one


class RowState(NamedTuple):
    """A block's state. Arrays of a level that is not kept are empty."""

    labels: np.ndarray  # (n,) int32
    gaps: np.ndarray  # (n,) float32
    uppers: np.ndarray  # (n,) float32, on the distance to the row's own centre
    lowers: np.ndarray  # (n, groups padded) uint16, on the distance to a group's other centres


class Changes(NamedTuple):
    """Space to list the rows whose label changes."""

    rows: np.ndarray  # (n + 1,) int32
    previous: np.ndarray  # (n + 1,) int32


@inline
def set_label(labels: np.ndarray, row: int, label: int, changes: Changes, n_changed: int) -> int:
    previous = get(labels, row)
    put(labels, row, label)
    put(changes.rows, n_changed, row)
    put(changes.previous, n_changed, previous)
    return n_changed + (previous != label)


@kernel
def list_unsettled(labels: np.ndarray, gaps: np.ndarray, lost: np.ndarray, todo: np.ndarray) -> int:
    count = 0
    for row in range(len(labels)):
        put(todo, count, row)
        count += get(gaps, row) <= get(lost, get(labels, row))
    return count


@inline
def _keep_gap(state: RowState, drift: Drift, row: int, label: int, gap: Any) -> None:
    put(state.gaps, row, (gap + get(drift.gap, label)) * _DOWN)


@inline
def _keep_upper(state: RowState, drift: Drift, row: int, label: int, upper: Any) -> None:
    put(state.uppers, row, upper - get(drift.own, label) * _DOWN)


@bare
def _keep_lowers(
    todo: np.ndarray,
    start: int,
    count: int,
    panel: Panel,
    state: RowState,
    drift: Drift,
    tile: Tile,
    square: np.ndarray,
) -> None:
    """Turn a tile's scores into its rows' bounds for every group."""
    for line in range(count):
        put(tile.scores, get(tile.places, line) * ROWS + line, INFINITY)
    shrink = margins(panel)[2]
    bases = (simd.load(tile.shifts, 0, ROWS) - simd.load(tile.slacks, 0, ROWS)) * shrink
    size, width = drift.group_size, state.lowers.shape[1]
    turned = LANES * ROWS
    for first in range(0, width, LANES):
        for group in range(first, first + LANES):
            ticks = simd.splat(np.float32(FAR), ROWS)
            if group < drift.n_groups:
                scores = simd.load(tile.scores, group * size * ROWS, ROWS)
                for place in range(group * size + 1, (group + 1) * size):
                    scores = simd.minimum(scores, simd.load(tile.scores, place * ROWS, ROWS))
                lowers = simd.sqrt(simd.maximum(simd.fma(scores, 2 * shrink, bases), 0))
                ticks = simd.minimum(lowers + get(drift.group, group) * _DOWN, FAR)
            simd.store(square, (group - first) * ROWS, ticks)
        for half in range(0, ROWS, LANES):
            simd.transpose(square, half, ROWS, square, turned + half * LANES, LANES)
        for line in range(count):
            whole = simd.convert(simd.load(square, turned + line * LANES, LANES), np.int32)
            at = get(todo, start + line) * width + first
            simd.store(state.lowers, at, simd.convert(whole, np.uint16))


@kernel
def search_rows(
    rows: np.ndarray,
    todo: np.ndarray,
    panel: Panel,
    state: RowState,
    drift: Drift,
    changes: Changes,
    n_changed: int,
) -> int:
    """Compare the rows in `todo` with every centre, and renew whichever bounds are kept."""
    members, n_members = drift.members, drift.n_groups * drift.group_size
    tile, square = new_tile(len(panel.origin), n_members), aligned(2 * LANES * ROWS)
    short = rows.shape[1] * rows.itemsize <= 512  # the processor fetches long rows by itself
    for start in range(0, len(todo), ROWS):
        if short:
            for ahead in range(start + ROWS, min(start + 2 * ROWS, len(todo))):
                fetch_row(rows, get(todo, ahead))
        assign_tile(rows, todo, start, len(todo), panel, members, 0, n_members, tile)
        count = min(ROWS, len(todo) - start)
        for line in range(count):
            row, label = get(todo, start + line), get(members, get(tile.places, line))
            n_changed = set_label(state.labels, row, label, changes, n_changed)
            if len(state.gaps):
                _keep_gap(state, drift, row, label, get(tile.lowers, line) - get(tile.uppers, line))
            if len(state.uppers):
                _keep_upper(state, drift, row, label, get(tile.uppers, line))
        if len(state.uppers):
            _keep_lowers(todo, start, count, panel, state, drift, tile, square)
    return n_changed


@inline
def _current_lowers(state: RowState, drift: Drift, row: int, first: int) -> Any:
    stored = simd.load(state.lowers, row * state.lowers.shape[1] + first, SWEEP)
    return simd.subtract_to_zero(stored, simd.load(drift.group_ticks, first, SWEEP))


@inline
def _least_lower(state: RowState, drift: Drift, row: int) -> Any:
    least = _current_lowers(state, drift, row, 0)
    for first in range(SWEEP, state.lowers.shape[1], SWEEP):
        least = simd.minimum(least, _current_lowers(state, drift, row, first))
    return np.float32(simd.least(least))


@inline
def _square_to(staged: np.ndarray, narrow: np.ndarray, center: int) -> Any:
    width = narrow.shape[1]
    paired = width - width % SWEEP
    squares = simd.splat(ZERO, SWEEP)
    for column in range(0, paired, SWEEP):
        deltas = simd.load(staged, column, SWEEP)
        deltas -= simd.load(narrow, center * width + column, SWEEP)
        squares = simd.fma(deltas, deltas, squares)
    if paired < width:
        deltas = simd.load_first(staged, paired, LANES, SWEEP)
        deltas -= simd.load_first(narrow, center * width + paired, LANES, SWEEP)
        squares = simd.fma(deltas, deltas, squares)
    return simd.total(squares)


@inline
def _measure_group(
    staged: np.ndarray, panel: Panel, drift: Drift, group: int, left_out: int, near: np.ndarray
) -> Any:
    """The least squared distance to a group, without centre `left_out`; `near` gets them all."""
    if drift.group_size == 1:
        square = INFINITY if group == left_out else _square_to(staged, panel.narrow, group)
        put(near, group, square)
        return square
    d, least = drift.lanes.shape[1], simd.splat(INFINITY, LANES)
    for place in range(group * drift.group_size, (group + 1) * drift.group_size, LANES):
        even = odd = simd.splat(ZERO, LANES)
        for column in range(0, d, 2):
            at = place * d + column * LANES
            first = simd.load(drift.lanes, at, LANES) - get(staged, column)
            second = simd.load(drift.lanes, at + LANES, LANES) - get(staged, column + 1)
            even, odd = simd.fma(first, first, even), simd.fma(second, second, odd)
        members = simd.load(drift.members, place, LANES)
        squares = simd.where(members == left_out, INFINITY, even + odd)
        simd.store(near, place, squares)
        least = simd.minimum(least, squares)
    return simd.least(least)


@inline
def _ticks(square: Any, slack: Any, shrink: Any, drifted: Any) -> Any:
    lower = np.sqrt(max((square - slack) * shrink, ZERO))
    return np.int32(min(lower + drifted * _DOWN, np.float32(FAR)))


@bare
def _nearest_measured(
    rows: np.ndarray,
    row: int,
    panel: Panel,
    drift: Drift,
    groups: np.ndarray,
    n_groups: int,
    near: np.ndarray,
    limit: Any,
    leader: int,
) -> int:
    """The winner among `leader`, unless that is -1, and the measured centres within `limit`."""
    least = -1.0  # not worked out while the leader has no rival
    for at in range(n_groups):
        first = get(groups, at) * drift.group_size
        for place in range(first, first + drift.group_size):
            if get(near, place) > limit:
                continue
            center = get(drift.members, place)
            if leader < 0:
                leader = center
                continue
            if least < 0:
                least = cost(rows, row, panel.exact, leader, EUCLIDEAN)
            exact = cost(rows, row, panel.exact, center, EUCLIDEAN)
            if exact < least or (exact == least and center < leader):
                least, leader = exact, center
    return leader


@kernel
def search_groups(
    rows: np.ndarray,
    todo: np.ndarray,
    panel: Panel,
    state: RowState,
    drift: Drift,
    changes: Changes,
    most_groups: int,
) -> tuple[int, int, int]:
    """Settle the rows in `todo` by measuring only the groups whose bounds fail.

    Rows for which more than `most_groups` fail go to the front of `todo`, for `search_rows`.
    Returns their count, the count of changed labels, and the count of groups measured.
    """
    width, lowers, k = state.lowers.shape[1], state.lowers, len(panel.exact)
    staged, near = aligned(len(panel.origin)), aligned(len(drift.members))
    groups, leasts = np.empty(width, np.int32), aligned(width)
    batch, floors = np.empty(_BATCH + 1, np.int32), aligned(_BATCH + 1)
    unit_slack, grow, shrink = margins(panel)
    n_left = n_changed = n_measured = 0
    for start in range(0, len(todo), _BATCH):
        n_batch = 0
        for at in range(start, min(start + _BATCH, len(todo))):
            fetch_row(lowers, get(todo, min(at + 4, len(todo) - 1)))
            row = get(todo, at)
            label, floor = get(state.labels, row), _least_lower(state, drift, row)
            upper = (get(state.uppers, row) + get(drift.own, label)) * _UP
            _keep_gap(state, drift, row, label, floor - upper)
            put(batch, n_batch, row)
            put(floors, n_batch, floor)
            n_batch += floor <= upper

        for at in range(min(2, n_batch)):
            fetch_row(rows, get(batch, at))
        for at in range(n_batch):
            if at + 2 < n_batch:
                fetch_row(rows, get(batch, at + 2))
            row, floor = get(batch, at), get(floors, at)
            label = get(state.labels, row)
            stage_row(rows, row, panel, staged, 0)
            slack = _square_to(staged, panel.narrow, k) * unit_slack + np.float32(1e-30)
            own = _square_to(staged, panel.narrow, label)
            upper = np.sqrt((own + slack) * grow)
            if not upper < floor:
                n_groups = most_groups + 1
                if upper < FAR - 1 and slack < TRUSTED:
                    n_groups = 0
                    for first in range(0, width, SWEEP):
                        failed = simd.bits(_current_lowers(state, drift, row, first) <= upper)
                        while failed:
                            put(groups, n_groups, first + simd.lowest_bit(failed))
                            n_groups, failed = n_groups + 1, failed & (failed - 1)
                        if n_groups > most_groups:
                            break
                if n_groups > most_groups:
                    put(todo, n_left, row)
                    n_left += 1
                    continue
                n_measured += n_groups
                rival = INFINITY
                for which in range(n_groups):
                    least = _measure_group(staged, panel, drift, get(groups, which), label, near)
                    put(leasts, which, least)
                    rival = min(rival, least)
                for which in range(n_groups):
                    group = get(groups, which)
                    ticks = _ticks(get(leasts, which), slack, shrink, get(drift.group, group))
                    put(lowers, row * width + group, ticks)
                limit = (min(own, rival) + slack) * grow * grow * grow + slack
                if rival <= limit:
                    n_close = 0
                    for which in range(n_groups):
                        put(groups, n_close, get(groups, which))
                        n_close += get(leasts, which) <= limit
                    leader = label if own <= limit else -1
                    winner = _nearest_measured(
                        rows, row, panel, drift, groups, n_close, near, limit, leader
                    )
                    if winner != label:
                        group = get(drift.place_of, label) // drift.group_size
                        ticks = _ticks(own, slack, shrink, get(drift.group, group))
                        put(lowers, row * width + group, min(ticks, lowers[row, group]))
                        group = get(drift.place_of, winner) // drift.group_size
                        least = _measure_group(staged, panel, drift, group, winner, near)
                        ticks = _ticks(least, slack, shrink, get(drift.group, group))
                        put(lowers, row * width + group, ticks)
                        label, upper = winner, np.sqrt((min(own, rival) + slack) * grow)
                        n_changed = set_label(state.labels, row, label, changes, n_changed)
                floor = _least_lower(state, drift, row)
            _keep_upper(state, drift, row, label, upper)
            _keep_gap(state, drift, row, label, floor - upper)
    return n_left, n_changed, n_measured


@inline
def _add_up(totals: np.ndarray, at: int, move: float) -> None:
    """Add, rounding up, so that a difference of totals never understates the moves between."""
    if move:
        totals[at] = (totals[at] + move) * (1 + 2.0**-22) + 1e-30


@kernel
def add_moves(drift: Drift, moves: np.ndarray) -> None:
    longest = second = 0.0
    for move in moves:
        longest, second = max(longest, move), max(second, min(longest, move))
    for center in range(len(moves)):
        _add_up(drift.own, center, moves[center])
        _add_up(drift.gap, center, moves[center] + (longest if moves[center] < longest else second))
    for group in range(drift.n_groups if len(drift.group) else 0):
        longest = 0.0
        for place in range(group * drift.group_size, (group + 1) * drift.group_size):
            if drift.members[place] < len(moves):
                longest = max(longest, moves[drift.members[place]])
        _add_up(drift.group, group, longest)
        drift.group_ticks[group] = min(np.ceil(drift.group[group]), FAR)


@kernel
def in_lanes(panel: Panel, drift: Drift) -> np.ndarray:
    """The groups' centres side by side, with an even number of columns."""
    k, d = panel.exact.shape
    d, n_members = d + d % 2, drift.n_groups * drift.group_size
    lanes = aligned(n_members * d)
    for place in range(n_members):
        center, at = drift.members[place], (place - place % LANES) * d + place % LANES
        for column in range(d):
            put(lanes, at + column * LANES, panel.narrow[center, column] if center < k else 1e17)
    return lanes.reshape(n_members // LANES, d, LANES)
