"""Dropout whose mask is a hash of the seed and the position, so that it need not be stored.

The kernel hashes the seed and the row index to a key for each row. It then processes the row `LANES` columns
at a time, and the remainder one at a time, hashing the key plus the column index.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from cograph.ops.cpu.compiler import kernel
from cograph.ops.cpu.vectors import (
    FLOAT32,
    INT32,
    LANES,
    emit_load_floats,
    emit_splat,
    emit_store_floats,
    ir_intrinsic,
    make_constant,
)


def _emit_hash(builder: Any, key: Any, count: int) -> Any:
    """Emit MurmurHash3's finaliser of the `count` consecutive integers from `key`."""
    int_type = ir.VectorType(INT32, count)
    hashed = builder.add(emit_splat(builder, key, count), int_type(list(range(count))))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        hashed = builder.mul(builder.xor(hashed, builder.lshr(hashed, int_type(shift))), int_type(factor))
    return hashed


@ir_intrinsic(types.void, *[types.int64] * 3, types.uint32, types.uint32, types.float32, *[tuple] * 4)
def _drop_elements(
    builder: Any, x: Any, residual: Any, out: Any, key: Any, threshold: Any, scale: Any,
    count: int, x_item_size: int, out_item_size: int, has_residual: int,
) -> None:  # fmt: skip
    """Of `count` elements, zero those whose hash is below `threshold`, scale the rest and add `residual`."""
    mask = builder.icmp_unsigned(">=", _emit_hash(builder, key, count), emit_splat(builder, threshold, count))
    scaled = builder.fmul(emit_load_floats(builder, x, count, x_item_size), emit_splat(builder, scale, count))
    result = builder.select(mask, scaled, ir.VectorType(FLOAT32, count)(0.0))
    if has_residual:
        result = builder.fadd(result, emit_load_floats(builder, residual, count, 4))
    emit_store_floats(builder, result, out, out_item_size)


@cache
def build_kernel(x_item_size: int, out_item_size: int, has_residual: bool) -> Any:
    """Build the kernel for contiguous tensors with these item sizes in bytes. A residual must be float32."""
    vector_width = make_constant(LANES)
    scalar_width = make_constant(1)
    x_dtype = make_constant(x_item_size)
    out_dtype = make_constant(out_item_size)
    residual_flag = make_constant(has_residual)

    @kernel
    def drop_rows(
        x: int, residual: int, out: int, width: int, p: float, seed: int, start: int, stop: int
    ) -> None:
        threshold = np.uint32(p * 2**32)
        scale = 1 / (1 - p)
        for row in range(start, stop):
            row_hash = np.uint64(seed + row) * np.uint64(0x9E3779B97F4A7C15)
            row_hash = (row_hash ^ (row_hash >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
            column = 0
            while column < width:
                index = row * width + column
                key = np.int64(row_hash >> np.uint64(32)) + column
                x_address = x + x_item_size * index
                residual_address = residual + 4 * index
                out_address = out + out_item_size * index
                if column + LANES <= width:
                    _drop_elements(
                        x_address, residual_address, out_address, key, threshold, scale,
                        vector_width, x_dtype, out_dtype, residual_flag,
                    )  # fmt: skip
                    column += LANES
                else:
                    _drop_elements(
                        x_address, residual_address, out_address, key, threshold, scale,
                        scalar_width, x_dtype, out_dtype, residual_flag,
                    )  # fmt: skip
                    column += 1

    return drop_rows
