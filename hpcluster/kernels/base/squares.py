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
    lanes = [i + (LANES - distance) * bool(i & distance) for i in range(LANES)]
    first = shuffle(builder, upper, lower, lanes)
    return first, shuffle(builder, upper, lower, [i + distance for i in lanes])


@operation
def line_minima(typing: Any, square: Any) -> Any:
    """The least value in each line of a LANES × LANES array of floats."""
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
            lines = [builder.select(builder.fcmp_ordered("<", a, b), a, b) for a, b in pairs]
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
        for distance in _DISTANCES:
            for i in (i for i in range(LANES) if not i & distance):
                lines[i], lines[i + distance] = _swap(
                    builder, lines[i], lines[i + distance], distance
                )
        for number, values in enumerate(lines):
            builder.store(values, line(3, number), align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@operation
def fold_minimum(typing: Any, vector: Any, count: Any) -> Any:
    """The lane-wise least of a vector's consecutive parts of `count` lanes."""
    size = count.literal_value

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        starts = range(0, vector.count, size)
        result, *parts = (shuffle(builder, args[0], args[0], range(i, i + size)) for i in starts)
        for part in parts:
            result = builder.select(
                compare_lanes(builder, vector.dtype, "<", result, part), result, part
            )
        return result

    return Vector(vector.dtype, size)(vector, count), generate
