"""Micro-kernels for the small matrix products of attention and convolution.

Each product loops over blocks of up to 8 output rows, whose accumulators stay in registers while the inner
loop runs over the reduction dimension.

All matrices are contiguous float32, passed by address. The channel count `D` is `GROUP_SIZE * num_groups`.
Kernels pass `num_groups` as a tuple from `make_constant`, so `D` is a constant in the compiled code.
"""

from collections.abc import Callable
from math import gcd
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from cograph.ops.cpu.vectors import (
    FLOAT32,
    FLOAT64,
    FLOATS_PER_REGISTER,
    INT64,
    LANES,
    NUM_REGISTERS,
    emit_load,
    emit_multiply_add,
    emit_shuffle,
    emit_splat,
    emit_store,
    ir_intrinsic,
    vector_type,
)

GROUP_SIZE = 8  # channel counts are multiples of this
_ADDRESS = _COUNT = types.int64

# Dot products take two channels at a time, which halves the loads. A tile's rows are packed as
# [D / 2, LANES, 2], with the lanes in this order, so that summing each pair crosses no 128-bit boundary.
_PACKED_LANE_ORDER = sorted(range(LANES), key=lambda lane: lane % 4 // 2)


def _emit_advance(builder: Any, address: Any, index: Any, stride: int) -> Any:
    """Emit the address `index * stride` floats after `address`."""
    return builder.add(address, builder.mul(index, INT64(4 * stride)))


def _emit_row_blocks(
    builder: Any, num_rows: Any, width: int, min_height: int, emit_block: Callable[[Any, int], None]
) -> None:
    """Call `emit_block(row, height)` for blocks of rows whose `width` accumulators fill half the registers.

    The remaining rows are covered by blocks of halving height, down to `min_height`.
    """
    registers_per_row = -(-width // FLOATS_PER_REGISTER)
    height = max(1, min(8, NUM_REGISTERS // 2 // registers_per_row))
    full_blocks_end = builder.and_(num_rows, INT64(-height))
    with cgutils.for_range_slice(builder, INT64(0), full_blocks_end, INT64(height)) as (row, _):
        emit_block(row, height)
    height //= 2
    while height >= min_height:
        with builder.if_then(builder.icmp_unsigned("!=", builder.and_(num_rows, INT64(height)), INT64(0))):
            emit_block(builder.and_(num_rows, INT64(-2 * height)), height)
        height //= 2


def _emit_scores(
    builder: Any, scores: Any, keys: Any, packed: Any, num_keys: Any, num_groups: int, shift: Any
) -> None:
    """Emit `compute_scores`, or `compute_scores_float64` if `shift` is not None."""
    head_size = GROUP_SIZE * num_groups
    pairs_type = ir.VectorType(FLOAT32, 2 * LANES)
    accumulator_type = pairs_type if shift is None else ir.VectorType(FLOAT64, 2 * LANES)

    def emit_promote(x: Any) -> Any:
        return x if shift is None else builder.fpext(x, ir.VectorType(FLOAT64, x.type.count))

    def emit_block(row: Any, height: int) -> None:
        accumulators = [cgutils.alloca_once_value(builder, accumulator_type(0.0)) for _ in range(height)]
        with cgutils.for_range(builder, INT64(head_size // 2)) as loop:
            key_address = _emit_advance(builder, _emit_advance(builder, keys, row, head_size), loop.index, 2)
            packed_address = _emit_advance(builder, packed, loop.index, 2 * LANES)
            query_pairs = emit_promote(emit_load(builder, pairs_type, packed_address))
            for i, accumulator in enumerate(accumulators):
                key_pair = emit_load(builder, FLOAT64, key_address, 4 * i * head_size)  # two float32
                key_pairs = emit_promote(builder.bitcast(emit_splat(builder, key_pair), pairs_type))
                total = emit_multiply_add(builder, key_pairs, query_pairs, builder.load(accumulator))
                builder.store(total, accumulator)
        even_indices = [2 * _PACKED_LANE_ORDER.index(lane) for lane in range(LANES)]
        for i, total in enumerate(map(builder.load, accumulators)):
            even_sums = emit_shuffle(builder, total, total, even_indices)
            odd_sums = emit_shuffle(builder, total, total, [index + 1 for index in even_indices])
            result = builder.fadd(even_sums, odd_sums)
            if shift is not None:
                result = builder.fptrunc(builder.fsub(result, emit_promote(shift)), shift.type)
            emit_store(builder, result, _emit_advance(builder, scores, row, LANES), 4 * i * LANES)

    padded_num_keys = builder.and_(builder.add(num_keys, INT64(3)), INT64(-4))
    accumulator_width = (2 if shift is None else 4) * LANES  # in float32 elements
    _emit_row_blocks(builder, padded_num_keys, accumulator_width, 4, emit_block)


@ir_intrinsic(types.void, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, tuple)
def compute_scores(builder: Any, scores: Any, keys: Any, packed: Any, num_keys: Any, num_groups: int) -> None:
    """Compute `scores [num_keys, LANES] = keys [num_keys, D] @ rows.T`, given `packed` from `pack_tile`.

    `num_keys` is rounded up to a multiple of 4.
    """
    _emit_scores(builder, scores, keys, packed, num_keys, num_groups, None)


@ir_intrinsic(types.void, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, vector_type, tuple)
def compute_scores_float64(
    builder: Any, scores: Any, keys: Any, packed: Any, num_keys: Any, shift: Any, num_groups: int
) -> None:
    """Compute the scores in float64, and subtract `shift` before rounding them to float32."""
    _emit_scores(builder, scores, keys, packed, num_keys, num_groups, shift)


@ir_intrinsic(types.void, _ADDRESS, _ADDRESS, tuple)
def pack_tile(builder: Any, packed: Any, rows: Any, num_groups: int) -> None:
    """Pack `rows [LANES, D]` as `[D / 2, LANES, 2]`, by transposing 4 × 4 blocks of channel pairs."""
    four_pairs_type = ir.VectorType(FLOAT64, 4)
    row_bytes = 4 * GROUP_SIZE * num_groups
    with cgutils.for_range(builder, INT64(num_groups)) as loop:
        source = _emit_advance(builder, rows, loop.index, GROUP_SIZE)
        target = _emit_advance(builder, packed, loop.index, GROUP_SIZE * LANES)
        for first_lane in range(0, LANES, 4):
            lanes = _PACKED_LANE_ORDER[first_lane : first_lane + 4]
            block = [emit_load(builder, four_pairs_type, source, row_bytes * lane) for lane in lanes]
            for bit, indices in ((2, [0, 1, 4, 5]), (1, [0, 4, 2, 6])):
                block = [
                    emit_shuffle(builder, block[i & ~bit], block[i | bit], [j + (i & bit) for j in indices])
                    for i in range(4)
                ]
            for i, column in enumerate(block):
                emit_store(builder, column, target, 8 * (i * LANES + first_lane))


def _emit_addmm(
    builder: Any, c: Any, a: Any, b: Any, num_rows: Any, depth: Any, num_groups: int, strides: tuple[int, int]
) -> None:
    """Emit `c [num_rows, D] += a [num_rows, depth] @ b [depth, D]`, where `a` has `strides` in floats."""
    row_stride, depth_stride = strides
    num_channels = GROUP_SIZE * num_groups
    width = gcd(num_channels, 2 * FLOATS_PER_REGISTER)
    block_type = ir.VectorType(FLOAT32, width)

    def emit_block(row: Any, height: int) -> None:
        with cgutils.for_range_slice(builder, INT64(0), INT64(num_channels), INT64(width)) as (column, _):
            accumulators = [cgutils.alloca_once_value(builder, block_type(0.0)) for _ in range(height)]
            with cgutils.for_range(builder, depth) as loop:
                a_address = _emit_advance(builder, a, row, row_stride)
                a_address = _emit_advance(builder, a_address, loop.index, depth_stride)
                b_address = _emit_advance(builder, b, column, 1)
                b_address = _emit_advance(builder, b_address, loop.index, num_channels)
                b_row = emit_load(builder, block_type, b_address)
                for i, accumulator in enumerate(accumulators):
                    a_element = emit_load(builder, FLOAT32, a_address, 4 * i * row_stride)
                    factor = emit_splat(builder, a_element, width)
                    total = emit_multiply_add(builder, factor, b_row, builder.load(accumulator))
                    builder.store(total, accumulator)
            c_address = _emit_advance(builder, _emit_advance(builder, c, row, num_channels), column, 1)
            for i, total in enumerate(map(builder.load, accumulators)):
                previous = emit_load(builder, block_type, c_address, 4 * i * num_channels)
                emit_store(builder, builder.fadd(previous, total), c_address, 4 * i * num_channels)

    _emit_row_blocks(builder, num_rows, width, 1, emit_block)


@ir_intrinsic(types.void, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, tuple)
def add_to_queries(builder: Any, out: Any, weights: Any, values: Any, num_keys: Any, num_groups: int) -> None:
    """Compute `out [LANES, D] += weights [num_keys, LANES].T @ values [num_keys, D]`."""
    _emit_addmm(builder, out, weights, values, INT64(LANES), num_keys, num_groups, (1, LANES))


@ir_intrinsic(types.void, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, _COUNT, tuple)
def add_to_keys(
    builder: Any, out: Any, weights: Any, rows: Any, num_keys: Any, num_queries: Any, num_groups: int
) -> None:
    """Compute `out [num_keys, D] += weights [num_keys, :num_queries] @ rows [num_queries, D]`."""
    _emit_addmm(builder, out, weights, rows, num_keys, num_queries, num_groups, (LANES, 1))


@ir_intrinsic(types.void, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, _COUNT, tuple)
def convolve_block(
    builder: Any, out: Any, x: Any, weight: Any, num_rows: Any, window_length: Any, num_groups: int
) -> None:
    """Compute `out [num_rows, D] += windows @ weight [window_length, D]`.

    Window `i` is the `window_length` floats that start at row `i` of `x`.
    """
    _emit_addmm(builder, out, x, weight, num_rows, window_length, num_groups, (GROUP_SIZE * num_groups, 1))


@ir_intrinsic(types.void, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, _COUNT, tuple)
def correlate_block(
    builder: Any, out: Any, x: Any, rows: Any, num_rows: Any, window_length: Any, num_groups: int
) -> None:
    """Compute `out [window_length, D] += windows.T @ rows [num_rows, D]`, as in `convolve_block`."""
    _emit_addmm(builder, out, x, rows, window_length, num_rows, num_groups, (1, GROUP_SIZE * num_groups))
