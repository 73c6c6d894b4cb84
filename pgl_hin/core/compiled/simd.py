"""Vectors of floats as numba types, with the few operations that the kernels need.

LLVM's auto-vectoriser will not keep a tile of sums in registers, so the kernels spell their
vectors out. It is target-neutral LLVM IR, but for the instruction behind `HAS_BFLOAT16`. Memory is
named by byte address.

`load` and `splat` give eight floats. Other operations take their width from a vector among their
arguments, so one helper serves for every width.
"""

import inspect
import operator
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from pgl_hin.core.compiled import Compiled

Emitter = Callable[..., "ir.Value | None"]
"""It takes a builder and LLVM values, emits instructions, and returns their result."""

LANES = 8
VECTOR_BYTES = 4 * LANES

# numba keys its cache on this same description of the target, so it never mixes the widths.
_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
HAS_AVX512 = "+avx512f" in _FEATURES.split(",")
"""Whether the processor that numba compiles for has 32 registers of 16 floats."""
# SSE4a tells AMD from Intel, where the instruction for bfloat16 is no faster than two for floats.
HAS_BFLOAT16 = {"+avx512bf16", "+sse4a"} <= set(_FEATURES.split(","))
"""Whether it multiplies 32 bfloat16 numbers in the time of 16 floats."""

_I32 = ir.IntType(32)


class Vector(types.Type):
    """Some floats in one register, or in several if they do not fit."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


def _floats(lanes: int) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _floats(numba_type.lanes))


def _instruction(typed: Callable[..., Signature]) -> Callable[[Emitter], Compiled]:
    """Turn `emit(builder, *values)` into a function that numba code can call.

    `typed` gives the signature for the types of a call's arguments.
    """

    def define(emit: Emitter) -> Compiled:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, call: Signature, values: tuple[ir.Value]
        ) -> ir.Value:
            result = emit(builder, *values)
            return context.get_dummy_value() if call.return_type == types.void else result

        typers = (
            lambda _: (typed(), generate),
            lambda _, a: (typed(a), generate),
            lambda _, a, b: (typed(a, b), generate),
            lambda _, a, b, c: (typed(a, b, c), generate),
        )
        return intrinsic(typers[len(inspect.signature(typed).parameters)])

    return define


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


def _splat(builder: ir.IRBuilder, value: ir.Value, lanes: int = LANES) -> ir.Value:
    first = builder.insert_element(ir.Constant(_floats(lanes), None), value, _I32(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _load(builder: ir.IRBuilder, address: ir.Value, lanes: int = LANES) -> ir.Value:
    return builder.load(builder.inttoptr(address, _floats(lanes).as_pointer()), align=4)


fma = _instruction(lambda a, b, c: a(a, a, a))(_fma)
splat = _instruction(lambda value: Vector(LANES)(types.float32))(_splat)
load = _instruction(lambda address: Vector(LANES)(types.intp))(_load)


def zeros_of(lanes: int) -> Compiled:
    """A function that gives a vector of so many zeros, which is a multiple of eight."""
    return _instruction(lambda: Vector(lanes)())(lambda _: ir.Constant(_floats(lanes), None))


@_instruction(lambda vector: types.intp(vector))
def bytes_of(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return cgutils.intp_t(4 * vector.type.count)


@_instruction(lambda like, address: like(like, types.intp))
def load_like(builder: ir.IRBuilder, like: ir.Value, address: ir.Value) -> ir.Value:
    """A vector as wide as `like`."""
    return _load(builder, address, like.type.count)


@_instruction(lambda like, address: like(like, types.intp))
def load_splat(builder: ir.IRBuilder, like: ir.Value, address: ir.Value) -> ir.Value:
    """The float at an address, in every lane of a vector as wide as `like`."""
    value = builder.load(builder.inttoptr(address, ir.FloatType().as_pointer()))
    return _splat(builder, value, like.type.count)


@_instruction(lambda like, vector: like(like, vector))
def repeat_like(builder: ir.IRBuilder, like: ir.Value, vector: ir.Value) -> ir.Value:
    """Copies of `vector` side by side, as wide as `like`."""
    lanes = [lane % vector.type.count for lane in range(like.type.count)]
    return _shuffle(builder, vector, vector, lanes)


@_instruction(lambda a, b: Vector(2 * a.lanes)(a, a))
def join(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Two vectors side by side."""
    return _shuffle(builder, a, b, list(range(2 * a.type.count)))


def _lanes(builder: ir.IRBuilder, vector: ir.Value, first: int, count: int) -> ir.Value:
    """Some lanes of a vector. Those past its end are zero."""
    lanes = [min(lane, vector.type.count) for lane in range(first, first + count)]
    return _shuffle(builder, vector, ir.Constant(vector.type, None), lanes)


class _Bfloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT16_PAIRS = ir.VectorType(_Bfloat16(), 32)


