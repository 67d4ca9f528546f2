"""Fused attention over ranges, forward and backward, for one thread's chunk of query positions.

    for each block of up to BLOCK_SIZE consecutive queries:
        for each head:
            gather the block's queries, and the keys and values that they span, into contiguous scratch
            for each tile of LANES queries, one in each lane of a vector:
                compute scores over the union of the tile's ranges, masking keys outside a lane's range
                multiply the weights by the values
            scatter the results

Only one tile's weights exist at a time. Between its products, a tile prefetches its part of the rows that
will be gathered or scattered next.

A masked weight is zero, but zero times NaN is NaN. So a block that contains a NaN, an infinity or a number
that could overflow uses tiles of one query, which never combines a query with a key outside its range.
"""

import numpy as np

from cograph.ops.cpu.compiler import kernel, subroutine
from cograph.ops.cpu.plan import Plan, find_block_stop
from cograph.ops.cpu.products import GROUP_SIZE, add_to_keys, add_to_queries, compute_scores, pack_tile
from cograph.ops.cpu.rows import (
    TensorView,
    copy_memory,
    gather_rows,
    is_bounded,
    prefetch_rows,
    scale_row,
    scatter_rows,
    zero_memory,
)
from cograph.ops.cpu.scratch import KEY_PADDING, partition_scratch
from cograph.ops.cpu.softmax import SUM_CHUNK_SIZE, backpropagate_softmax, compute_weights
from cograph.ops.cpu.vectors import LANES, VECTOR_BYTES, extract_lane


@subroutine
def _sum_weighted_rows(out: int, weights: int, rows: int, num_keys: int, head_groups: tuple) -> None:
    """Compute `out [LANES, D] = weights [num_keys, LANES].T @ rows [num_keys, D]`."""
    row_bytes = 4 * GROUP_SIZE * len(head_groups)
    zero_memory(out, LANES * row_bytes)
    for key in range(0, num_keys, SUM_CHUNK_SIZE):
        chunk_size = min(SUM_CHUNK_SIZE, num_keys - key)
        add_to_queries(out, weights + key * VECTOR_BYTES, rows + key * row_bytes, chunk_size, head_groups)


@kernel
def forward(
    q: TensorView, k: TensorView, v: TensorView, out: TensorView, num_heads: int, scale: float,
    head_groups: tuple, plan: Plan, chunk_start: int, chunk_stop: int, memory: np.ndarray,
) -> None:  # fmt: skip
    """Write `out` for the query positions from `chunk_start` to `chunk_stop`."""
    row_bytes = 4 * GROUP_SIZE * len(head_groups)
    scratch = partition_scratch(memory.ctypes.data, plan.capacity, row_bytes)
    query_order = plan.query_order
    key_order = plan.key_order
    start_address = plan.start.ctypes.data
    stop_address = plan.stop.ctypes.data

    block_start = chunk_start
    while block_start < chunk_stop:
        block_stop = find_block_stop(plan, block_start, chunk_stop)
        block_size = block_stop - block_start
        key_start = plan.start[block_start]
        key_stop = plan.stop[block_stop - 1]
        key_bytes = (key_stop - key_start) * row_bytes
        zero_memory(scratch.q + block_size * row_bytes, LANES * row_bytes)  # the last tile reads past the end
        zero_memory(scratch.k + key_bytes, KEY_PADDING * row_bytes)
        for head in range(num_heads):
            gather_rows(scratch.q, q, head, query_order, block_start, block_stop, head_groups)
            gather_rows(scratch.k, k, head, key_order, key_start, key_stop, head_groups)
            gather_rows(scratch.v, v, head, key_order, key_start, key_stop, head_groups)
            tile_size = LANES if is_bounded(scratch.v, key_bytes) else 1
            # The next gather is this block's next head, or else the next block's first head.
            next_head = head + 1 if head + 1 < num_heads else 0
            lookahead = 0 if head + 1 < num_heads else block_size

            for tile in range(block_start, block_stop, tile_size):
                first_key = plan.start[tile]
                num_keys = plan.stop[min(tile + tile_size, block_stop) - 1] - first_key
                query_offset = (tile - block_start) * row_bytes
                key_offset = (first_key - key_start) * row_bytes
                tile_out = scratch.result + query_offset

                prefetch_rows(q, next_head, query_order, tile + lookahead, head_groups)
                pack_tile(scratch.packed, scratch.q + query_offset, head_groups)
                inverse_sum = compute_weights(
                    scratch.weights, scratch.packed, scratch.k + key_offset, num_keys,
                    start_address + 8 * tile, stop_address + 8 * tile, first_key, scale, head_groups,
                )  # fmt: skip
                prefetch_rows(k, next_head, key_order, plan.stop[tile] + lookahead, head_groups)
                prefetch_rows(v, next_head, key_order, plan.stop[tile] + lookahead, head_groups)
                _sum_weighted_rows(tile_out, scratch.weights, scratch.v + key_offset, num_keys, head_groups)
                prefetch_rows(out, head, query_order, tile, head_groups)
                for lane in range(LANES):
                    scale_row(tile_out + lane * row_bytes, extract_lane(inverse_sum, lane), head_groups)

            scatter_rows(scratch.result, out, head, query_order, block_start, block_stop, head_groups)
        block_start = block_stop


