"""Nearest centres for a tile of rows: a fast filter, with near-ties left to the definition.

A tile holds ROWS rows transposed, so that each lane of a vector follows one row. The filter
errs in two ways, and both are bounded.

Arithmetic. Let X be the row's squared length, u = 2⁻²⁴, and ε = 2(d + 8)u in float32 or 16u in
16 bits, whose sums are exact. A cost is off by at most ε(X + the centre's squared length), and
that length is at most 2X + 2·cost. So the true cost lies within (cost ± 3εX)(1 ± 3ε).

For Euclid, 16-bit sums are compared as the integers that they are, which spares converting them. A
sum starts from its centre's base, whose rounding adds `Panel.unit` to the cost's error, and the
tile holds the rows negated, so that the sum rises with the cost.

Rounding to 16 bits moves a row by at most √d/2, and a centre by `Panel.rounding`. The triangle
inequality does the rest.

Float32 words serve where 16 bits are too coarse, so for Euclid they are subtracted before they are
squared. The error is then relative, but for the rounding of the coordinates themselves.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, routine
from hpcluster.kernels.base.cost_codes import EUCLIDEAN, MANHATTAN, MSD
from hpcluster.kernels.base.distance import cost
from hpcluster.kernels.base.fetch import fetch_row
from hpcluster.kernels.base.simd import LANES, get, put
from hpcluster.kernels.base.squares import deal_four, transpose
from hpcluster.kernels.search.packing import add_larger, add_products, per_word
from hpcluster.kernels.search.panel import (
    NARROW,
    TRUSTED,
    Panel,
    aligned,
    stage_narrow_row,
    stage_row,
)
from hpcluster.kernels.search.steps import (
    INFINITY,
    LARGER,
    PRODUCTS,
    ROWS,
    SQUARES,
    STEP,
    ZERO,
    enter,
    enter_step,
    keep_step,
    no_leaders,
    step_sums,
)

# Lines of `Tile.results`. NEAR bounds the distance to the winner, but for ERROR, the rounding.
# BEST is a score as `Tile.scores` holds it.
COST, SLACK, NEAR, ERROR, MARGIN, BEST, LIMIT = (line * ROWS for line in range(7))
_NARROW_TILE = 4 * ROWS  # words


class Tile(NamedTuple):
    """Scratch space, and what is known of a tile's rows after `score_tile`."""

    staged: np.ndarray  # LANES rows as words
    columns: np.ndarray  # a tile, for rows that are not kept packed
    scores: np.ndarray  # (candidates padded, ROWS) float32, or the bits of int32 sums
    results: np.ndarray  # float32
    winners: np.ndarray  # (ROWS,) int32
    tied_costs: np.ndarray  # (ROWS,) float64


class Changes(NamedTuple):
    """Space to list the rows whose label changes."""

    rows: np.ndarray  # (n + 1,) int32
    previous: np.ndarray  # (n + 1,) int32


@inline
def words_in_row(panel: Panel) -> int:
    return (panel.exact.shape[1] + per_word(panel.words) - 1) // per_word(panel.words)


@inline
def words_in_tile(panel: Panel) -> int:
    """The rows' words are followed by their squared lengths and, but for Euclid, their sums."""
    return (words_in_row(panel) + 1 + (panel.metric != EUCLIDEAN)) * ROWS


@routine
def new_tile(panel: Panel, n_candidates: int) -> Tile:
    width = panel.words.shape[1] + LANES
    return Tile(
        aligned(LANES * width, panel.words),
        aligned((width + 2) * ROWS, panel.words),
        aligned((n_candidates + 2 * LANES) * ROWS, panel.offsets),
        aligned(7 * ROWS, panel.offsets),
        np.empty(ROWS, np.int32),
        np.empty(ROWS),
    )


