"""Operations across the lines of a square of vectors."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils

from hpcluster.kernels.base.simd import (
    LANES,
    Vector,
    address,
    compare_lanes,
    operation,
    shuffle,
    vector_address,
)

_DISTANCES = [1 << bit for bit in range(LANES.bit_length() - 1)]


def _swap(builder: Any, upper: Any, lower: Any, distance: int) -> tuple[Any, Any]:
    """One stage of a transposition: swap the off-diagonal quarters of squares of this size."""
    count = upper.type.count
    lanes = [i + (count - distance) * bool(i & distance) for i in range(count)]
    first = shuffle(builder, upper, lower, lanes)
    return first, shuffle(builder, upper, lower, [i + distance for i in lanes])


def _lesser(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    return builder.select(compare_lanes(builder, dtype, "<", left, right), left, right)


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    for distance in _DISTANCES[: len(lines).bit_length() - 1]:
        for i in (i for i in range(len(lines)) if not i & distance):
            lines[i], lines[i + distance] = _swap(builder, lines[i], lines[i + distance], distance)
    return lines


@operation
def line_minima(typing: Any, square: Any) -> Any:
    """The least value in each line of a LANES × LANES array."""
    vector = Vector(square.dtype, LANES)

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        places = [[args[0], cgutils.intp_t(number * LANES)] for number in range(LANES)]
        lines = [
            builder.load(vector_address(context, builder, sig, at, vector), align=1)
            for at in places
        ]
        for distance in _DISTANCES:
            pairs = [
                _swap(builder, lines[i], lines[i + 1], distance) for i in range(0, len(lines), 2)
            ]
            lines = [_lesser(builder, square.dtype, *pair) for pair in pairs]
        return lines[0]

    return vector(square), generate


@operation
def transpose(
    typing: Any, source: Any, offset: Any, stride: Any, target: Any, place: Any, step: Any
) -> Any:
    """Copy a LANES × LANES square between arrays, transposed. Its lines lie `stride` apart in
    the source and `step` apart in the target.
    """

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = context.get_value_type(Vector(source.dtype, LANES)).as_pointer()

        def line(which: int, number: int) -> Any:
            array, first, apart = args[which : which + 3]
            at = builder.add(first, builder.mul(apart, apart.type(number)))
            return builder.bitcast(address(context, builder, sig.args[which], array, at), kind)

        lines = [builder.load(line(0, number), align=1) for number in range(LANES)]
        for number, values in enumerate(_transposed(builder, lines)):
            builder.store(values, line(3, number), align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@operation
def deal_four(typing: Any, vector: Any) -> Any:
    """Four vectors, each of which takes every fourth lane."""
    parts = types.UniTuple(Vector(vector.dtype, vector.count // 4), 4)

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        lanes = (range(first, vector.count, 4) for first in range(4))
        return context.make_tuple(
            builder, parts, [shuffle(builder, args[0], args[0], it) for it in lanes]
        )

    return parts(vector), generate


@operation
def fold_minimum(typing: Any, vector: Any, count: Any) -> Any:
    """The lane-wise least of a vector's consecutive parts of `count` lanes."""
    size = count.literal_value

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        starts = range(0, vector.count, size)
        result, *parts = (shuffle(builder, args[0], args[0], range(i, i + size)) for i in starts)
        for part in parts:
            result = _lesser(builder, vector.dtype, result, part)
        return result

    return Vector(vector.dtype, size)(vector, count), generate


@operation
def four_totals(typing: Any, vectors: Any) -> Any:
    """The sum of the lanes of each of four integer vectors."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        a, b, c, d = cgutils.unpack_tuple(builder, args[0])
        halves = [builder.add(*_swap(builder, *pair, 1)) for pair in ((a, b), (c, d))]
        sums = builder.add(*_swap(builder, halves[0], halves[1], 2))
        while (half := sums.type.count // 2) >= 4:
            parts = range(half), range(half, 2 * half)
            sums = builder.add(*(shuffle(builder, sums, sums, part) for part in parts))
        return sums

    return Vector(vectors.dtype.dtype, 4)(vectors), generate


@operation
def transpose_four(typing: Any, vectors: Any) -> Any:
    """Of four vectors with four lanes each."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        lines = _transposed(builder, cgutils.unpack_tuple(builder, args[0]))
        return context.make_tuple(builder, vectors, lines)

    return vectors(vectors), generate
