"""Layer normalisation on the CPU.

The kernels loop over the rows. Each row is one LLVM vector, which the compiler splits into registers.
"""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from cograph.ops.cpu.compiler import kernel
from cograph.ops.cpu.vectors import (
    FLOAT32,
    emit_load,
    emit_load_floats,
    emit_splat,
    emit_store,
    emit_store_floats,
    ir_intrinsic,
    make_constant,
)

_EPSILON = 1e-5


def _emit_call(builder: Any, name: str, *operands: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, which returns a float32 and may reassociate."""
    signature = ir.FunctionType(FLOAT32, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, operands, fastmath=["reassoc"])


def _emit_mean(builder: Any, row: Any) -> Any:
    total = _emit_call(builder, f"llvm.vector.reduce.fadd.v{row.type.count}f32", FLOAT32(-0.0), row)
    return builder.fmul(total, FLOAT32(1 / row.type.count))


@ir_intrinsic(types.void, tuple, tuple, types.int64, types.int64, types.int64)
def _normalize_row(builder: Any, width: int, item_size: int, x: Any, out: Any, inverse_std: Any) -> None:
    row = emit_load_floats(builder, x, width, 4)
    centered = builder.fsub(row, emit_splat(builder, _emit_mean(builder, row), width))
    variance = builder.fadd(_emit_mean(builder, builder.fmul(centered, centered)), FLOAT32(_EPSILON))
    factor = builder.fdiv(FLOAT32(1), _emit_call(builder, "llvm.sqrt.f32", variance))
    emit_store(builder, factor, inverse_std)
    emit_store_floats(builder, builder.fmul(centered, emit_splat(builder, factor, width)), out, item_size)


@ir_intrinsic(types.void, tuple, tuple, types.int64, types.int64, types.int64, types.int64)
def _backpropagate_row(
    builder: Any, width: int, item_size: int, grad: Any, out: Any, inverse_std: Any, dx: Any
) -> None:
    """Compute `dx = (grad - mean(grad) - mean(grad * out) * out) * inverse_std`."""
    grad_row = emit_load_floats(builder, grad, width, item_size)
    out_row = emit_load_floats(builder, out, width, item_size)
    product = builder.fmul(grad_row, out_row)
    mean = emit_splat(builder, _emit_mean(builder, grad_row), width)
    projection = emit_splat(builder, _emit_mean(builder, product), width)
    residual = builder.fsub(builder.fsub(grad_row, mean), builder.fmul(projection, out_row))
    factor = emit_splat(builder, emit_load(builder, FLOAT32, inverse_std), width)
    emit_store(builder, builder.fmul(residual, factor), dx)


@cache
def build_kernels(width: int, item_size: int) -> tuple[Any, Any]:
    """Build the forward and backward kernels, which take the addresses of contiguous tensors.

    The output and its gradient have elements of `item_size` bytes. The other tensors are float32.
    """
    row_width = make_constant(width)
    out_dtype = make_constant(item_size)

    @kernel
    def forward(x: int, out: int, inverse_std: int, start: int, stop: int) -> None:
        for row in range(start, stop):
            index = row * width
            _normalize_row(
                row_width, out_dtype, x + 4 * index, out + item_size * index, inverse_std + 4 * row
            )

    @kernel
    def backward(grad: int, out: int, inverse_std: int, dx: int, start: int, stop: int) -> None:
        for row in range(start, stop):
            offset = row * width * item_size
            dx_row = dx + 4 * row * width
            _backpropagate_row(
                row_width, out_dtype, grad + offset, out + offset, inverse_std + 4 * row, dx_row
            )

    return forward, backward
