# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""The two backward kernels of attention. Each gradient row has one writer, so they are deterministic.

The query kernel is tiled like the forward pass. Because `start` and `stop` never decrease, the queries that
attend to a key also form a range. So the key kernel takes one head of `BLOCK_K` consecutive keys, and loops
over the union of their ranges `BLOCK_Q` queries at a time. Neither needs atomics.

The query kernel writes two tensors for the key kernel, both indexed by position:

- `query_ranges`, `[2, Nk]`: the start and stop of each key's range of queries.
- `stats`, `[H, Nq, 2]`: each query's log-sum-exp in base 2, and its `delta = sum(out * grad_out)`.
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

_SEARCH_BLOCK = tl.constexpr(128)  # keys whose ranges one program searches for at a time


@triton.jit
def _search_sorted(sorted_values, size, keys):
    """Return how many of the `size` `sorted_values` are at most each key."""
    count = tl.zeros_like(keys)
    while size > 1:
        half = size // 2
        count += tl.where(tl.load(sorted_values + count + (half - 1)) <= keys, half, 0)
        size -= half
    return count + (tl.load(sorted_values + count) <= keys).to(tl.int32)


@triton.jit
def _transpose_ranges(query_ranges, start, stop, num_queries, num_keys):
    """Fill `query_ranges`, divided among the first programs. A separate launch would cost more."""
    for chunk in range(tl.program_id(0), tl.cdiv(num_keys, _SEARCH_BLOCK), tl.num_programs(0)):
        keys = chunk * _SEARCH_BLOCK + tl.arange(0, _SEARCH_BLOCK)
        tl.store(query_ranges + keys, _search_sorted(stop, num_queries, keys), mask=keys < num_keys)
        tl.store(
            query_ranges + num_keys + keys, _search_sorted(start, num_queries, keys), mask=keys < num_keys
        )


@triton.jit(do_not_specialize=["num_queries", "num_keys"])
def query_gradients_kernel(
    q, k, v, out, grad_out, lse, dq, stats, query_ranges, start, stop, query_order, key_order,
    q_stride, k_stride, v_stride, grad_stride, dq_stride, num_queries, num_keys,
    NUM_HEADS: tl.constexpr, HEAD_SIZE: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Write `dq` and `stats` for one head of `BLOCK_Q` queries, and a part of `query_ranges`."""
    _transpose_ranges(query_ranges, start, stop, num_queries, num_keys)

    head = tl.program_id(0) % NUM_HEADS
    queries = tl.program_id(0) // NUM_HEADS * BLOCK_Q + tl.arange(0, BLOCK_Q)
    query_rows = load_rows(query_order, queries, num_queries, num_queries)
    query = load_tile(q, query_rows, q_stride, head, HEAD_SIZE, BLOCK_D)
    grad = load_tile(grad_out, query_rows, grad_stride, head, HEAD_SIZE, BLOCK_D)
    output = load_tile(out, query_rows, NUM_HEADS * HEAD_SIZE, head, HEAD_SIZE, BLOCK_D)
    log2_sum = tl.load(lse + query_rows.to(tl.int64) * NUM_HEADS + head) * LOG2_E
    starts, stops, union_start, union_stop = load_ranges(start, stop, queries, num_queries, num_keys)
    delta = tl.sum(output.to(tl.float32) * grad.to(tl.float32), 1)
    stats += (head.to(tl.int64) * num_queries + queries) * 2
    tl.store(stats, log2_sum, mask=queries < num_queries)
    tl.store(stats + 1, delta, mask=queries < num_queries)

    dq_sum = tl.zeros([BLOCK_Q, BLOCK_D], tl.float32)
    for offset in range(union_start, union_stop, BLOCK_K):
        key_rows = load_rows(key_order, offset + tl.arange(0, BLOCK_K), union_stop, num_keys)
        key = load_tile(k, key_rows, k_stride, head, HEAD_SIZE, BLOCK_D)
        value = load_tile(v, key_rows, v_stride, head, HEAD_SIZE, BLOCK_D)
        scores = mask_scores(matmul(query, tl.trans(key)), starts, stops, offset)
        weights = tl.exp2(tl.fma(scores, LOG2_E * HEAD_SIZE**-0.5, -log2_sum[:, None]))
        dscores = weights * (matmul(grad, tl.trans(value)) - delta[:, None])
        dq_sum = matmul(dscores, key, dq_sum)
    store_tile(dq, dq_sum * HEAD_SIZE**-0.5, query_rows, dq_stride, queries < num_queries, head, HEAD_SIZE)


@triton.jit(do_not_specialize=["num_queries", "num_keys"])
def key_gradients_kernel(
    q, k, v, grad_out, dk, dv, stats, query_ranges, query_order, key_order,
    q_stride, k_stride, v_stride, grad_stride, dk_stride, dv_stride, num_queries, num_keys,
    NUM_HEADS: tl.constexpr, HEAD_SIZE: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Write `dk` and `dv` for one head of `BLOCK_K` keys."""
    head = tl.program_id(0) % NUM_HEADS
    keys = tl.program_id(0) // NUM_HEADS * BLOCK_K + tl.arange(0, BLOCK_K)
    key_rows = load_rows(key_order, keys, num_keys, num_keys)
    key = load_tile(k, key_rows, k_stride, head, HEAD_SIZE, BLOCK_D)
    value = load_tile(v, key_rows, v_stride, head, HEAD_SIZE, BLOCK_D)
    starts, stops, union_start, union_stop = load_ranges(
        query_ranges, query_ranges + num_keys, keys, num_keys, num_queries
    )
    stats += head.to(tl.int64) * num_queries * 2

    dk_sum = tl.zeros([BLOCK_K, BLOCK_D], tl.float32)
    dv_sum = tl.zeros([BLOCK_K, BLOCK_D], tl.float32)
    for offset in range(union_start, union_stop, BLOCK_Q):
        queries = tl.minimum(offset + tl.arange(0, BLOCK_Q), union_stop - 1)
        query_rows = load_rows(query_order, queries, union_stop, num_queries)
        query = load_tile(q, query_rows, q_stride, head, HEAD_SIZE, BLOCK_D)
        grad = load_tile(grad_out, query_rows, grad_stride, head, HEAD_SIZE, BLOCK_D)
        log2_sum = tl.load(stats + queries.to(tl.int64) * 2)
        delta = tl.load(stats + queries.to(tl.int64) * 2 + 1)
        scores = mask_scores(matmul(key, tl.trans(query)), starts, stops, offset)  # [BLOCK_K, BLOCK_Q]
        weights = tl.exp2(tl.fma(scores, LOG2_E * HEAD_SIZE**-0.5, -log2_sum[None, :]))
        dv_sum = matmul(weights, grad, dv_sum)
        dscores = weights * (matmul(value, tl.trans(grad)) - delta[None, :])
        dk_sum = matmul(dscores, query, dk_sum)
    store_tile(dk, dk_sum * HEAD_SIZE**-0.5, key_rows, dk_stride, keys < num_keys, head, HEAD_SIZE)
    store_tile(dv, dv_sum, key_rows, dv_stride, keys < num_keys, head, HEAD_SIZE)
