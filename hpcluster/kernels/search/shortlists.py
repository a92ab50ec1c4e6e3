"""The few centres that a row's filter leaves: listing them, and choosing among them."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hpcluster.kernels.base import simd
from hpcluster.kernels.base.compile import bare, inline, kernel
from hpcluster.kernels.base.cost_codes import EUCLIDEAN
from hpcluster.kernels.base.distance import cost
from hpcluster.kernels.base.simd import get, put
from hpcluster.kernels.search.tiles import Changes

SCAN = 64  # centres in one mask; they are padded to a multiple
_CAN_COMPRESS = "+avx512vbmi2" in simd.FEATURES
_RUN = 16  # centres that are listed at once


@intrinsic
def _first_bits(typing: Any, mask: Any) -> Any:
    """The positions of the lowest _RUN bits of an int64, and then zeros."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), SCAN)
        chosen = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), SCAN))
        operands = [kind(list(range(SCAN))), kind(None), chosen]
        places = simd.call_llvm(builder, "x86.avx512.mask.compress", kind, operands)
        places = simd.shuffle(builder, places, places, range(_RUN))
        return builder.zext(places, context.get_value_type(sig.return_type))

    return simd.Vector(types.int32, _RUN)(types.int64), generate


@inline
def list_bits(mask: int, first: int, found: np.ndarray, at: int) -> int:
    """List from `at` the centres in a mask that begins at centre `first`.

    Returns where the list ends. Up to _RUN places after it are overwritten.
    """
    end = at + simd.count_bits(mask)
    if _CAN_COMPRESS and end - at <= _RUN:
        simd.store(found, at, _first_bits(mask) + first)
    else:
        for place in range(at, end):
            put(found, place, first + simd.lowest_bit(mask))
            mask &= mask - 1
    return end


@inline
def list_masks(masks: np.ndarray, count: int, first: int, found: np.ndarray, at: int) -> int:
    """As `list_bits`, for `count` consecutive masks."""
    for number in range(count):
        at = list_bits(get(masks, number), first + number * SCAN, found, at)
    return at


@bare
def settle(
    rows: np.ndarray,
    row: int,
    centers: np.ndarray,
    found: np.ndarray,
    estimates: np.ndarray,
    count: int,
    most: float,
) -> int:
    """The nearest, by the definition, of those found[:count] whose estimate is within `most`."""
    winner, least = -1, np.inf
    for place in range(count):
        if get(estimates, place) <= most:
            center = int(get(found, place))
            exact = cost(rows, row, centers, center, EUCLIDEAN)
            if winner < 0 or exact < least or (exact == least and center < winner):
                winner, least = center, exact
    return winner


@inline
def take_winner(labels: np.ndarray, row: int, winner: int, changes: Changes, count: int) -> int:
    """Set a label, and add it to the `count` changes if it is one. Returns their new count."""
    previous = get(labels, row)
    put(changes.rows, count, row)
    put(changes.previous, count, previous)
    put(labels, row, winner)
    return count + (winner != previous)


@kernel
def take_winners(labels: np.ndarray, winners: np.ndarray, changes: Changes) -> int:
    count = 0
    for row in range(len(labels)):
        count = take_winner(labels, row, get(winners, row), changes, count)
    return count
