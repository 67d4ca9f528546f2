"""The micro-kernel of a matrix product: one tile of `TILE_HEIGHT` rows by `TILE_WIDTH` columns.

The tile's accumulators fill half the registers. Each step of the reduction loads one row of `b`, and adds it
to every accumulator, scaled by an element of `a`. A tile narrower than `TILE_WIDTH` uses masked accesses.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from cograph.ops.cpu.vectors import (
    FLOAT32,
    FLOATS_PER_REGISTER,
    INT32,
    INT64,
    LANES,
    NUM_REGISTERS,
    emit_load,
    emit_multiply_add,
    emit_splat,
    emit_store,
    ir_intrinsic,
)

TILE_WIDTH = 2 * LANES
TILE_HEIGHT = NUM_REGISTERS * FLOATS_PER_REGISTER // (2 * TILE_WIDTH)
_ROW_TYPE = ir.VectorType(FLOAT32, TILE_WIDTH)
_ALIGNMENT = INT32(1)


@ir_intrinsic(types.void, *[types.int64] * 14)
def multiply_tile(
    builder: Any,
    c: Any, c_row_stride: Any,
    initial: Any, initial_row_stride: Any,
    a: Any, a_row_stride: Any, a_column_stride: Any,
    b: Any, b_row_stride: Any,
    row_indices: Any, height: Any,
    inner_indices: Any, depth: Any,
    width: Any,
) -> None:  # fmt: skip
    """Compute `c[rows] = initial[rows] + a[rows, inner] @ b[inner]` in the first `width` columns.

    Each matrix is an address and its strides in bytes. `row_indices` and `inner_indices` are the addresses of
    `height` and `depth` int64 indices. Rows and columns beyond the tile's size are ignored.
    """

    def emit_address(base: Any, index: Any, stride: Any) -> Any:
        return builder.add(base, builder.mul(index, stride))

    def emit_tile(column_mask: Any) -> None:
        row_mask = [builder.icmp_signed("<", INT64(i), height) for i in range(TILE_HEIGHT)]
        # Rows beyond `height` repeat the first, and are not stored.
        positions = [builder.select(is_valid, INT64(i), INT64(0)) for i, is_valid in enumerate(row_mask)]
        rows = [emit_load(builder, INT64, emit_address(row_indices, index, INT64(8))) for index in positions]
        a_rows = [emit_address(a, row, a_row_stride) for row in rows]
        accumulators = [cgutils.alloca_once_value(builder, _ROW_TYPE(0.0)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            inner = emit_load(builder, INT64, emit_address(inner_indices, loop.index, INT64(8)))
            b_row = _emit_row_load(builder, emit_address(b, inner, b_row_stride), column_mask)
            for a_row, accumulator in zip(a_rows, accumulators, strict=True):
                a_element = emit_load(builder, FLOAT32, emit_address(a_row, inner, a_column_stride))
                factor = emit_splat(builder, a_element, TILE_WIDTH)
                builder.store(
                    emit_multiply_add(builder, factor, b_row, builder.load(accumulator)), accumulator
                )
        for is_valid, row, accumulator in zip(row_mask, rows, accumulators, strict=True):
            with builder.if_then(is_valid, likely=True):
                addend = _emit_row_load(builder, emit_address(initial, row, initial_row_stride), column_mask)
                result = builder.fadd(addend, builder.load(accumulator))
                _emit_row_store(builder, result, emit_address(c, row, c_row_stride), column_mask)

    with builder.if_else(builder.icmp_signed(">=", width, INT64(TILE_WIDTH))) as (full_tile, partial_tile):
        with full_tile:
            emit_tile(None)
        with partial_tile:
            columns = ir.VectorType(INT32, TILE_WIDTH)(list(range(TILE_WIDTH)))
            widths = emit_splat(builder, builder.trunc(width, INT32), TILE_WIDTH)
            emit_tile(builder.icmp_signed("<", columns, widths))


def _emit_row_load(builder: Any, address: Any, mask: Any) -> Any:
    if mask is None:
        return emit_load(builder, _ROW_TYPE, address)
    pointer = builder.inttoptr(address, _ROW_TYPE.as_pointer())
    return _emit_masked_access(builder, "load", _ROW_TYPE, pointer, _ALIGNMENT, mask, _ROW_TYPE(0.0))


def _emit_row_store(builder: Any, row: Any, address: Any, mask: Any) -> None:
    if mask is None:
        emit_store(builder, row, address)
    else:
        pointer = builder.inttoptr(address, _ROW_TYPE.as_pointer())
        _emit_masked_access(builder, "store", ir.VoidType(), row, pointer, _ALIGNMENT, mask)


def _emit_masked_access(builder: Any, operation: str, return_type: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(return_type, [operand.type for operand in operands])
    name = f"llvm.masked.{operation}.v{TILE_WIDTH}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)
