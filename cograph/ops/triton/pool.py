# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""Segment pooling on CUDA. A program takes a block of one segment's channels, and loops over its rows."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from cograph.ops.triton.launch import launch_kernel

_BLOCK_CHANNELS = tl.constexpr(32)
_LONG_SEGMENT_ROWS = 64  # above this mean length, a program has more rows and warps


class Pool(torch.autograd.Function):
    """`pool_segments`. As in torch, rows that tie for the maximum split its gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, ptr: Tensor) -> Tensor:
        """Return the `[S, 3, C]` means, maxima and last rows."""
        out = x.new_empty(ptr.size(0) - 1, 3, x.size(1))
        _run_kernel(pool_kernel, out.size(0), x, ptr, out)
        ctx.save_for_backward(x, ptr, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        """Return the gradient of `x`."""
        x, ptr, out = ctx.saved_tensors
        dx = torch.zeros_like(x)  # for the padding rows
        _run_kernel(pool_gradient_kernel, out.size(0), x, ptr, out, grad.contiguous(), dx)
        return dx, None


def _run_kernel(kernel: Any, num_segments: int, x: Tensor, *tensors: Tensor) -> None:
    num_rows, num_channels = x.shape
    is_long = num_rows > _LONG_SEGMENT_ROWS * num_segments
    grid = num_segments, triton.cdiv(num_channels, _BLOCK_CHANNELS.value)
    launch_kernel(
        kernel,
        grid,
        x,
        *tensors,
        num_channels,
        BLOCK_ROWS=128 if is_long else 16,
        num_warps=4 if is_long else 1,
    )


@triton.jit
def _get_block(offset, stop, channels, num_channels, BLOCK_ROWS: tl.constexpr):
    """Return the rows from `offset`, and the offsets and the mask of their elements."""
    rows = offset + tl.arange(0, BLOCK_ROWS).to(tl.int64)[:, None]
    mask = (rows < stop) & (channels < num_channels)[None, :]
    return rows, rows * num_channels + channels[None, :], mask


@triton.jit
def pool_kernel(x, ptr, out, num_channels, BLOCK_ROWS: tl.constexpr):
    """Write one segment's block of `out`."""
    segment = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * _BLOCK_CHANNELS + tl.arange(0, _BLOCK_CHANNELS)
    is_channel = channels < num_channels
    start = tl.load(ptr + segment)
    stop = tl.load(ptr + segment + 1)
    total = tl.zeros([BLOCK_ROWS, _BLOCK_CHANNELS], tl.float32)
    maximum = tl.full([BLOCK_ROWS, _BLOCK_CHANNELS], float("-inf"), tl.float32)
    for offset in range(start, stop, BLOCK_ROWS):
        _, offsets, mask = _get_block(offset, stop, channels, num_channels, BLOCK_ROWS)
        values = tl.load(x + offsets, mask=mask, other=0.0).to(tl.float32)
        total += values
        maximum = tl.where(mask & (values > maximum), values, maximum)
    has_last = channels < tl.where(start < stop, num_channels, 0)
    last = tl.load(x + (stop - 1) * num_channels + channels, mask=has_last, other=0.0)
    out += segment * 3 * num_channels + channels
    tl.store(out, tl.sum(total, 0) / tl.maximum(stop - start, 1).to(tl.float32), mask=is_channel)
    tl.store(out + num_channels, tl.where(has_last, tl.max(maximum, 0), 0.0), mask=is_channel)
    tl.store(out + 2 * num_channels, last, mask=is_channel)


@triton.jit
def pool_gradient_kernel(x, ptr, out, grad, dx, num_channels, BLOCK_ROWS: tl.constexpr):
    """Write one segment's block of `dx`."""
    segment = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * _BLOCK_CHANNELS + tl.arange(0, _BLOCK_CHANNELS)
    is_channel = channels < num_channels
    start = tl.load(ptr + segment)
    stop = tl.load(ptr + segment + 1)
    mean_index = segment * 3 * num_channels + channels
    maximum = tl.load(out + mean_index + num_channels, mask=is_channel, other=0.0).to(tl.float32)[None, :]
    tie_count = tl.zeros([BLOCK_ROWS, _BLOCK_CHANNELS], tl.float32)
    for offset in range(start, stop, BLOCK_ROWS):
        _, offsets, mask = _get_block(offset, stop, channels, num_channels, BLOCK_ROWS)
        values = tl.load(x + offsets, mask=mask, other=0.0).to(tl.float32)
        tie_count += (mask & (values == maximum)).to(tl.float32)

    mean_grad = tl.load(grad + mean_index, mask=is_channel, other=0.0).to(tl.float32)
    maximum_grad = tl.load(grad + mean_index + num_channels, mask=is_channel, other=0.0).to(tl.float32)
    last_grad = tl.load(grad + mean_index + 2 * num_channels, mask=is_channel, other=0.0).to(tl.float32)
    mean_grad /= tl.maximum(stop - start, 1).to(tl.float32)
    maximum_grad /= tl.maximum(tl.sum(tie_count, 0), 1.0)
    for offset in range(start, stop, BLOCK_ROWS):
        rows, offsets, mask = _get_block(offset, stop, channels, num_channels, BLOCK_ROWS)
        values = tl.load(x + offsets, mask=mask, other=0.0).to(tl.float32)
        result = mean_grad[None, :] + tl.where(values == maximum, maximum_grad[None, :], 0.0)
        tl.store(dx + offsets, result + tl.where(rows == stop - 1, last_grad[None, :], 0.0), mask=mask)
