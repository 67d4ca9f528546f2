# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""Loads, stores and products of `[rows, BLOCK_D]` tiles, used by all attention kernels.

`BLOCK_D` is the head size padded to a power of two. A position indexes a relation's order, and a row indexes
a tensor. Every value read from the ranges is clamped here, so invalid ranges give wrong numbers but no
out-of-bounds access, and no load needs a row mask.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def load_rows(order, positions, end, num_rows):
    """Return `order[positions]`, clamped below `num_rows`. Positions from `end` on are read as `end - 1`."""
    rows = tl.minimum(positions, end - 1)
    if order is not None:
        rows = tl.minimum(tl.load(order + rows).to(tl.uint32), (num_rows - 1).to(tl.uint32)).to(tl.int32)
    return rows


@triton.jit
def load_ranges(start, stop, positions, num_ranges, limit):
    """Return the ranges at `positions`, clamped to `[0, limit]`, and the shortest range that covers them."""
    starts = tl.load(start + positions, mask=positions < num_ranges, other=0)
    stops = tl.load(stop + positions, mask=positions < num_ranges, other=0)
    starts = tl.minimum(tl.maximum(starts, 0), limit).to(tl.int32)
    stops = tl.minimum(tl.maximum(stops, 0), limit).to(tl.int32)
    union_start = tl.min(tl.where(starts < stops, starts, limit), 0)
    union_stop = tl.max(tl.where(starts < stops, stops, 0), 0)
    return starts, stops, union_start, union_stop


@triton.jit
def mask_scores(scores, starts, stops, offset):
    """Set `scores` to minus infinity outside each row's range. The first column is position `offset`."""
    columns = tl.arange(0, scores.shape[1])[None, :]
    # Unsigned, so that one comparison tests both ends.
    index_in_range = (columns + (offset - starts)[:, None]).to(tl.uint32)
    mask = index_in_range < tl.maximum(stops - starts, 0).to(tl.uint32)[:, None]
    return tl.where(mask, scores, float("-inf"))


@triton.jit
def load_tile(base, rows, stride, head, HEAD_SIZE: tl.constexpr, BLOCK_D: tl.constexpr):
    """Load one head of `rows`, with its channels zero-padded to `BLOCK_D`."""
    channels = tl.arange(0, BLOCK_D)[None, :]
    pointers = base + head * HEAD_SIZE + channels + rows[:, None].to(tl.int64) * stride
    return (
        tl.load(pointers, mask=channels < HEAD_SIZE, other=0.0) if HEAD_SIZE < BLOCK_D else tl.load(pointers)
    )


@triton.jit
def store_tile(base, tile, rows, stride, row_mask, head, HEAD_SIZE: tl.constexpr):
    """Store `tile` to one head of the `rows` in `row_mask`, without its padding."""
    channels = tl.arange(0, tile.shape[1])[None, :]
    pointers = base + head * HEAD_SIZE + channels + rows[:, None].to(tl.int64) * stride
    tl.store(pointers, tile.to(base.dtype.element_ty), mask=row_mask[:, None] & (channels < HEAD_SIZE))


@triton.jit
def _split_tf32(x):
    """Return the nearest TF32 number and the remainder.

    Triton's "tf32x3" takes twice as long, because it also handles infinities.
    """
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def matmul(a, b, accumulator=None):
    """Compute `accumulator + a @ b` on tensor cores in the dtype of `b`, float32 as three TF32 products."""
    if b.dtype == tl.float32:
        a_high, a_low = _split_tf32(a)
        b_high, b_low = _split_tf32(b)
        result = tl.dot(a_low, b_high, input_precision="tf32")
        result = tl.dot(a_high, b_low, result, input_precision="tf32")
        result = tl.dot(a_high, b_high, result, input_precision="tf32")
        if accumulator is not None:
            result += accumulator  # tensor cores truncate as they add, which would bias a long sum
    else:
        result = tl.dot(a.to(b.dtype), b, accumulator)
    return result
