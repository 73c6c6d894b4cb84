"""Vectors of floats as numba types, with the few operations that the kernels need.

LLVM's auto-vectoriser will not keep a tile of sums in registers, so the kernels spell their
vectors out. Everything here is target-neutral LLVM IR. Memory is named by byte address.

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
    """1 / (1 + exp(-x)), within 1e-6."""
    lanes = x.type.count
    integers = ir.VectorType(_I32, lanes)

    def constant(value: float, kind: ir.VectorType = x.type) -> ir.Value:
        return ir.Constant(kind, [value] * lanes)

    power = builder.fmul(x, constant(-1.4426950408889634))
    # The clamp keeps gradients clear of denormal numbers, which are slow.
    for comparison, limit in ((">", constant(-24.0)), ("<", constant(24.0))):
        power = builder.select(builder.fcmp_ordered(comparison, power, limit), power, limit)
    whole = _call(builder, f"llvm.rint.v{lanes}f32", x.type, power)
    rest = builder.fsub(power, whole)
    series = constant(0.0013333558)  # Taylor series of 2**rest
    for coefficient in (0.0096181291, 0.0555041087, 0.2402265070, 0.6931471806, 1.0):
        series = _fma(builder, series, rest, constant(coefficient))
    exponent = builder.add(builder.fptosi(whole, integers), constant(127, integers))
    scale = builder.bitcast(builder.shl(exponent, constant(23, integers)), x.type)
    return builder.fdiv(constant(1.0), _fma(builder, series, scale, constant(1.0)))


def _define_operator(symbol: Callable[..., object], name: str) -> None:
    apply = _instruction(lambda a, b: a(a, a))(lambda builder, a, b: getattr(builder, name)(a, b))
    overload(symbol)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