@inline
def load_tile(
    rows: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    panel: Panel,
    staged: np.ndarray,
    columns: np.ndarray,
    at: int,
) -> None:
    """Write rows[order[start:stop]], up to ROWS of them, as a tile at columns[at:].

    The last row fills the spare lanes. Up to LANES × ROWS words past the tile are overwritten.
    """
    width, n_words = panel.words.shape[1], words_in_row(panel)
    lead, last = 4 + 2048 // (n_words + 8), len(rows) - 1
    scale = -panel.scale if _scores_are_sums(panel) else panel.scale
    if per_word(staged) == 2 and rows.shape[1] <= NARROW:
        origin = simd.load(panel.origin, 0, NARROW)
        for line in range(ROWS):
            row = get(order, min(start + line, stop - 1))
            ahead = get(order, min(start + line + lead, last))
            stage_narrow_row(rows, row, ahead, origin, scale, staged, 4 * line)
        lines = deal_four(simd.load(staged, 0, _NARROW_TILE))
        for word in range(4):
            simd.store(columns, at + word * ROWS, lines[word])
    else:
        for half in range(0, ROWS, LANES):
            for line in range(LANES):
                row = get(order, min(start + half + line, stop - 1))
                ahead = get(order, min(start + half + line + lead, last))
                stage_row(rows, row, ahead, panel.origin, scale, staged, line * width)
            for word in range(0, n_words, LANES):
                transpose(staged, word, width, columns, at + word * ROWS + half, ROWS)
    squares = sums = simd.zeros(columns, ROWS)
    for word in range(n_words):
        values = simd.load(columns, at + word * ROWS, ROWS)
        squares = add_products(squares, values, values)
        if panel.metric != EUCLIDEAN:
            sums = add_larger(sums, values, values)
    simd.store(columns, at + n_words * ROWS, squares)
    simd.store(columns, at + (n_words + 1) * ROWS, sums)


@inline
def _subtracts(panel: Panel) -> bool:
    return per_word(panel.words) == 1 and panel.metric == EUCLIDEAN


@inline
def _scores_are_sums(panel: Panel) -> bool:
    return per_word(panel.words) == 2 and panel.metric == EUCLIDEAN


@inline
def cost_per_score(panel: Panel) -> Any:
    return np.float32(2 * panel.unit if _scores_are_sums(panel) else 1)


@inline
def _kept_scores(panel: Panel, tile: Tile, line: int) -> Any:
    """Of the candidate in this line. They rise with the cost."""
    scores = simd.load(tile.scores, line * ROWS, ROWS)
    if _scores_are_sums(panel):
        return simd.convert(simd.reinterpret(scores, np.int32), np.float32)
    return scores


@inline
def kept_leads(panel: Panel, tile: Tile, line: int) -> Any:
    """By how much each lane's best score beats this line's, as uint32 that rise with that lead.

    They are one less than its bits, so that the winner's own lead of zero becomes the largest.
    """
    scores, best = simd.load(tile.scores, line * ROWS, ROWS), simd.load(tile.results, BEST, ROWS)
    if _scores_are_sums(panel):
        return simd.reinterpret(scores, np.uint32) - (simd.reinterpret(best, np.uint32) + 1)
    return simd.reinterpret(scores - best, np.uint32) - 1


@inline
def leads_as_scores(panel: Panel, leads: Any) -> Any:
    """Undo `kept_leads`, rounding down. A winner's own is infinite."""
    if _scores_are_sums(panel):
        return simd.where(leads + 1 == 0, INFINITY, simd.convert(leads, np.float32))
    return simd.where(leads + 1 == 0, INFINITY, simd.reinterpret(leads, np.float32))


