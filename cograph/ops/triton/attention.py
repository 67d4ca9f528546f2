"""The Triton backend of attention over ranges: it launches the kernels, and never synchronises."""

from functools import cache

import torch
import triton
from torch import Tensor

from cograph.errors import InputError
from cograph.ops.ranges import Ranges
from cograph.ops.triton import MAX_HEAD_SIZE, supports_attention
from cograph.ops.triton.backward import key_gradients_kernel, query_gradients_kernel
from cograph.ops.triton.forward import forward_kernel
from cograph.ops.triton.tuning import Tiling, Tilings, get_default_tilings

MAX_ROWS = 2**31 - 2**12  # positions are int32, and tiles extend past the last one


def forward(
    q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, tilings: Tilings | None = None
) -> tuple[Tensor, Tensor]:
    """Return the output `[Nq, H, D]` and the log-sum-exp of the scores `[Nq, H]`, 0 for an empty range."""
    num_queries, num_heads, head_size = q.shape
    num_keys = k.size(0)
    if not (supports_attention(q) or triton.knobs.runtime.interpret):
        raise InputError(
            f"backend='triton' supports float32, bfloat16 or float16 heads of up to {MAX_HEAD_SIZE} channels "
            f"on NVIDIA Ampere or later; got {q.dtype} heads of {head_size} on {q.device}. "
            "Use backend='tiles'."
        )
    if max(num_queries, num_keys) > MAX_ROWS:
        raise InputError(
            f"Attention on CUDA supports at most {MAX_ROWS:,} rows; got {num_queries:,} queries and "
            f"{num_keys:,} keys. Use smaller batches."
        )
    out = q.new_empty(q.shape)
    lse = q.new_empty((num_queries, num_heads), dtype=torch.float32)
    q, k, v = map(_make_rows_contiguous, (q, k, v))
    tiling = (tilings or get_default_tilings(q.dtype, head_size)).forward
    with torch.cuda.device_of(q):
        forward_kernel[(_count_tiles(num_queries, tiling.queries) * num_heads,)](
            q, k, v, out, lse, *_make_ranges_contiguous(ranges),
            q.stride(0), k.stride(0), v.stride(0), num_queries, num_keys,
            **_get_launch_options(tiling, num_heads, head_size),
        )  # fmt: skip
    return out, lse


def backward(
    grad_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    ranges: Ranges,
    dq: Tensor,
    dk: Tensor,
    dv: Tensor,
    tilings: Tilings | None = None,
) -> None:
    """Overwrite `dq`, `dk` and `dv` with the gradients, given the `out` and `lse` that `forward` returned."""
    num_queries, num_heads, head_size = q.shape
    num_keys = k.size(0)
    targets = dq, dk, dv
    q, k, v, grad_out, dq, dk, dv = map(_make_rows_contiguous, (q, k, v, grad_out, dq, dk, dv))
    out = out.contiguous()
    lse = lse.contiguous()
    _, query_tiling, key_tiling = tilings or get_default_tilings(q.dtype, head_size)
    stats = lse.new_empty((num_heads, num_queries, 2))
    query_ranges = q.new_empty((2, num_keys), dtype=torch.int32)
    start, stop, *orders = _make_ranges_contiguous(ranges)
    strides = q.stride(0), k.stride(0), v.stride(0), grad_out.stride(0)
    with torch.cuda.device_of(q):
        query_gradients_kernel[(_count_tiles(num_queries, query_tiling.queries) * num_heads,)](
            q, k, v, out, grad_out, lse, dq, stats, query_ranges, start, stop, *orders,
            *strides, dq.stride(0), num_queries, num_keys,
            **_get_launch_options(query_tiling, num_heads, head_size),
        )  # fmt: skip
        key_gradients_kernel[(_count_tiles(num_keys, key_tiling.keys) * num_heads,)](
            q, k, v, grad_out, dk, dv, stats, query_ranges, *orders,
            *strides, dk.stride(0), dv.stride(0), num_queries, num_keys,
            **_get_launch_options(key_tiling, num_heads, head_size),
        )  # fmt: skip
    for target, gradient in zip(targets, (dq, dk, dv), strict=True):
        if gradient is not target:
            target.copy_(gradient)


def _count_tiles(num_rows: int, tile_size: int) -> int:
    return (num_rows + tile_size - 1) // tile_size


def _make_rows_contiguous(x: Tensor) -> Tensor:
    """Copy `x`, `[N, H, D]`, unless each row is contiguous. The kernels accept any stride between rows."""
    return x if x.stride()[1:] == (x.size(2), 1) else x.clone(memory_format=torch.contiguous_format)


def _make_ranges_contiguous(ranges: Ranges) -> list[Tensor | None]:
    return [None if column is None else column.contiguous() for column in ranges]


@cache
def _get_launch_options(tiling: Tiling, num_heads: int, head_size: int) -> dict[str, int]:
    """Return a kernel's compile-time constants and compiler options."""
    return {
        "NUM_HEADS": num_heads,
        "HEAD_SIZE": head_size,
        "BLOCK_D": max(16, 1 << (head_size - 1).bit_length()),  # tensor cores need a power of two from 16
        "BLOCK_Q": tiling.queries,
        "BLOCK_K": tiling.keys,
        "num_warps": tiling.warps,
        "num_stages": tiling.stages,
        "enable_fp_fusion": True,
    }
