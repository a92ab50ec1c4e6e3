"""Nearest centres for a tile of rows: a float32 filter, with near-ties left to the definition.

Rows and centres are moved to a common origin and scaled by a power of two. With X the row's
squared length there (its plain 1-norm for Manhattan), u = 2⁻²⁴ and ε = 2(d + 8)u, a float32
cost is off by at most ε(X + the centre's squared length). The centre's squared length is at most
2X + 2·cost, so the true cost lies within (cost ± 3εX)(1 ± 3ε). MSD's ratio widens 3ε to 10ε.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels import simd
from hpcluster.kernels.compile import bare, inline, kernel, routine
from hpcluster.kernels.distance import EUCLIDEAN, MANHATTAN, MSD, cost
from hpcluster.kernels.simd import LANES, get, put

ROWS = 2 * LANES if LANES > 8 else LANES  # as many as leave the sums of one STEP in registers
STEP = 8  # centres that meet a tile together
PRODUCTS, MAGNITUDES, SQUARES = 0, 1, 2

# Centres are clamped so that float32 cannot overflow. That only shortens distances, so lower
# bounds hold; an upper bound near the clamp is not trusted.
CLAMP = 1e16
TRUSTED = 1e9
INFINITY = np.float32(np.inf)
ZERO = np.float32(0)


class Panel(NamedTuple):
    """Centres, prepared for the filter. Centre k is padding that is never nearest."""

    exact: np.ndarray  # (k, d) float64
    narrow: np.ndarray  # (k + 1, d padded to LANES) float32: (centre - origin) × scale
    offsets: np.ndarray  # (k + 1,) float32, where each centre's sum starts
    origin: np.ndarray  # (d padded,), float64 for float64 rows and otherwise float32
    scale: float
    metric: int


class Tile(NamedTuple):
    """Scratch space, and what is known of a tile's rows after `assign_tile`."""

    staged: np.ndarray  # (LANES, d padded) rows as the filter sees them
    columns: np.ndarray  # (d padded, ROWS) the same, transposed
    scores: np.ndarray  # (candidates padded, ROWS); cost = gain × score + shift
    shifts: np.ndarray  # (ROWS,)
    slacks: np.ndarray  # 3εX
    uppers: np.ndarray  # on the distance to the winner
    lowers: np.ndarray  # on the distance to every other candidate
    places: np.ndarray  # (ROWS,) int32, of the winners among the candidates
    tied_costs: np.ndarray  # (ROWS,) float64


@routine
def aligned(count: int) -> np.ndarray:
    """float32 space that starts on a cache line."""
    space = np.empty(count + 16, np.float32)
    start = (-np.int64(space.ctypes.data) % 64) // 4
    return space[start : start + count]


@routine
def new_tile(width: int, n_candidates: int) -> Tile:
    return Tile(
        aligned(LANES * width),
        aligned(width * ROWS),
        aligned((n_candidates + STEP) * ROWS),
        aligned(ROWS),
        aligned(ROWS),
        aligned(ROWS),
        aligned(ROWS),
        np.empty(ROWS, np.int32),
        np.empty(ROWS),
    )


@kernel
def narrow_centers(
    centers: np.ndarray, origin: np.ndarray, scale: float, metric: int
) -> tuple[np.ndarray, np.ndarray]:
    k, d = centers.shape
    narrow = aligned((k + 1) * len(origin))
    offsets = np.zeros(k + 1, np.float32)
    narrow[:], offsets[k] = 0, np.inf
    for center in range(k):
        at = center * len(origin)
        for column in range(d):
            value = (get(centers, center * d + column) - get(origin, column)) * scale
            put(narrow, at + column, min(max(value, -CLAMP), CLAMP))
        if metric == EUCLIDEAN:
            squares = simd.splat(ZERO, LANES)
            for column in range(0, len(origin), LANES):
                values = simd.load(narrow, at + column, LANES)
                squares = simd.fma(values, values, squares)
            offsets[center] = simd.total(squares) / 2
    return narrow.reshape(k + 1, len(origin)), offsets


