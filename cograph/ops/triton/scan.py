# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""Cumulative sums with decay on CUDA, in linear time.

A program scans `_BLOCK_ROWS` rows of one time constant and a block of channels. A first launch writes each
block's total, the same scan over those totals gives each block's initial value, and a second launch applies
it. The backward pass is the scan in reverse.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from cograph.ops.triton.launch import launch_kernel

_BLOCK_ROWS = tl.constexpr(256)
_BLOCK_CHANNELS = tl.constexpr(8)


class Scan(torch.autograd.Function):
    """`compute_decayed_cumsum` in float32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, decay: Tensor) -> Tensor:
        """Return the `[N, K, C]` sums."""
        ctx.save_for_backward(decay)
        return _scan_rows(x.unsqueeze(1).expand(-1, decay.size(1), -1), decay, reverse=False)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        """Return the gradient of `x`."""
        (decay,) = ctx.saved_tensors
        return _scan_rows(grad.contiguous(), decay, reverse=True).sum(1), None


def _scan_rows(x: Tensor, decay: Tensor, reverse: bool) -> Tensor:
    """Scan `x`, `[N, K, C]`. In reverse, `out[n] = x[n] + decay[n + 1] * out[n + 1]`."""
    num_rows, num_scales, num_channels = x.shape
    num_blocks = triton.cdiv(num_rows, _BLOCK_ROWS.value)
    grid = num_blocks, num_scales, triton.cdiv(num_channels, _BLOCK_CHANNELS.value)
    sizes = num_rows, num_scales, num_channels, x.stride(0), x.stride(1), int(reverse)
    out = x.new_empty(x.shape)
    totals = out  # a single block reads none
    if num_blocks > 1:
        totals = x.new_empty(num_blocks, num_scales, num_channels)
        block_decay = x.new_empty(num_blocks, num_scales)
        launch_kernel(scan_kernel, grid, x, decay, totals, block_decay, None, *sizes)
        totals = _scan_rows(totals, block_decay, reverse=False)
    launch_kernel(scan_kernel, grid, x, decay, totals, None, out, *sizes)
    return out


@triton.jit
def _combine_steps(left_decay, left_sum, right_decay, right_sum):
    return left_decay * right_decay, left_sum * right_decay + right_sum


@triton.jit(
    do_not_specialize=["num_rows", "num_scales", "num_channels", "row_stride", "scale_stride", "reverse"]
)
def scan_kernel(
    x, decay, totals, block_decay, out, num_rows, num_scales, num_channels, row_stride, scale_stride, reverse
):
    """Write one block of `out` from the scanned `totals` or, if `out` is None, its total and its decay."""
    block = tl.program_id(0).to(tl.int64)
    scale = tl.program_id(1)
    channels = tl.program_id(2) * _BLOCK_CHANNELS + tl.arange(0, _BLOCK_CHANNELS)
    is_channel = channels < num_channels
    steps = block * _BLOCK_ROWS + tl.arange(0, _BLOCK_ROWS)
    rows = tl.where(reverse != 0, num_rows - 1 - steps, steps)
    mask = (steps < num_rows)[:, None] & is_channel[None, :]
    indices = rows[:, None] * row_stride + scale * scale_stride + channels[None, :]
    values = tl.load(x + indices, mask=mask, other=0.0)
    has_previous = (steps > 0) & (steps < num_rows)
    factors = tl.load(decay + (rows + reverse) * num_scales + scale, mask=has_previous, other=0.0)
    factors = tl.broadcast_to(factors[:, None], [_BLOCK_ROWS, _BLOCK_CHANNELS])
    factors, sums = tl.associative_scan((factors, values), 0, _combine_steps)
    totals += (block * num_scales + scale) * num_channels + channels
    if out is None:
        is_last = (tl.arange(0, _BLOCK_ROWS) == _BLOCK_ROWS - 1)[:, None]
        tl.store(totals, tl.sum(tl.where(is_last, sums, 0.0), 0), mask=is_channel)
        if tl.program_id(2) == 0:
            tl.store(
                block_decay + block * num_scales + scale,
                tl.max(tl.sum(tl.where(is_last, factors, 0.0), 0), 0),
            )
    else:
        has_initial = channels < tl.where(block > 0, num_channels, 0)
        initial = tl.load(totals - num_scales * num_channels, mask=has_initial, other=0.0)
        indices = (rows[:, None] * num_scales + scale) * num_channels + channels[None, :]
        tl.store(out + indices, sums + factors * initial[None, :], mask=mask)
