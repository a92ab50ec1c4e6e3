"""Vectors for Numba kernels, as LLVM vector types, which compile for any processor.

A vector takes + - * / & | ~ << >> and comparisons, with a vector or a scalar. Each lane rounds as
a scalar would, so results never depend on the width, and nothing is fused unless `fma` is asked
for. Lane counts are compile-time constants. Offsets count elements of a C-contiguous array.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.config import CPU_FEATURES
from numba.extending import intrinsic, models, overload, register_model

FEATURES = get_host_cpu_features() if CPU_FEATURES is None else CPU_FEATURES
# float32 lanes in a register; narrower processors use two registers for a vector.
LANES = int(os.environ.get("HPCLUSTER_LANES") or (16 if "+avx512f" in FEATURES else 8))

_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


def operation(typer: Callable[..., Any]) -> Any:
    """An intrinsic whose constant arguments are known at compile time."""
    return intrinsic(prefer_literal=True)(typer)


def _constant(values: Any) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(_I32, len(values)), values)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, _constant(lanes))


def repeat(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, _I32(0))
    return shuffle(builder, one, one, [0] * count)


def call_llvm(builder: Any, name: str, result: Any, args: list[Any], named_by: Any = None) -> Any:
    vector = named_by or args[0].type
    lane = vector.element.intrinsic_name
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{vector.count}{lane}"
    )
    return builder.call(function, args)


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def vector_address(context: Any, builder: Any, sig: Any, args: Any, vector: Vector) -> Any:
    pointer = address(context, builder, sig.args[0], args[0], args[1])
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _spread(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    return repeat(builder, context.cast(builder, value, value_type, vector.dtype), vector.count)


def _first_lanes(builder: Any, n_used: Any, count: int) -> Any:
    limit = repeat(builder, builder.trunc(n_used, _I32), count)
    return builder.icmp_signed("<", _constant(range(count)), limit)


def _lane_type(dtype: Any) -> Any:
    """The element type of a NumPy class, an array or a vector."""
    return dtype.dtype


@operation
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    vector = Vector(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load(vector_address(context, builder, sig, args, vector), align=1)

    return vector(array, types.intp, count), generate


@operation
def load_first(typing: Any, array: Any, offset: Any, n_used: Any, count: Any) -> Any:
    """Read only the first `n_used` lanes; the others are zero."""
    vector = Vector(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        pointer = vector_address(context, builder, sig, args, vector)
        mask = _first_lanes(builder, args[2], vector.count)
        return call_llvm(builder, "masked.load", kind, [pointer, _I32(1), mask, kind(None)], kind)

    return vector(array, types.intp, types.intp, count), generate


@operation
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        builder.store(args[2], vector_address(context, builder, sig, args, vector), align=1)

    return (
        (types.void(array, types.intp, vector), generate) if array.dtype == vector.dtype else None
    )


@operation
def add_to(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Of integers."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        pointer = vector_address(context, builder, sig, args, vector)
        builder.store(builder.add(builder.load(pointer, align=1), args[2]), pointer, align=1)

    return types.void(array, types.intp, vector), generate


@operation
def store_first(typing: Any, array: Any, offset: Any, n_used: Any, vector: Any) -> Any:
    """Write only the first `n_used` lanes."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        pointer = vector_address(context, builder, sig, args, vector)
        mask = _first_lanes(builder, args[2], vector.count)
        call_llvm(builder, "masked.store", ir.VoidType(), [args[3], pointer, _I32(1), mask])

    return types.void(array, types.intp, types.intp, vector), generate


