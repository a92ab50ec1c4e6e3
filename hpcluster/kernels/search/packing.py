"""The two forms in which the filter holds coordinates, each in 32-bit words.

A float32 word is one coordinate. An int32 word is two coordinates rounded to 16 bits, which
halves both the memory read and the multiplications issued.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hpcluster.kernels.base import simd

PAIRS_ARE_FAST = "+avx2" in simd.FEATURES  # elsewhere they cost more than float32
_I16, _I32 = ir.IntType(16), ir.IntType(32)
_ROUNDER = 1.5 * 2.0**23  # adding it leaves the nearest integer in the low bits


def _halves(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(_I16, 2 * words.type.count))


def _add_pair_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Written so that LLVM finds the one instruction that does it, where there is one."""
    count = total.type.count
    wide = ir.VectorType(_I32, 2 * count)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    even, odd = (simd.shuffle(builder, products, products, range(i, 2 * count, 2)) for i in (0, 1))
    return builder.add(total, builder.add(even, odd))


def _accumulation(emit_floats: Any, emit_pairs: Any) -> Any:
    def emit(builder: Any, dtype: Any, total: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return emit_floats(builder, total, left, right)
        return emit_pairs(builder, total, _halves(builder, left), _halves(builder, right))

    return intrinsic(lambda typing, total, left, right: simd.lanewise(emit)(total, left, right))


def _add_larger_pairs(builder: Any, total: Any, left: Any, right: Any) -> Any:
    larger = builder.select(builder.icmp_signed(">", left, right), left, right)
    return _add_pair_products(builder, total, larger, larger.type([1] * larger.type.count))


# total + Σ left × right, and total + Σ max(left, right), over each word's coordinates
add_products = _accumulation(
    lambda builder, total, a, b: simd.call_llvm(builder, "fmuladd", a.type, [a, b, total]),
    _add_pair_products,
)
add_larger = _accumulation(
    lambda builder, total, a, b: builder.fadd(
        total, builder.select(builder.fcmp_ordered(">", a, b), a, b)
    ),
    _add_larger_pairs,
)


@intrinsic
def per_word(typing: Any, words: Any) -> Any:
    """How many coordinates a word of this array holds."""
    count = 1 if isinstance(words.dtype, types.Float) else 2
    return types.intp(words), lambda context, builder, sig, args: context.get_constant(
        types.intp, count
    )


@intrinsic
def store_coordinates(typing: Any, words: Any, offset: Any, column: Any, values: Any) -> Any:
    """Store float32 `values` from `column` of the row that starts at word `offset`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        pointer, vector = simd.address(context, builder, words, args[0], args[1]), args[3]
        if isinstance(words.dtype, types.Integer):
            vector = builder.fadd(vector, vector.type([_ROUNDER] * values.count))
            vector = builder.bitcast(vector, ir.VectorType(_I32, values.count))
            vector = builder.trunc(vector, ir.VectorType(_I16, values.count))
        pointer = builder.gep(builder.bitcast(pointer, vector.type.element.as_pointer()), [args[2]])
        builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    return types.void(words, types.intp, types.intp, values), generate
