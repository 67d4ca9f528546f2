"""A SIMD vector of `LANES` floats for Numba, and helpers to write intrinsics in LLVM IR.

Memory is accessed by byte address. Vectors support lane-wise `+`, `-`, `*` and `/`. Functions named `emit_*`
run at compile time and append instructions to an IR builder.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_CONFIGURED_FEATURES = getattr(config, "CPU_FEATURES", None)  # from NUMBA_CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _CONFIGURED_FEATURES is None else _CONFIGURED_FEATURES).split(",")
FLOATS_PER_REGISTER = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
NUM_REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16
IS_AMD_AVX512 = {"+avx512f", "+sse4a"} <= set(_FEATURES)  # only AMD has SSE4a
LANES = max(FLOATS_PER_REGISTER, 8)
VECTOR_BYTES = 4 * LANES

FLOAT32 = ir.FloatType()
FLOAT64 = ir.DoubleType()
INT16 = ir.IntType(16)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT_VECTOR = ir.VectorType(FLOAT32, LANES)
INT_VECTOR = ir.VectorType(INT32, LANES)
ABS_MASK = 0x7FFFFFFF  # clears the sign bit of a float32
_BFLOAT16_NAN = 0x7FC0


class _VectorType(types.Type):
    """The Numba type of `FLOAT_VECTOR`."""


vector_type = _VectorType("cograph.vector")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOAT_VECTOR)
)


def ir_intrinsic(return_type: Any, *parameter_types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that makes `emit(builder, *values)` callable from kernels with these Numba types.

    A parameter declared as `tuple` is a compile-time constant: `emit` receives the tuple's length.
    """

    def decorator(emit: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, packed_values: Any) -> Any:
            (argument_types,) = signature.args
            values = cgutils.unpack_tuple(builder, packed_values[0])
            operands = [
                len(actual) if declared is tuple else context.cast(builder, value, actual, declared)
                for declared, actual, value in zip(parameter_types, argument_types, values, strict=True)
            ]
            result = emit(builder, *operands)
            return context.get_dummy_value() if return_type is types.void else result

        def resolve_signature(context: Any, *argument_types: Any) -> Any:
            return return_type(types.StarArgTuple.from_types(argument_types)), generate_code

        resolve_signature.__name__ = emit.__name__
        return intrinsic(resolve_signature)

    return decorator


def make_constant(value: int) -> tuple[int, ...]:
    """Encode `value` as a tuple's length, which is part of its Numba type and so known at compile time."""
    return (0,) * value


def emit_load(builder: Any, ir_type: Any, address: Any, offset: int = 0) -> Any:
    """Emit an unaligned load of `ir_type` from `offset` bytes after `address`."""
    return builder.load(_emit_pointer(builder, ir_type, address, offset), align=1)


def emit_store(builder: Any, value: Any, address: Any, offset: int = 0) -> None:
    """Emit an unaligned store of `value` to `offset` bytes after `address`."""
    builder.store(value, _emit_pointer(builder, value.type, address, offset), align=1)


def emit_load_floats(builder: Any, address: Any, count: int, item_size: int) -> Any:
    """Emit a load of `count` float32 (`item_size` 4) or bfloat16 (2) numbers, as a float32 vector."""
    float_type = ir.VectorType(FLOAT32, count)
    if item_size == 4:
        return emit_load(builder, float_type, address)
    int_type = ir.VectorType(INT32, count)
    bits = builder.zext(emit_load(builder, ir.VectorType(INT16, count), address), int_type)
    return builder.bitcast(builder.shl(bits, int_type(16)), float_type)


def emit_store_floats(builder: Any, value: Any, address: Any, item_size: int) -> None:
    """Emit the inverse of `emit_load_floats`. It rounds to the nearest bfloat16, with ties to even."""
    if item_size == 2:
        int_type = ir.VectorType(INT32, value.type.count)
        bits = builder.bitcast(value, int_type)
        is_odd = builder.and_(builder.lshr(bits, int_type(16)), int_type(1))
        rounded = builder.lshr(builder.add(bits, builder.add(is_odd, int_type(0x7FFF))), int_type(16))
        is_nan = builder.fcmp_unordered("uno", value, value)
        rounded = builder.select(is_nan, int_type(_BFLOAT16_NAN), rounded)
        value = builder.trunc(rounded, ir.VectorType(INT16, int_type.count))
    emit_store(builder, value, address)


def _emit_pointer(builder: Any, ir_type: Any, address: Any, offset: int) -> Any:
    byte_pointer = builder.gep(builder.inttoptr(address, cgutils.voidptr_t), [INT64(offset)])
    return builder.bitcast(byte_pointer, ir_type.as_pointer())


def emit_shuffle(builder: Any, a: Any, b: Any, indices: list[int]) -> Any:
    """Emit a vector of the elements at `indices` in the concatenation of `a` and `b`."""
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(indices))(indices))


def emit_splat(builder: Any, scalar: Any, width: int = LANES) -> Any:
    """Emit a vector of `width` copies of `scalar`."""
    first = builder.insert_element(ir.VectorType(scalar.type, width)(ir.Undefined), scalar, INT32(0))
    return emit_shuffle(builder, first, first, [0] * width)


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit `a * b + c`, fused if the processor supports it."""
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    """Emit the lane-wise `a if a > b else b`."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _define_operator(python_operator: Any, opcode: str) -> None:
    """Lower `python_operator` on two vectors to the LLVM instruction `opcode`."""

    @type_callable(python_operator)
    def infer_type(context: Any) -> Any:
        return lambda a, b: vector_type if a == b == vector_type else None

    @lower_builtin(python_operator, _VectorType, _VectorType)
    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return getattr(builder, opcode)(*operands)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

splat = ir_intrinsic(vector_type, types.float32)(emit_splat)
store_vector = ir_intrinsic(types.void, vector_type, types.int64)(emit_store)
maximum = ir_intrinsic(vector_type, vector_type, vector_type)(emit_maximum)
multiply_add = ir_intrinsic(vector_type, vector_type, vector_type, vector_type)(emit_multiply_add)


@ir_intrinsic(vector_type, types.int64)
def load_vector(builder: Any, address: Any) -> Any:
    """Load `LANES` floats from `address`."""
    return emit_load(builder, FLOAT_VECTOR, address)


@ir_intrinsic(types.float32, vector_type, types.int64)
def extract_lane(builder: Any, x: Any, index: Any) -> Any:
    """Return element `index` of `x`."""
    return builder.extract_element(x, index)


@ir_intrinsic(types.boolean, vector_type, vector_type, vector_type)
def has_magnitude_between(builder: Any, x: Any, low: Any, high: Any) -> Any:
    """Return whether `low < |x| < high` in any lane."""
    magnitude_bits = builder.and_(builder.bitcast(x, INT_VECTOR), INT_VECTOR(ABS_MASK))
    magnitude = builder.bitcast(magnitude_bits, FLOAT_VECTOR)
    is_above = builder.fcmp_ordered(">", magnitude, low)
    is_below = builder.fcmp_ordered("<", magnitude, high)
    lane_bits = builder.bitcast(builder.and_(is_above, is_below), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", lane_bits, lane_bits.type(0))