@operation
def location(typing: Any, array: Any, offset: Any) -> Any:
    """An element's address, for `prefetch_at`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.ptrtoint(address(context, builder, array, *args), cgutils.intp_t)

    return types.intp(array, types.intp), generate


def _prefetch(builder: Any, pointer: Any, locality: int = 2) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(
        function, [builder.bitcast(pointer, cgutils.voidptr_t), _I32(0), _I32(locality), _I32(1)]
    )


@operation
def prefetch_at(typing: Any, place: Any) -> Any:
    """Ask for a cache line that will be needed soon. Any address is safe."""
    return types.void(types.intp), lambda context, builder, sig, args: _prefetch(
        builder, builder.inttoptr(args[0], cgutils.voidptr_t)
    )


@operation
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    return types.void(array, types.intp), lambda context, builder, sig, args: _prefetch(
        builder, address(context, builder, array, *args)
    )


@operation
def prefetch_near(typing: Any, array: Any, offset: Any) -> Any:
    """Into the first cache."""
    return types.void(array, types.intp), lambda context, builder, sig, args: _prefetch(
        builder, address(context, builder, array, *args), 3
    )


@operation
def zeros(typing: Any, dtype: Any, count: Any) -> Any:
    """A vector of zeros in the type of a NumPy class or an array."""
    vector = Vector(_lane_type(dtype), count.literal_value)
    return vector(dtype, count), lambda context, *unused: context.get_value_type(vector)(None)


@operation
def splat(typing: Any, value: Any, count: Any) -> Any:
    """`value` in every lane, keeping its type."""
    lane = types.unliteral(value)

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return repeat(builder, args[0], count.literal_value)

    return Vector(lane, count.literal_value)(lane, count), generate


@operation
def lane(typing: Any, vector: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.extract_element(args[0], args[1])

    return vector.dtype(vector, types.intp), generate


@operation
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same values in the type of `dtype`, a NumPy class or an array. Integers truncate."""
    old, new = vector.dtype, _lane_type(dtype)

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if old == new:
            return args[0]
        wider = new.bitwidth > old.bitwidth
        if isinstance(old, types.Float):
            cast = ("fpext" if wider else "fptrunc") if isinstance(new, types.Float) else "fptosi"
        elif isinstance(new, types.Float):
            cast = "sitofp" if old.signed else "uitofp"
        else:
            cast = ("sext" if old.signed else "zext") if wider else "trunc"
        return getattr(builder, cast)(args[0], context.get_value_type(sig.return_type))

    return Vector(new, vector.count)(vector, dtype), generate


@operation
def reinterpret(typing: Any, value: Any, dtype: Any) -> Any:
    """The same bits, of a vector or a scalar, as another type."""
    result = _lane_type(dtype)
    if isinstance(value, Vector):
        result = Vector(result, value.count * value.dtype.bitwidth // result.bitwidth)

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value, dtype), generate


def lanewise(emit: Callable[..., Any], mask: bool = False) -> Callable[..., Any]:
    """Type an operation on vectors, where a scalar stands for itself in every lane."""

    def typer(*operands: Any) -> Any:
        operands = tuple(types.unliteral(operand) for operand in operands)
        vectors = {operand for operand in operands if isinstance(operand, Vector)}
        if len(vectors) != 1:
            return None
        (vector,) = vectors

        def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            pairs = zip(args, operands, strict=True)
            values = [_spread(context, builder, *pair, vector) for pair in pairs]
            return emit(builder, vector.dtype, *values)

        return (Vector(types.boolean, vector.count) if mask else vector)(*operands), generate

    return typer


def _binary(emit: Callable[..., Any], mask: bool = False) -> Any:
    return intrinsic(lambda typing, left, right: lanewise(emit, mask)(left, right))


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, vector: lanewise(emit)(vector))


