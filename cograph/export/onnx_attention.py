"""Attention over ranges in ONNX operators.

Consecutive queries form a tile, which attends to the union of their ranges under a mask. All tiles are padded
to the widest union, and a loop takes as many at a time as keep the scores within `MAX_SCORES`.
"""

import numpy as np
from onnxscript import FLOAT, INT64, graph, script
from onnxscript import opset18 as op

from cograph.export.onnx_ops import Value, get_size, make_constant, make_range, restore_order

TILE_SIZE = 16  # queries
MAX_SCORES = 2**20  # of one head in one iteration
MASK_PENALTY = 1e25  # for each position outside the range


def translate_attention(
    q: Value,
    k: Value,
    v: Value,
    start: Value,
    stop: Value,
    query_order: Value | None,
    key_order: Value | None,
) -> Value:
    """Return the `[Nq, H, D]` output of `cograph.ops.attend`, for at least one query and one key."""
    query_count = get_size(start)
    tile_count = _divide_up(query_count, TILE_SIZE)
    tile_first = op.Mul(make_range(tile_count), TILE_SIZE)
    tile_last = op.Min(op.Add(tile_first, TILE_SIZE - 1), op.Sub(query_count, 1))
    width = op.Max(op.ReduceMax(op.Sub(op.Gather(stop, tile_last), op.Gather(start, tile_first))), 1)
    step_count = op.Min(_divide_up(op.Mul(tile_count, width), MAX_SCORES // TILE_SIZE), tile_count)
    shape = op.Concat(
        step_count, _divide_up(tile_count, step_count), make_constant([TILE_SIZE], np.int64), axis=0
    )
    # [steps, tiles, TILE_SIZE], in which the padding repeats the last query.
    position = op.Reshape(op.Min(make_range(op.ReduceProd(shape)), op.Sub(query_count, 1)), shape)

    tile_start = op.Gather(start, op.Gather(position, [0], axis=2))
    if key_order is not None:
        k = op.Gather(k, key_order)
        v = op.Gather(v, key_order)
    query_row = position if query_order is None else op.Gather(query_order, position)
    first_offset, last_offset = (
        op.Unsqueeze(op.Cast(op.Sub(op.Gather(bound, position), tile_start), to=FLOAT.dtype), [3])
        for bound in (start, op.Sub(stop, 1))
    )
    head_channels = op.Cast(get_size(q, 2), to=FLOAT.dtype)
    inputs = (op.Transpose(x, perm=[1, 0, 2]) for x in (op.Div(q, op.Sqrt(head_channels)), k, v))
    constants = make_range(width), op.Sub(get_size(k), 1), make_constant(MASK_PENALTY, np.float32)
    out = _attend_tiles(*inputs, query_row, tile_start, first_offset, last_offset, *constants)

    out = op.Reshape(out, op.Concat(make_constant([-1], np.int64), op.Shape(q, start=1), axis=0))
    index = make_range(query_count)
    is_nonempty = op.Unsqueeze(op.Cast(op.Greater(stop, start), to=FLOAT.dtype), [1, 2])
    out = op.Mul(op.Slice(out, [0], query_count), is_nonempty)
    return out if query_order is None else op.Gather(out, restore_order(index, query_order))


@script()
def _attend_tiles(
    q: FLOAT,
    k: FLOAT,
    v: FLOAT,
    query_rows: INT64,
    tile_starts: INT64,
    first_offsets: FLOAT,
    last_offsets: FLOAT,
    key_offset: INT64,
    last_key: INT64,
    penalty: FLOAT,
) -> FLOAT:
    """Map `[H, N, D]` inputs to `[steps, tiles, TILE_SIZE, H, D]`."""

    @graph()
    def attend_step(query_row, tile_start, first_offset, last_offset):  # type: ignore[no-untyped-def]
        key_row = op.Min(tile_start + key_offset, last_key)
        keys = op.Transpose(op.Gather(k, key_row, axis=1), perm=[0, 1, 3, 2])
        scores = op.MatMul(op.Gather(q, query_row, axis=1), keys)
        offset = op.CastLike(key_offset, scores)
        excess = op.Relu(op.Max(first_offset - offset, offset - last_offset))  # positive outside the range
        weights = op.Softmax(scores - excess * penalty, axis=-1)
        return op.Transpose(op.MatMul(weights, op.Gather(v, key_row, axis=1)), perm=[1, 2, 0, 3])

    return op.Scan(query_rows, tile_starts, first_offsets, last_offsets, body=attend_step, num_scan_inputs=4)


def _divide_up(numerator: Value, denominator: Value) -> Value:
    """Return the ceiling of the quotient of positive integers."""
    return op.Add(op.Div(op.Sub(numerator, 1), denominator), 1)