def _bfloat16_pairs(builder: ir.IRBuilder, vector: ir.Value, first: int) -> ir.Value:
    """Sixteen floats of each half of a vector, in turns, and cut to their upper 16 bits."""
    words = ir.VectorType(_I32, 16)
    low, high = (
        builder.bitcast(_lanes(builder, vector, half + first, 16), words)
        for half in (0, vector.type.count // 2)
    )
    low, high = builder.lshr(low, words([16] * 16)), builder.and_(high, words([0xFFFF0000] * 16))
    return builder.bitcast(builder.or_(low, high), _BFLOAT16_PAIRS)


@_instruction(lambda a, b, total: total(a, a, total))
def add_products(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    """`total + a * b`, for factors of any width: lane i goes to lane i modulo the total's width.

    With `HAS_BFLOAT16`, factors that are twice as wide as a total of 16 or 32 floats keep only
    eight significant bits. The total keeps all of its own.
    """
    lanes = total.type.count
    if HAS_BFLOAT16 and lanes in (16, 32) and a.type.count == 2 * lanes:
        name, parts = "llvm.x86.avx512bf16.dpbf16ps.512", []
        for first in range(0, lanes, 16):
            pairs = _bfloat16_pairs(builder, a, first), _bfloat16_pairs(builder, b, first)
            parts.append(
                _call(builder, name, _floats(16), _lanes(builder, total, first, 16), *pairs)
            )
        return _shuffle(builder, parts[0], parts[-1], list(range(lanes)))
    for first in range(0, a.type.count, lanes):
        total = _fma(
            builder, _lanes(builder, a, first, lanes), _lanes(builder, b, first, lanes), total
        )
    return total


@_instruction(lambda address: types.uint64(types.intp))
def load_word(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Eight bytes from any address, aligned or not."""
    return builder.load(builder.inttoptr(address, ir.IntType(64).as_pointer()), align=1)


@_instruction(lambda address, value: types.void(types.intp, value))
def store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=4)


def _prefetching(to_write: bool) -> Compiled:
    """Start fetching a cache line. Any address is harmless."""

    def emit(builder: ir.IRBuilder, address: ir.Value) -> None:
        pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
        options = _I32(int(to_write)), _I32(3), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *options)

    return _instruction(lambda address: types.void(types.intp))(emit)


prefetch, prefetch_to_read = _prefetching(True), _prefetching(False)


@_instruction(lambda address, vectors: types.void(types.intp, vectors))
def store_lane_sums(builder: ir.IRBuilder, address: ir.Value, vectors: ir.Value) -> None:
    """Write the sum of each vector's lanes. There are as many vectors as lanes, or a multiple."""
    parts = cgutils.unpack_tuple(builder, vectors)
    lanes = parts[0].type.count
    # Each round halves the number of vectors. The first two keep within blocks of four lanes,
    # where shuffles are cheapest, and the others move whole blocks.
    blocks = range(0, lanes, 4)
    inner = [block + lane for block in blocks for lane in (0, 2, lanes, lanes + 2)]
    outer = [2 * block + lane for block in blocks for lane in range(4)]
    for done in range(lanes.bit_length() - 1):
        left, step = (inner, 1) if done < 2 else (outer, 4)
        right = [lane + step for lane in left]
        parts = [
            builder.fadd(_shuffle(builder, a, b, left), _shuffle(builder, a, b, right))
            for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    for number, part in enumerate(parts):
        at = builder.add(address, address.type(4 * lanes * number))
        builder.store(part, builder.inttoptr(at, part.type.as_pointer()), align=4)


@_instruction(lambda x: x(x))
def sigmoid(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """1 / (1 + exp(-x)), within 1e-6.

    It is the minimax fit of 1/2 + x P(x^2) / Q(x^2) between -14 and 14, and constant beyond. A
    step waits for it, and this chain of operations is half as long as that of an exponential.
    """

    def constant(value: float) -> ir.Value:
        return ir.Constant(x.type, [value] * x.type.count)

    for comparison, limit in ((">", constant(-14.0)), ("<", constant(14.0))):
        x = builder.select(builder.fcmp_ordered(comparison, x, limit), x, limit)
    square = builder.fmul(x, x)
    fourth = builder.fmul(square, square)

    def cubic(*coefficients: float) -> ir.Value:
        c0, c1, c2, c3 = map(constant, coefficients)
        return _fma(builder, _fma(builder, c3, square, c2), fourth, _fma(builder, c1, square, c0))

    numerator = cubic(0.249998922, 0.00768886469, 3.55779612e-5, 1.53516245e-8)
    denominator = cubic(1.0, 0.11408508, 0.0013170114, 2.22423303e-6)
    return _fma(builder, x, builder.fdiv(numerator, denominator), constant(0.5))


def _define_operator(symbol: Callable[..., object], name: str) -> None:
    apply = _instruction(lambda a, b: a(a, a))(lambda builder, a, b: getattr(builder, name)(a, b))
    overload(symbol)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