def compare_lanes(builder: Any, dtype: Any, symbol: str, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    else:
        compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
    return compare(symbol, left, right)


def _define(symbols: tuple[Any, ...], emit: Callable[..., Any], mask: bool = False) -> None:
    compute = _binary(emit, mask)

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return _applied
        return None

    _applied = lambda left, right: compute(left, right)  # noqa: E731
    choose.__annotations__.clear()  # Numba compares the two signatures
    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(choose)


def _arithmetic(on_floats: str, on_integers: str) -> Callable[..., Any]:
    return lambda builder, dtype, left, right: getattr(
        builder, on_floats if isinstance(dtype, types.Float) else on_integers
    )(left, right)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, left, right: compare_lanes(builder, dtype, symbol, left, right)


_define((operator.add, operator.iadd), _arithmetic("fadd", "add"))
_define((operator.sub, operator.isub), _arithmetic("fsub", "sub"))
_define((operator.mul, operator.imul), _arithmetic("fmul", "mul"))
_define((operator.truediv,), _arithmetic("fdiv", "sdiv"))
_define((operator.and_, operator.iand), _arithmetic("", "and_"))
_define((operator.or_, operator.ior), _arithmetic("", "or_"))
_define((operator.xor,), _arithmetic("", "xor"))
_define((operator.lshift,), _arithmetic("", "shl"))
_define((operator.rshift,), _arithmetic("", "lshr"))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define((getattr(operator, _name),), _comparison(_symbol), mask=True)


def _extreme(symbol: str) -> Any:
    return _binary(
        lambda builder, dtype, a, b: builder.select(
            compare_lanes(builder, dtype, symbol, a, b), a, b
        )
    )


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, dtype, *values: call_llvm(builder, name, values[0].type, list(values))


minimum = _extreme("<")  # the second operand where either is NaN
maximum = _extreme(">")
invert = _unary(lambda builder, dtype, vector: builder.not_(vector))
absolute = _unary(_llvm("fabs"))
sqrt = _unary(_llvm("sqrt"))
subtract_to_zero = _binary(_llvm("usub.sat"))  # of unsigned integers


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, rounded once where the processor can. For filters, never for answers."""
    return lanewise(_llvm("fmuladd"))(a, b, c)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    vector = chosen if isinstance(chosen, Vector) else other

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        first = _spread(context, builder, args[1], chosen, vector)
        return builder.select(args[0], first, _spread(context, builder, args[2], other, vector))

    return vector(mask, chosen, other), generate


@operation
def first_lanes(typing: Any, n_used: Any, count: Any) -> Any:
    """A mask."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _first_lanes(builder, args[0], count.literal_value)

    return Vector(types.boolean, count.literal_value)(types.intp, count), generate


@intrinsic
def compress(typing: Any, mask: Any, vector: Any) -> Any:
    """The lanes of the mask, moved to the front. Zeros follow."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        # Without AVX-512, LLVM can do this only to integers.
        kind = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.count)
        operands = [builder.bitcast(args[1], kind), args[0], kind(None)]
        packed = call_llvm(builder, "experimental.vector.compress", kind, operands)
        return builder.bitcast(packed, args[1].type)

    return vector(mask, vector), generate


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an int64, lane 0 lowest."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a non-zero int64."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, sig, args: builder.ctpop(args[0])


def _reduction(emit: Callable[..., Any], adjacent: bool = False) -> Any:
    def typer(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            value, count = args[0], vector.count
            while count > 1:
                half = count // 2
                parts = (range(0, count, 2), range(1, count, 2))
                if not adjacent:
                    parts = (range(half), range(half, count))
                pair = [shuffle(builder, value, value, part) for part in parts]
                value, count = emit(builder, vector.dtype, *pair), half
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), generate

    return intrinsic(typer)


total = _reduction(_arithmetic("fadd", "add"))
total_by_pairs = _reduction(_arithmetic("fadd", "add"), adjacent=True)  # NumPy's order
least = _reduction(lambda b, dtype, x, y: b.select(compare_lanes(b, dtype, "<", x, y), x, y))
greatest = _reduction(lambda b, dtype, x, y: b.select(compare_lanes(b, dtype, ">", x, y), x, y))


@operation
def get(typing: Any, array: Any, offset: Any) -> Any:
    """One element by its offset, without the test for a negative index."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load(address(context, builder, array, args[0], args[1]))

    return array.dtype(array, types.intp), generate


@operation
def put(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        builder.store(args[2], address(context, builder, array, args[0], args[1]))

    return types.void(array, types.intp, array.dtype), generate


@intrinsic
def opaque(typing: Any, value: Any) -> Any:
    """An integer that the compiler cannot see. As a loop's step, it prevents unrolling, whose
    set-up costs a short loop more than it saves.
    """

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = ir.FunctionType(cgutils.intp_t, [cgutils.intp_t])
        return builder.asm(kind, "", "=r,0", args, side_effect=False)

    return types.intp(types.intp), generate
