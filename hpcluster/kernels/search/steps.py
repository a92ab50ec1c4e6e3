"""The innermost loop: a tile of transposed rows meets a few centres, with all sums in registers."""

from __future__ import annotations

from typing import Any

import numpy as np

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import inline
from hpcluster.kernels.base.simd import LANES, get
from hpcluster.kernels.search.packing import add_larger, add_products

ROWS = 2 * LANES
STEP = 8  # centres that meet a tile together
_ROOMY = LANES > 8  # the processor has registers for a whole step's sums, and not just half
PRODUCTS, LARGER, SQUARES = 0, 1, 2
INFINITY, ZERO = np.float32(np.inf), np.float32(0)


@inline
def _term(total: Any, values: Any, word: Any, kind: int) -> Any:
    if kind == PRODUCTS:
        return add_products(total, values, word)
    if kind == LARGER:
        return add_larger(total, values, word)
    return add_products(total, values - word, values - word)


@inline
def _four_terms(
    sums: Any, values: Any, words: np.ndarray, starts: Any, word: int, kind: int
) -> Any:
    return (
        _term(sums[0], values, get(words, starts[0] + word), kind),
        _term(sums[1], values, get(words, starts[1] + word), kind),
        _term(sums[2], values, get(words, starts[2] + word), kind),
        _term(sums[3], values, get(words, starts[3] + word), kind),
    )


@inline
def _four_starts(words: np.ndarray, candidates: np.ndarray, first: int) -> Any:
    width = words.shape[1]
    return (
        get(candidates, first) * width,
        get(candidates, first + 1) * width,
        get(candidates, first + 2) * width,
        get(candidates, first + 3) * width,
    )


@inline
def _four_bases(bases: np.ndarray, candidates: np.ndarray, first: int) -> Any:
    return (
        simd.splat(get(bases, get(candidates, first)), ROWS),
        simd.splat(get(bases, get(candidates, first + 1)), ROWS),
        simd.splat(get(bases, get(candidates, first + 2)), ROWS),
        simd.splat(get(bases, get(candidates, first + 3)), ROWS),
    )


@inline
def step_sums(
    columns: np.ndarray,
    at: int,
    n_words: int,
    words: np.ndarray,
    candidates: np.ndarray,
    first: int,
    kind: int,
    ahead: int,
    whole: bool = True,
    bases: np.ndarray | None = None,
) -> tuple[Any, ...]:
    """Sums over the words of the tile at `at`, for each of candidates[first : first + STEP].

    They start from the candidates' `bases`, or from zero. Unless `whole`, the later half are left
    there. Meanwhile, as many bytes as the tile has are fetched from the address `ahead`.
    """
    early, late = _four_starts(words, candidates, first), _four_starts(words, candidates, first + 4)
    zero = simd.zeros(columns, ROWS)
    low = high = zero, zero, zero, zero
    if bases is not None:
        low, high = _four_bases(bases, candidates, first), _four_bases(bases, candidates, first + 4)
    for word in range(n_words):
        simd.prefetch_at(ahead + word * 4 * ROWS)
        values = simd.load(columns, at + word * ROWS, ROWS)
        low = _four_terms(low, values, words, early, word, kind)
        if _ROOMY:
            simd.prefetch_at(ahead + word * 4 * ROWS + 64)
        if _ROOMY and whole:
            high = _four_terms(high, values, words, late, word, kind)
    for word in range(n_words if whole and not _ROOMY else 0):
        values = simd.load(columns, at + word * ROWS, ROWS)
        high = _four_terms(high, values, words, late, word, kind)
    return low + high


@inline
def no_leaders(worst: Any = INFINITY) -> tuple[Any, Any, Any]:
    """Each lane's least score, its second least, and the centre with the least."""
    return simd.splat(worst, ROWS), simd.splat(worst, ROWS), simd.zeros(np.int32, ROWS)


@inline
def enter(leaders: Any, scores: Any, center: int) -> tuple[Any, Any, Any]:
    best, second, winners = leaders
    second = simd.minimum(second, simd.maximum(best, scores))
    return simd.minimum(scores, best), second, simd.where(scores < best, center, winners)


@inline
def enter_step(
    leaders: Any,
    sums: Any,
    listed: np.ndarray,
    first: int,
    kept: np.ndarray,
    at: int,
    count: int = STEP,
) -> tuple[Any, Any, Any]:
    """Enter the first `count` sums as scores, and keep their bits in `kept`, from line `at`."""
    for line in range(count):
        simd.store(kept, (at + line) * ROWS, simd.reinterpret(sums[line], kept))
        leaders = enter(leaders, sums[line], get(listed, first + line))
    return leaders


@inline
def keep_step(sums: Any, kept: np.ndarray, at: int) -> None:
    for line in range(STEP):
        simd.store(kept, (at + line) * ROWS, simd.convert(sums[line], np.float32))
