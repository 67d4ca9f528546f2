# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""The forward kernel of attention.

A program takes one head of `BLOCK_Q` consecutive queries, and loops over the union of their ranges `BLOCK_K`
keys at a time, with an online softmax in base 2. The heads of a tile are adjacent programs, so the rows that
they load are shared in the cache.
"""

import triton
import triton.language as tl

from cograph.ops.triton.tiles import (
    LOG2_E,
    load_ranges,
    load_rows,
    load_tile,
    mask_scores,
    matmul,
    store_tile,
)


@triton.jit(do_not_specialize=["num_queries", "num_keys"])
def forward_kernel(
    q, k, v, out, lse, start, stop, query_order, key_order,
    q_stride, k_stride, v_stride, num_queries, num_keys,
    NUM_HEADS: tl.constexpr, HEAD_SIZE: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Write `out` and `lse` for one head of `BLOCK_Q` queries."""
    head = tl.program_id(0) % NUM_HEADS
    tile = tl.program_id(0) // NUM_HEADS
    queries = tile * BLOCK_Q + tl.arange(0, BLOCK_Q)
    query_rows = load_rows(query_order, queries, num_queries, num_queries)
    query = load_tile(q, query_rows, q_stride, head, HEAD_SIZE, BLOCK_D)
    starts, stops, union_start, union_stop = load_ranges(start, stop, queries, num_queries, num_keys)

    # The initial maximum is finite, so a query whose keys are all masked so far never computes inf - inf.
    row_max = tl.full([BLOCK_Q], -1e38, tl.float32)
    row_sum = tl.zeros([BLOCK_Q], tl.float32)
    accumulator = tl.zeros([BLOCK_Q, BLOCK_D], tl.float32)
    for offset in range(union_start, union_stop, BLOCK_K):
        key_rows = load_rows(key_order, offset + tl.arange(0, BLOCK_K), union_stop, num_keys)
        key = load_tile(k, key_rows, k_stride, head, HEAD_SIZE, BLOCK_D)
        value = load_tile(v, key_rows, v_stride, head, HEAD_SIZE, BLOCK_D)
        scores = mask_scores(matmul(query, tl.trans(key)), starts, stops, offset)
        new_max = tl.maximum(row_max, tl.max(scores, 1) * (LOG2_E * HEAD_SIZE**-0.5))
        correction = tl.exp2(row_max - new_max)
        weights = tl.exp2(scores * (LOG2_E * HEAD_SIZE**-0.5) - new_max[:, None])
        row_sum = row_sum * correction + tl.sum(weights, 1)
        accumulator = matmul(weights, value, accumulator * correction[:, None])
        row_max = new_max

    row_sum = tl.where(starts < stops, row_sum, 1.0)
    output = accumulator * (1.0 / row_sum)[:, None]
    store_tile(out, output, query_rows, NUM_HEADS * HEAD_SIZE, queries < num_queries, head, HEAD_SIZE)
    log_sum = tl.where(starts < stops, (row_max + tl.log2(row_sum)) * (1 / LOG2_E), 0.0)
    tl.store(lse + query_rows.to(tl.int64) * NUM_HEADS + head, log_sum, mask=queries < num_queries)

    # A masked weight is zero, but zero times NaN is NaN. A tile with a NaN is recomputed one query at a time,
    # so that a non-finite value affects only the queries whose ranges contain it.
    if tl.max((accumulator != accumulator).to(tl.int32)) > 0:
        tl.debug_barrier()  # other threads stored `out` and `lse`
        for index in range(tile * BLOCK_Q, tl.minimum((tile + 1) * BLOCK_Q, num_queries)):
            position = index + tl.arange(0, 1)
            row = load_rows(query_order, position, num_queries, num_queries)
            _, _, key_start, key_stop = load_ranges(start, stop, position, num_queries, num_keys)
            q_row = load_tile(q, row, q_stride, head, HEAD_SIZE, BLOCK_D).to(tl.float32) * HEAD_SIZE**-0.5
            row_lse = tl.load(lse + row.to(tl.int64) * NUM_HEADS + head)
            out_row = tl.zeros([1, BLOCK_D], tl.float32)
            for key_position in range(key_start, key_stop):
                key_row = load_rows(key_order, key_position + tl.arange(0, 1), key_stop, num_keys)
                score = tl.sum(q_row * load_tile(k, key_row, k_stride, head, HEAD_SIZE, BLOCK_D), 1)
                weight = tl.exp(score - row_lse)[:, None]
                out_row += weight * load_tile(v, key_row, v_stride, head, HEAD_SIZE, BLOCK_D)
            store_tile(out, out_row, row, NUM_HEADS * HEAD_SIZE, position < num_queries, head, HEAD_SIZE)
