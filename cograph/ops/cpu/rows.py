"""Gather, scatter and prefetch of one head's rows, between a strided tensor and contiguous float32 scratch.

Each loops over the positions of a permutation `order`, and converts a row `GROUP_SIZE` channels at a time.
`head_groups` is the number of channel groups in a head, encoded by `make_constant`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from cograph.ops.cpu.compiler import subroutine
from cograph.ops.cpu.products import GROUP_SIZE
from cograph.ops.cpu.vectors import (
    ABS_MASK,
    FLOAT32,
    INT32,
    INT64,
    LANES,
    emit_load,
    emit_load_floats,
    emit_splat,
    emit_store,
    emit_store_floats,
    ir_intrinsic,
)

_FLOAT_GROUP = ir.VectorType(FLOAT32, GROUP_SIZE)
_INT_GROUP = ir.VectorType(INT32, GROUP_SIZE)
_GROUP_BYTES = 4 * GROUP_SIZE
_CACHE_LINE_BYTES = 64
_MAX_MAGNITUDE_BITS = int(np.float32(1e15).view(np.int32))  # dot products of smaller numbers cannot overflow


class TensorView(NamedTuple):
    """A float32 or bfloat16 tensor `[N, H, D]` with adjacent channels. Strides and sizes are in bytes."""

    address: int
    row_stride: int
    head_stride: int
    item_size: int


def _emit_group_loops(
    builder: Any, num_groups: int, item_size: Any, row: Any, scratch: Any
) -> Iterator[tuple[int, Any, Any]]:
    """Emit a loop over a row's channel groups for each dtype, in a branch on the runtime `item_size`.

    Yields:
        Inside each loop, its constant item size and the group's addresses in `row` and in `scratch`.
    """
    with builder.if_else(builder.icmp_signed("==", item_size, INT64(2)), likely=False) as branches:
        for branch, size in zip(branches, (2, 4), strict=True):
            with branch, cgutils.for_range(builder, INT64(num_groups)) as loop:
                row_group = builder.add(row, builder.mul(loop.index, INT64(GROUP_SIZE * size)))
                scratch_group = builder.add(scratch, builder.mul(loop.index, INT64(_GROUP_BYTES)))
                yield size, row_group, scratch_group


@ir_intrinsic(types.void, types.int64, types.int64, types.int64, tuple)
def _read_row(builder: Any, scratch: Any, row: Any, item_size: Any, num_groups: int) -> None:
    for size, source, target in _emit_group_loops(builder, num_groups, item_size, row, scratch):
        emit_store(builder, emit_load_floats(builder, source, GROUP_SIZE, size), target)


@ir_intrinsic(types.void, types.int64, types.int64, types.int64, tuple)
def _write_row(builder: Any, row: Any, scratch: Any, item_size: Any, num_groups: int) -> None:
    for size, target, source in _emit_group_loops(builder, num_groups, item_size, row, scratch):
        emit_store_floats(builder, emit_load(builder, _FLOAT_GROUP, source), target, size)


@ir_intrinsic(types.boolean, types.int64, types.int64)
def is_bounded(builder: Any, address: Any, num_bytes: Any) -> Any:
    """Return whether all floats in `num_bytes` from `address` are finite and at most 1e15 in magnitude."""
    max_bits = cgutils.alloca_once_value(builder, _INT_GROUP(0))
    with cgutils.for_range_slice(builder, INT64(0), num_bytes, INT64(_GROUP_BYTES)) as (offset, _):
        bits = builder.and_(
            emit_load(builder, _INT_GROUP, builder.add(address, offset)), _INT_GROUP(ABS_MASK)
        )
        previous = builder.load(max_bits)
        builder.store(builder.select(builder.icmp_signed(">", bits, previous), bits, previous), max_bits)
    is_too_large = builder.icmp_signed(">", builder.load(max_bits), _INT_GROUP(_MAX_MAGNITUDE_BITS))
    lane_bits = builder.bitcast(is_too_large, ir.IntType(GROUP_SIZE))
    return builder.icmp_unsigned("==", lane_bits, lane_bits.type(0))


@ir_intrinsic(types.void, types.int64, types.int64)
def zero_memory(builder: Any, address: Any, num_bytes: Any) -> None:
    """Set `num_bytes` from `address` to zero."""
    cgutils.memset(builder, builder.inttoptr(address, cgutils.voidptr_t), num_bytes, 0)


@ir_intrinsic(types.void, types.int64, types.int64, types.int64)
def copy_memory(builder: Any, target: Any, source: Any, num_bytes: Any) -> None:
    """Copy `num_bytes` from `source` to `target`, which must not overlap."""
    target_pointer = builder.inttoptr(target, cgutils.voidptr_t)
    source_pointer = builder.inttoptr(source, cgutils.voidptr_t)
    cgutils.raw_memcpy(builder, target_pointer, source_pointer, num_bytes, 1)


@ir_intrinsic(types.void, types.int64, types.float32, tuple)
def scale_row(builder: Any, row: Any, factor: Any, num_groups: int) -> None:
    """Multiply the scratch row at address `row` by `factor`, in place."""
    factors = emit_splat(builder, factor, GROUP_SIZE)
    for offset in range(0, _GROUP_BYTES * num_groups, _GROUP_BYTES):
        emit_store(builder, builder.fmul(emit_load(builder, _FLOAT_GROUP, row, offset), factors), row, offset)


@ir_intrinsic(types.void, types.int64, tuple)
def _prefetch_row(builder: Any, row: Any, num_groups: int) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
    prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for offset in range(0, _GROUP_BYTES * num_groups, _CACHE_LINE_BYTES):
        cache_line = builder.inttoptr(builder.add(row, INT64(offset)), cgutils.voidptr_t)
        builder.call(prefetch, [cache_line, INT32(0), INT32(2), INT32(1)])  # for reading, into L2, as data


@subroutine
def prefetch_rows(tensor: TensorView, head: int, order: np.ndarray, start: int, head_groups: tuple) -> None:
    """Prefetch `head` of the rows `order[start : start + LANES]`."""
    if start + LANES <= len(order):
        base = tensor.address + head * tensor.head_stride
        for offset in range(LANES):
            _prefetch_row(base + order[np.uint64(start + offset)] * tensor.row_stride, head_groups)


@subroutine
def gather_rows(
    scratch: int, tensor: TensorView, head: int, order: np.ndarray, start: int, stop: int, head_groups: tuple
) -> None:
    """Copy `head` of the rows `order[start:stop]` to `scratch`."""
    base = tensor.address + head * tensor.head_stride
    for position in range(start, stop):
        _read_row(
            scratch, base + order[np.uint64(position)] * tensor.row_stride, tensor.item_size, head_groups
        )
        scratch += _GROUP_BYTES * len(head_groups)


@subroutine
def scatter_rows(
    scratch: int, tensor: TensorView, head: int, order: np.ndarray, start: int, stop: int, head_groups: tuple
) -> None:
    """Copy `scratch` to `head` of the rows `order[start:stop]`."""
    base = tensor.address + head * tensor.head_stride
    row_bytes = _GROUP_BYTES * len(head_groups)
    # A load can stall until the addresses of all earlier stores are known, so read `order` four rows ahead.
    while start + 4 <= stop:
        index = np.uint64(start)
        rows = (
            order[index],
            order[index + np.uint64(1)],
            order[index + np.uint64(2)],
            order[index + np.uint64(3)],
        )
        for i in range(4):
            _write_row(
                base + rows[i] * tensor.row_stride, scratch + i * row_bytes, tensor.item_size, head_groups
            )
        start += 4
        scratch += 4 * row_bytes
    for i in range(stop - start):
        target = base + order[start + i] * tensor.row_stride
        _write_row(target, scratch + i * row_bytes, tensor.item_size, head_groups)