@inline
def margins(panel: Panel) -> tuple[Any, Any, Any]:
    """Slack for each unit of X, and the factors that widen a cost upwards and downwards."""
    error = 2 * (panel.exact.shape[1] + 8) * 2.0**-24
    spread = (10 if panel.metric == MSD else 3) * error
    slack = 3 * error if spread < 0.1 else np.inf  # the bounds are of the first order
    return np.float32(slack), np.float32(1 + spread), np.float32(max(1 - spread, 0))


@inline
def stage_row(rows: np.ndarray, row: int, panel: Panel, staged: np.ndarray, at: int) -> None:
    d, origin = rows.shape[1], panel.origin
    whole = d - d % LANES
    for column in range(0, whole, LANES):
        values = simd.convert(simd.load(rows, row * d + column, LANES), origin)
        values = (values - simd.load(origin, column, LANES)) * panel.scale
        simd.store(staged, at + column, simd.convert(values, np.float32))
    if whole < d:
        values = simd.convert(simd.load_first(rows, row * d + whole, d - whole, LANES), origin)
        values = (values - simd.load(origin, whole, LANES)) * panel.scale
        simd.store(staged, at + whole, simd.convert(values, np.float32))


@inline
def fetch_row(rows: np.ndarray, row: int) -> None:
    """Ask for a row that will be needed soon."""
    d = rows.shape[1]
    for column in range(0, d, 64 // rows.itemsize):
        simd.prefetch(rows, row * d + column)
    simd.prefetch(rows, row * d + d - 1)


@inline
def load_tile(
    rows: np.ndarray, numbers: np.ndarray, start: int, stop: int, panel: Panel, tile: Tile
) -> None:
    """Transpose rows[numbers[start:stop]], up to ROWS of them; the last fills the spare lanes."""
    width = len(panel.origin)
    for half in range(0, ROWS, LANES):
        for line in range(LANES):
            row = get(numbers, min(start + half + line, stop - 1))
            stage_row(rows, row, panel, tile.staged, line * width)
        for column in range(0, width, LANES):
            simd.transpose(tile.staged, column, width, tile.columns, column * ROWS + half, ROWS)


@inline
def _term(total: Any, values: Any, coordinate: Any, kind: int) -> Any:
    if kind == PRODUCTS:
        return simd.fma(values, -coordinate, total)
    deltas = values - coordinate
    if kind == MAGNITUDES:
        return total + simd.absolute(deltas)
    return simd.fma(deltas, deltas, total)


@inline
def step_sums(
    columns: np.ndarray,
    at: int,
    d: int,
    narrow: np.ndarray,
    offsets: np.ndarray,
    candidates: np.ndarray,
    first: int,
    kind: int,
) -> tuple[Any, ...]:
    """Sums over the columns of the tile at `at`, for each of candidates[first : first + STEP]."""
    width = narrow.shape[1]
    c0, c1 = get(candidates, first), get(candidates, first + 1)
    c2, c3 = get(candidates, first + 2), get(candidates, first + 3)
    c4, c5 = get(candidates, first + 4), get(candidates, first + 5)
    c6, c7 = get(candidates, first + 6), get(candidates, first + 7)
    s0, s1 = simd.splat(get(offsets, c0), ROWS), simd.splat(get(offsets, c1), ROWS)
    s2, s3 = simd.splat(get(offsets, c2), ROWS), simd.splat(get(offsets, c3), ROWS)
    s4, s5 = simd.splat(get(offsets, c4), ROWS), simd.splat(get(offsets, c5), ROWS)
    s6, s7 = simd.splat(get(offsets, c6), ROWS), simd.splat(get(offsets, c7), ROWS)
    for column in range(d):
        values = simd.load(columns, at + column * ROWS, ROWS)
        s0 = _term(s0, values, get(narrow, c0 * width + column), kind)
        s1 = _term(s1, values, get(narrow, c1 * width + column), kind)
        s2 = _term(s2, values, get(narrow, c2 * width + column), kind)
        s3 = _term(s3, values, get(narrow, c3 * width + column), kind)
        s4 = _term(s4, values, get(narrow, c4 * width + column), kind)
        s5 = _term(s5, values, get(narrow, c5 * width + column), kind)
        s6 = _term(s6, values, get(narrow, c6 * width + column), kind)
        s7 = _term(s7, values, get(narrow, c7 * width + column), kind)
    return s0, s1, s2, s3, s4, s5, s6, s7


@inline
def no_leaders() -> tuple[Any, Any, Any]:
    """Each lane's least score, its second least, and the place of the least."""
    return simd.splat(INFINITY, ROWS), simd.splat(INFINITY, ROWS), simd.splat(np.int32(0), ROWS)


@inline
def enter(leaders: Any, scores: Any, place: int, kept: np.ndarray) -> tuple[Any, Any, Any]:
    best, second, places = leaders
    simd.store(kept, place * ROWS, scores)
    second = simd.minimum(second, simd.maximum(best, scores))
    return simd.minimum(best, scores), second, simd.where(scores < best, place, places)


@inline
def enter_step(leaders: Any, sums: Any, first: int, kept: np.ndarray) -> tuple[Any, Any, Any]:
    leaders = enter(enter(leaders, sums[0], first, kept), sums[1], first + 1, kept)
    leaders = enter(enter(leaders, sums[2], first + 2, kept), sums[3], first + 3, kept)
    leaders = enter(enter(leaders, sums[4], first + 4, kept), sums[5], first + 5, kept)
    return enter(enter(leaders, sums[6], first + 6, kept), sums[7], first + 7, kept)


@inline
def _squared_msd(columns: np.ndarray, panel: Panel, center: int) -> Any:
    squares = magnitudes = signed = simd.splat(ZERO, ROWS)
    one = np.float32(panel.metric - 1)  # unknown to the compiler, to share work among the units
    for column in range(panel.exact.shape[1]):
        deltas = simd.load(columns, column * ROWS, ROWS)
        deltas -= get(panel.narrow, center * len(panel.origin) + column)
        squares, signed = simd.fma(deltas, deltas, squares), simd.fma(deltas, one, signed)
        magnitudes += simd.absolute(deltas)
    stretch = 2 - simd.minimum(simd.absolute(signed) / magnitudes, 1)
    return simd.fma(stretch * stretch, squares, get(panel.offsets, center))


@bare
def _score_tile(
    d: int, panel: Panel, candidates: np.ndarray, first: int, count: int, tile: Tile
) -> int:
    """Fill in the tile's results. Returns the near-tied lanes, and leaves in their `lowers`
    the greatest score that could still win.
    """
    columns, narrow, offsets, metric = tile.columns, panel.narrow, panel.offsets, panel.metric
    leaders = no_leaders()
    lengths = more = simd.splat(ZERO, ROWS)
    kind = MAGNITUDES if metric == MANHATTAN else SQUARES
    for column in range(0, d, 2):
        lengths = _term(lengths, simd.load(columns, column * ROWS, ROWS), ZERO, kind)
        more = _term(more, simd.load(columns, (column + 1) * ROWS, ROWS), ZERO, kind)
    lengths += more
    gain, shifts = np.float32(1), simd.splat(ZERO, ROWS)
    if metric == EUCLIDEAN:
        gain, shifts = np.float32(2), lengths
        for at in range(0, count, STEP):
            sums = step_sums(columns, 0, d, narrow, offsets, candidates, first + at, PRODUCTS)
            leaders = enter_step(leaders, sums, at, tile.scores)
    elif metric == MANHATTAN:
        for at in range(0, count, STEP):
            sums = step_sums(columns, 0, d, narrow, offsets, candidates, first + at, MAGNITUDES)
            leaders = enter_step(leaders, sums, at, tile.scores)
    else:
        for at in range(count):
            scores = _squared_msd(columns, panel, get(candidates, first + at))
            leaders = enter(leaders, scores, at, tile.scores)

    best, second, places = leaders
    slack, grow, shrink = margins(panel)
    slacks = simd.fma(lengths, slack, 1e-30)  # and a floor against underflow
    uppers = (simd.fma(best, gain, shifts) + slacks) * grow
    trusted = TRUSTED if metric == MANHATTAN else TRUSTED**2
    uppers = simd.where(uppers < trusted, uppers, INFINITY)
    lowers = (simd.fma(second, gain, shifts) - slacks) * shrink
    lowers = simd.minimum(simd.maximum(lowers, 0), trusted)
    tied = lowers <= uppers
    limits = (simd.fma(uppers, grow * grow, slacks + slacks) - shifts) * (1 / gain)
    if metric != MANHATTAN:
        uppers, lowers = simd.sqrt(uppers), simd.sqrt(lowers)
    simd.store(tile.shifts, 0, shifts)
    simd.store(tile.slacks, 0, slacks)
    simd.store(tile.uppers, 0, uppers)
    simd.store(tile.lowers, 0, simd.where(tied, limits, lowers))
    simd.store(tile.places, 0, places)
    return simd.bits(tied)


@bare
def assign_tile(
    rows: np.ndarray,
    numbers: np.ndarray,
    start: int,
    stop: int,
    panel: Panel,
    candidates: np.ndarray,
    first: int,
    count: int,
    tile: Tile,
) -> None:
    """Find the nearest of candidates[first : first + count] for rows[numbers[start:stop]].

    Up to ROWS rows are taken. The candidates go on to a multiple of STEP, as padding.
    """
    load_tile(rows, numbers, start, stop, panel, tile)
    tied = _score_tile(rows.shape[1], panel, candidates, first, count, tile)
    tied &= (1 << min(stop - start, ROWS)) - 1
    if not tied:
        return
    limits = simd.load(tile.lowers, 0, ROWS)
    simd.store(tile.tied_costs, 0, simd.splat(np.inf, ROWS))
    for place in range(count):
        close = tied & ~simd.bits(simd.load(tile.scores, place * ROWS, ROWS) > limits)
        while close:
            line, center = simd.lowest_bit(close), get(candidates, first + place)
            close &= close - 1
            if center == len(panel.exact):
                break
            exact = cost(rows, get(numbers, start + line), panel.exact, center, panel.metric)
            least, leader = get(tile.tied_costs, line), get(tile.places, line)
            if exact < least or (exact == least and center < get(candidates, first + leader)):
                put(tile.tied_costs, line, exact)
                put(tile.places, line, place)
            put(tile.lowers, line, ZERO)


@inline
def _median(values: np.ndarray, rank: int) -> float:
    for at in range(1, len(values)):
        while at and values[at] < values[at - 1]:
            values[at], values[at - 1] = values[at - 1], values[at]
            at -= 1
    return values[rank]


@kernel
def choose_frame(centers: np.ndarray, diagonal: float, origin: np.ndarray) -> float:
    """Set `origin` amid the centres, and return a typical distance from it.

    Medians keep a few stray centres from spoiling the precision of the rest.
    """
    k, d = centers.shape
    count = min(k, 15)
    values, radii = np.empty(count), np.zeros(count)
    for column in range(d):
        for at in range(count):
            values[at] = centers[at * k // count, column]
        middle = _median(values, count // 2)
        origin[column] = min(max(middle, -1e38), 1e38) if origin.itemsize == 4 else middle
        for at in range(count):
            radii[at] += (centers[at * k // count, column] - origin[column]) ** 2
    radius = np.sqrt(_median(radii, count // 2))
    # With few centres and many columns, rows lie much further out than centres do.
    return max(radius, min(diagonal / 4, 32 * radius)) if radius else diagonal
