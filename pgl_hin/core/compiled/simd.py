"""A vector of eight floats as a numba type, with the few operations that the kernels need.

LLVM's auto-vectoriser will not keep a tile of sums in registers, so the kernels spell their
vectors out. Everything here is target-neutral LLVM IR. Memory is named by byte address.
"""

import operator
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from pgl_hin.core.compiled import Compiled

Emitter = Callable[..., "ir.Value | None"]
"""It takes a builder and LLVM values, emits instructions, and returns their result."""

LANES = 8
VECTOR_BYTES = 4 * LANES

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_I32, LANES)


class Vector(types.Type):
    """Eight floats in one register."""


vector = Vector("float32x8")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _instruction(signature: Signature) -> Callable[[Emitter], Compiled]:
    """Turn `emit(builder, *values)` into a function that numba code can call."""

    def define(emit: Emitter) -> Compiled:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, _: Signature, values: tuple[ir.Value, ...]
        ) -> ir.Value:
            result = emit(builder, *values)
            return context.get_dummy_value() if signature.return_type == types.void else result

        typers = (
            lambda _, a: (signature, generate),
            lambda _, a, b: (signature, generate),
            lambda _, a, b, c: (signature, generate),
        )
        return intrinsic(typers[len(signature.args) - 1])

    return define


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.Constant(_INTS, lanes))


def _fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return _call(builder, "llvm.fmuladd.v8f32", _FLOATS, a, b, c)


def _splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    first = builder.insert_element(ir.Constant(_FLOATS, None), value, _I32(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _constant(value: float) -> ir.Value:
    return ir.Constant(_FLOATS, [value] * LANES)


fma = _instruction(vector(vector, vector, vector))(_fma)
splat = _instruction(vector(types.float32))(_splat)


@_instruction(vector(types.intp))
def load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load(builder.inttoptr(address, _FLOATS.as_pointer()), align=4)


@_instruction(vector(types.intp))
def load_splat(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """The float at an address, in every lane."""
    return _splat(builder, builder.load(builder.inttoptr(address, ir.FloatType().as_pointer())))


@_instruction(types.uint64(types.intp))
def load_word(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Eight bytes from any address, aligned or not."""
    return builder.load(builder.inttoptr(address, ir.IntType(64).as_pointer()), align=1)


@_instruction(types.void(types.intp, vector))
def store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.inttoptr(address, _FLOATS.as_pointer()), align=4)


def _prefetching(to_write: bool) -> Compiled:
    """Start fetching a cache line. Any address is harmless."""

    def emit(builder: ir.IRBuilder, address: ir.Value) -> None:
        pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
        options = _I32(int(to_write)), _I32(3), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *options)

    return _instruction(types.void(types.intp))(emit)


prefetch, prefetch_to_read = _prefetching(True), _prefetching(False)


@_instruction(vector(types.UniTuple(vector, LANES)))
def lane_sums(builder: ir.IRBuilder, packed: ir.Value) -> ir.Value:
    """Lane i of the result is the sum of the lanes of the i-th vector."""
    parts = cgutils.unpack_tuple(builder, packed)
    pairs = ([0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15])
    halves = ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])
    for left, right in (pairs, pairs, halves):
        parts = [
            builder.fadd(_shuffle(builder, a, b, left), _shuffle(builder, a, b, right))
            for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


@_instruction(vector(vector))
def sigmoid(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """1 / (1 + exp(-x)), within 1e-6."""
    power = builder.fmul(x, _constant(-1.4426950408889634))
    # The clamp keeps gradients clear of denormal numbers, which are slow.
    for comparison, limit in ((">", _constant(-24.0)), ("<", _constant(24.0))):
        power = builder.select(builder.fcmp_ordered(comparison, power, limit), power, limit)
    whole = _call(builder, "llvm.rint.v8f32", _FLOATS, power)
    rest = builder.fsub(power, whole)
    series = _constant(0.0013333558)  # Taylor series of 2**rest
    for coefficient in (0.0096181291, 0.0555041087, 0.2402265070, 0.6931471806, 1.0):
        series = _fma(builder, series, rest, _constant(coefficient))
    exponent = builder.add(builder.fptosi(whole, _INTS), ir.Constant(_INTS, [127] * LANES))
    scale = builder.bitcast(builder.shl(exponent, ir.Constant(_INTS, [23] * LANES)), _FLOATS)
    return builder.fdiv(_constant(1.0), _fma(builder, series, scale, _constant(1.0)))


def _define_operator(symbol: Callable[..., object], name: str) -> None:
    apply = _instruction(vector(vector, vector))(lambda builder, a, b: getattr(builder, name)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