@inline
def _score_euclid(
    columns: np.ndarray,
    at: int,
    panel: Panel,
    candidates: np.ndarray,
    first: int,
    count: int,
    tile: Tile,
    ahead: int,
    ahead_end: int,
) -> tuple[Any, Any, Any]:
    """The leaders."""
    n_words, words, bases, kept = words_in_row(panel), panel.words, panel.bases, tile.scores
    kind, worst = PRODUCTS if per_word(words) == 2 else SQUARES, get(bases, len(panel.exact))
    leaders = no_leaders(worst)
    for place in range(0, count, STEP):
        fetch, run = ahead if ahead < ahead_end else simd.location(columns, at), first + place
        ahead += n_words * 4 * ROWS
        if count - place > STEP // 2:
            sums = step_sums(columns, at, n_words, words, candidates, run, kind, fetch, True, bases)
            leaders = enter_step(leaders, sums, candidates, run, kept, place)
        else:
            sums = step_sums(
                columns, at, n_words, words, candidates, run, kind, fetch, False, bases
            )
            leaders = enter_step(leaders, sums, candidates, run, kept, place, STEP // 2)
    best, second, winners = leaders
    simd.store(tile.results, BEST, simd.reinterpret(best, np.float32))
    second = simd.where(second == worst, INFINITY, simd.convert(second, np.float32))
    return simd.convert(best, np.float32), second, winners


@inline
def precision(panel: Panel) -> tuple[Any, Any, Any]:
    """3ε, and the factors that widen a cost upwards and downwards."""
    error = 3 * 2.0**-24 * (2 * (panel.exact.shape[1] + 8) if per_word(panel.words) == 1 else 16)
    spread = error * (4 if panel.metric == MSD else 1)
    error = error if spread < 0.1 else np.inf  # the bounds are of the first order
    if _subtracts(panel) and spread < 0.1:
        error = 1e-13  # just enough that a row out by the clamp is not trusted
    return np.float32(error), np.float32(1 + spread), np.float32(max(1 - spread, 0))


@inline
def _score_other_metrics(
    columns: np.ndarray,
    at: int,
    panel: Panel,
    sums: np.ndarray,
    candidates: np.ndarray,
    first: int,
    count: int,
    kept: np.ndarray,
    ahead: int,
) -> tuple[Any, Any]:
    """The leaders, and for MSD each lane's greatest Σδ² / (Σ|δ|)².

    Σ|δ| = 2 Σ max(x, c) - Σx - Σc.
    """
    n_words, words, offsets = words_in_row(panel), panel.words, panel.offsets
    lengths = simd.convert(simd.load(columns, at + n_words * ROWS, ROWS), np.float32)
    totals = simd.convert(simd.load(columns, at + (n_words + 1) * ROWS, ROWS), np.float32)
    leaders, ratios = no_leaders(), simd.splat(ZERO, ROWS)
    for place in range(0, count, STEP):
        spare = place + STEP
        larger = step_sums(columns, at, n_words, words, candidates, first + place, LARGER, ahead)
        keep_step(larger, kept, spare)
        if panel.metric == MSD:
            dots = step_sums(
                columns, at, n_words, words, candidates, first + place, PRODUCTS, ahead
            )
            keep_step(dots, kept, place)
        for line in range(place, min(spare, count)):
            center = get(candidates, first + line)
            scores = simd.fma(simd.load(kept, (line + STEP) * ROWS, ROWS), 2, -get(sums, center))
            scores -= totals
            if panel.metric == MSD:
                inverses = 1 / simd.maximum(scores, 1e-15)
                squares = simd.fma(simd.load(kept, line * ROWS, ROWS), -2, lengths)
                squares += 2 * get(offsets, center)
                ratios = simd.maximum(squares * inverses * inverses, ratios)
                stretch = simd.fma(simd.absolute(totals - get(sums, center)), inverses, -2)
                stretch = simd.minimum(stretch, -1)
                scores = stretch * stretch * squares
            simd.store(kept, line * ROWS, scores)
            leaders = enter(leaders, scores, center)
    return leaders, ratios


@inline
def score_tile(
    columns: np.ndarray,
    at: int,
    panel: Panel,
    sums: np.ndarray | None,
    candidates: np.ndarray,
    first: int,
    count: int,
    tile: Tile,
    ahead: int,
    ahead_end: int,
    detailed: bool,
) -> int:
    """Filter candidates[first : first + count], which padding extends to a multiple of STEP.

    `sums` holds each centre's sum of coordinates, or is None for Euclid. Memory from `ahead` to
    `ahead_end` is fetched meanwhile. Returns the lanes that `break_ties` must settle; if there
    are none, `Tile.results` is set only when `detailed`.
    """
    n_words, root_d = words_in_row(panel), np.sqrt(np.float32(panel.exact.shape[1]))
    lengths = simd.convert(simd.load(columns, at + n_words * ROWS, ROWS), np.float32)
    error, grow, shrink = precision(panel)
    pairs = per_word(columns) == 2
    row_rounding = np.float32(0.51) * root_d if pairs else ZERO
    slacks = simd.fma(lengths, error, 1e-30)  # and a floor against underflow
    gain, shifts, squared = np.float32(1), simd.splat(ZERO, ROWS), True
    if sums is None:
        leaders = _score_euclid(
            columns, at, panel, candidates, first, count, tile, ahead, ahead_end
        )
        if pairs:
            gain, shifts = cost_per_score(panel), lengths
            slacks += np.float32(panel.unit)
        errors = slacks
    else:
        leaders, ratios = _score_other_metrics(
            columns, at, panel, sums, candidates, first, count, tile.scores, ahead
        )
        simd.store(tile.results, BEST, leaders[0])
        rounding = row_rounding + np.float32(panel.rounding)
        sum_errors = simd.fma(simd.sqrt(lengths), error, rounding) * root_d
        if panel.metric == MANHATTAN:
            slacks, errors, squared = simd.splat(np.float32(1e-30), ROWS), sum_errors, False
        else:
            # The stretch, at most 2, multiplies the error of the length, and has its own.
            slacks *= 4
            errors = 2 * simd.fma(sum_errors, simd.sqrt(simd.minimum(ratios, 1)), rounding)

    best, second, winners = leaders
    costs = simd.maximum(simd.fma(best, gain, shifts), 0)
    near, far = (costs + slacks) * grow, (simd.fma(second, gain, shifts) - slacks) * shrink
    simd.store(tile.winners, 0, winners)
    if (
        sums is None and pairs and not detailed
    ):  # the test below, made a little stricter to spare its roots
        rounding = 2 * (row_rounding + np.float32(panel.rounding))
        leads = far - simd.fma(near, 1.000001, rounding * rounding)
        clear = (leads > 0) & (leads * leads > near * (4.001 * rounding * rounding))
        if not simd.bits(simd.invert(clear & (near < TRUSTED**2 / 4))):
            return 0
    if squared:
        near, far = simd.sqrt(near), simd.sqrt(simd.maximum(far, 0))
    near = simd.where(near < TRUSTED, near, INFINITY)
    if sums is None:
        # Moving a row changes its distances to two centres alike, if they are close together.
        sway = simd.minimum(np.float32(1.01 * panel.longest + row_rounding) / near, 1)
        errors = simd.fma(sway, row_rounding, np.float32(panel.rounding))
        errors = errors if pairs else simd.sqrt(lengths) * 2.0**-22
    reach = simd.fma(errors, 2, near)
    margins = simd.minimum(far, TRUSTED) - reach
    limits = simd.fma(reach * reach if squared else reach, grow * grow, slacks + slacks)
    results = tile.results
    simd.store(results, COST, costs)
    simd.store(results, SLACK, slacks)
    simd.store(results, NEAR, near)
    simd.store(results, ERROR, errors)
    simd.store(results, MARGIN, margins)
    simd.store(results, LIMIT, (limits - shifts) * (1 / gain))
    return simd.bits(simd.invert(margins > 0))


@bare
def break_ties(
    rows: np.ndarray,
    order: np.ndarray,
    start: int,
    tied: int,
    panel: Panel,
    candidates: np.ndarray,
    first: int,
    count: int,
    tile: Tile,
    margins: np.ndarray,
    at: int,
) -> int:
    """Settle the `tied` lanes, which hold rows order[start:], by the definition.

    Unless `margins` is empty, zero margins[at + centre] for each centre that was close.
    Returns the number of costs worked out.
    """
    waiting = tied
    while waiting:
        fetch_row(rows, get(order, start + simd.lowest_bit(waiting)))
        waiting &= waiting - 1
    limits, n_costs = simd.load(tile.results, LIMIT, ROWS), 0
    simd.store(tile.tied_costs, 0, simd.splat(np.inf, ROWS))
    for place in range(count):
        close = tied & ~simd.bits(_kept_scores(panel, tile, place) > limits)
        while close:
            line, center = simd.lowest_bit(close), get(candidates, first + place)
            close, n_costs = close & (close - 1), n_costs + 1
            exact = cost(rows, get(order, start + line), panel.exact, center, panel.metric)
            least = get(tile.tied_costs, line)
            if exact < least or (exact == least and center < get(tile.winners, line)):
                put(tile.tied_costs, line, exact)
                put(tile.winners, line, center)
            if len(margins):
                put(margins, at + center, 0)
    return n_costs
