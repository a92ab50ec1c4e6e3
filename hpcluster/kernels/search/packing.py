"""The three forms in which the searches pack coordinates into 32-bit words.

The type of an array says which it holds. A float32 word is one coordinate. An int32 word is a pair
of coordinates rounded to 16 bits, and a uint32 word is four rounded to 8 bits. Each halving of a
coordinate halves both the memory read and the multiplications issued.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpcluster.kernels.base import simd

PAIRS_ARE_FAST = "+avx2" in simd.FEATURES  # elsewhere they cost more than float32
# One instruction multiplies four unsigned bytes by four signed ones, and adds them up.
BYTES_ARE_FAST = "+avx512vnni" in simd.FEATURES or ("+avxvnni" in simd.FEATURES and simd.LANES == 8)
_I16, _I32 = ir.IntType(16), ir.IntType(32)
ROUNDER = 1.5 * 2.0**23  # adding it to a float32 leaves the nearest integer in the low bits


def _per_word(dtype: Any) -> int:
    return 1 if isinstance(dtype, types.Float) else 2 if dtype.signed else 4


def _halves(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(_I16, 2 * words.type.count))


def _add_pair_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Written so that LLVM finds the one instruction that does it, where there is one."""
    count = total.type.count
    wide = ir.VectorType(_I32, 2 * count)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    even, odd = (simd.shuffle(builder, products, products, range(i, 2 * count, 2)) for i in (0, 1))
    return builder.add(total, builder.add(even, odd))


def _add_byte_products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Of one or two registers' worth of words. LLVM does not find this instruction by itself."""
    register = ir.VectorType(_I32, simd.LANES)
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(register, [register] * 3),
        f"llvm.x86.avx512.vpdpbusd.{32 * simd.LANES}",
    )
    if total.type == register:
        return builder.call(function, [total, unsigned, signed])
    halves = [
        builder.call(
            function, [simd.shuffle(builder, it, it, lanes) for it in (total, unsigned, signed)]
        )
        for lanes in (range(simd.LANES), range(simd.LANES, 2 * simd.LANES))
    ]
    return simd.shuffle(builder, *halves, range(2 * simd.LANES))  # type: ignore[call-arg]


def _add_products(builder: Any, dtype: Any, total: Any, left: Any, right: Any) -> Any:
    if _per_word(dtype) == 1:
        return simd.call_llvm(builder, "fmuladd", left.type, [left, right, total])
    if _per_word(dtype) == 4:
        return _add_byte_products(builder, total, left, right)
    return _add_pair_products(builder, total, _halves(builder, left), _halves(builder, right))


def _add_larger(builder: Any, dtype: Any, total: Any, left: Any, right: Any) -> Any:
    if _per_word(dtype) == 1:
        return builder.fadd(
            total, builder.select(builder.fcmp_ordered(">", left, right), left, right)
        )
    left, right = _halves(builder, left), _halves(builder, right)
    larger = builder.select(builder.icmp_signed(">", left, right), left, right)
    return _add_pair_products(builder, total, larger, larger.type([1] * larger.type.count))


def _accumulation(emit: Any) -> Any:
    return intrinsic(lambda typing, total, left, right: simd.lanewise(emit)(total, left, right))


# total + Σ left × right over each word's coordinates. Of bytes, those on the left are unsigned.
add_products = _accumulation(_add_products)
add_larger = _accumulation(_add_larger)  # total + Σ max(left, right); not of bytes


@intrinsic
def per_word(typing: Any, words: Any) -> Any:
    """How many coordinates a word of this array holds."""
    count = _per_word(words.dtype)
    return types.intp(words), lambda context, builder, sig, args: context.get_constant(
        types.intp, count
    )


def _coordinates_at(context: Any, builder: Any, words: Any, args: Any, vector: Any) -> Any:
    pointer = simd.address(context, builder, words, args[0], args[1])
    pointer = builder.gep(builder.bitcast(pointer, vector.element.as_pointer()), [args[2]])
    return builder.bitcast(pointer, vector.as_pointer())


@intrinsic
def store_coordinates(typing: Any, words: Any, offset: Any, column: Any, values: Any) -> Any:
    """Store float32 `values` from `column` of the row that starts at word `offset`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector = args[3]
        if (count := _per_word(words.dtype)) > 1:
            vector = builder.fadd(vector, vector.type([ROUNDER] * values.count))
            vector = builder.bitcast(vector, ir.VectorType(_I32, values.count))
            vector = builder.trunc(vector, ir.VectorType(ir.IntType(32 // count), values.count))
        builder.store(vector, _coordinates_at(context, builder, words, args, vector.type), align=1)

    return types.void(words, types.intp, types.intp, values), generate


@intrinsic
def load_coordinates(typing: Any, words: Any, offset: Any, column: Any) -> Any:
    """LANES rounded coordinates, as int32, from `column` of the row at word `offset`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        narrow = ir.VectorType(ir.IntType(32 // _per_word(words.dtype)), simd.LANES)
        values = builder.load(_coordinates_at(context, builder, words, args, narrow), align=1)
        return builder.sext(values, ir.VectorType(_I32, simd.LANES))

    return simd.Vector(types.int32, simd.LANES)(words, types.intp, types.intp), generate