@kernel
def backward(
    grad: TensorView, q: TensorView, k: TensorView, v: TensorView,
    dq: TensorView, dk: TensorView, dv: TensorView, num_heads: int, scale: float, head_groups: tuple,
    plan: Plan, chunk_start: int, chunk_stop: int, memory: np.ndarray, carry: np.ndarray,
) -> None:  # fmt: skip
    """Write `dq` for the query positions from `chunk_start` to `chunk_stop`, and their part of `dk` and `dv`.

    A block writes the keys from its first `start` to the next block's. Its contributions to later keys are
    passed on in `carry`, `[2, H, capacity, D]`. What remains there belongs to another thread's keys.
    """
    row_bytes = 4 * GROUP_SIZE * len(head_groups)
    scratch = partition_scratch(memory.ctypes.data, plan.capacity, row_bytes)
    query_order = plan.query_order
    key_order = plan.key_order
    start_address = plan.start.ctypes.data
    stop_address = plan.stop.ctypes.data
    carry_address = np.int64(carry.ctypes.data)

    carry_bytes = 0
    block_start = chunk_start
    while block_start < chunk_stop:
        block_stop = find_block_stop(plan, block_start, chunk_stop)
        block_size = block_stop - block_start
        key_start = plan.start[block_start]
        key_stop = plan.stop[block_stop - 1]
        next_key_start = plan.start[block_stop]
        complete_stop = min(key_stop, next_key_start)  # no later block contributes to the keys before this
        query_bytes = block_size * row_bytes
        key_bytes = (key_stop - key_start) * row_bytes
        complete_bytes = (complete_stop - key_start) * row_bytes
        zero_memory(scratch.q + query_bytes, LANES * row_bytes)  # the last tile reads past the end
        zero_memory(scratch.k + key_bytes, KEY_PADDING * row_bytes)
        for head in range(num_heads):
            gather_rows(scratch.q, q, head, query_order, block_start, block_stop, head_groups)
            gather_rows(scratch.grad, grad, head, query_order, block_start, block_stop, head_groups)
            gather_rows(scratch.k, k, head, key_order, key_start, key_stop, head_groups)
            gather_rows(scratch.v, v, head, key_order, key_start, key_stop, head_groups)
            has_bounded_queries = is_bounded(scratch.q, query_bytes) & is_bounded(scratch.grad, query_bytes)
            has_bounded_keys = is_bounded(scratch.k, key_bytes) & is_bounded(scratch.v, key_bytes)
            tile_size = LANES if has_bounded_queries & has_bounded_keys else 1
            next_head = head + 1 if head + 1 < num_heads else 0
            lookahead = 0 if head + 1 < num_heads else block_size
            key_gradients = (
                (scratch.dk, dk, carry_address + head * plan.capacity * row_bytes),
                (scratch.dv, dv, carry_address + (num_heads + head) * plan.capacity * row_bytes),
            )
            for accumulator, _, head_carry in key_gradients:
                copy_memory(accumulator, head_carry, carry_bytes)
                zero_memory(accumulator + carry_bytes, key_bytes - carry_bytes)

            for tile in range(block_start, block_stop, tile_size):
                first_key = plan.start[tile]
                num_queries = min(tile_size, block_stop - tile)
                num_keys = plan.stop[tile + num_queries - 1] - first_key
                query_offset = (tile - block_start) * row_bytes
                key_offset = (first_key - key_start) * row_bytes
                tile_q = scratch.q + query_offset
                tile_k = scratch.k + key_offset
                tile_grad = scratch.grad + query_offset

                prefetch_rows(q, next_head, query_order, tile + lookahead, head_groups)
                pack_tile(scratch.packed, tile_q, head_groups)
                inverse_sum = compute_weights(
                    scratch.weights, scratch.packed, tile_k, num_keys,
                    start_address + 8 * tile, stop_address + 8 * tile, first_key, scale, head_groups,
                )  # fmt: skip
                prefetch_rows(k, next_head, key_order, plan.stop[tile] + lookahead, head_groups)
                prefetch_rows(v, next_head, key_order, plan.stop[tile] + lookahead, head_groups)
                pack_tile(scratch.packed, tile_grad, head_groups)
                compute_scores(scratch.dscores, scratch.v + key_offset, scratch.packed, num_keys, head_groups)
                prefetch_rows(grad, next_head, query_order, tile + lookahead, head_groups)
                backpropagate_softmax(scratch.weights, scratch.dscores, num_keys, inverse_sum, scale)
                prefetch_rows(dq, head, query_order, tile, head_groups)
                _sum_weighted_rows(
                    scratch.result + query_offset, scratch.dscores, tile_k, num_keys, head_groups
                )
                prefetch_rows(dk, head, key_order, first_key, head_groups)
                add_to_keys(
                    scratch.dk + key_offset, scratch.dscores, tile_q, num_keys, num_queries, head_groups
                )
                prefetch_rows(dv, head, key_order, first_key, head_groups)
                add_to_keys(
                    scratch.dv + key_offset, scratch.weights, tile_grad, num_keys, num_queries, head_groups
                )

            scatter_rows(scratch.result, dq, head, query_order, block_start, block_stop, head_groups)
            for accumulator, gradient, head_carry in key_gradients:
                scatter_rows(accumulator, gradient, head, key_order, key_start, complete_stop, head_groups)
                copy_memory(head_carry, accumulator + complete_bytes, key_bytes - complete_bytes)
                for unused_key in range(key_stop, next_key_start):
                    zero_memory(accumulator, row_bytes)
                    scatter_rows(
                        accumulator, gradient, head, key_order, unused_key, unused_key + 1, head_groups
                    )
        block_start = block_stop
        carry_bytes = key_bytes - complete_bytes
