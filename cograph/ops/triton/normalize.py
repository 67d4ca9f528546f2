# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""Layer normalisation on CUDA, fused with the residual connection before it and the cast after it.

A program takes a few whole rows.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from cograph.ops.triton.dropout import draw_gains, draw_seed
from cograph.ops.triton.launch import launch_kernel

_ELEMENTS_PER_PROGRAM = 2048
_MIN_BLOCK_CHANNELS = 4  # that one random counter serves
_EPSILON = tl.constexpr(1e-5)


class AddNormalize(torch.autograd.Function):
    """`add_and_normalize` of matrices. It saves only the normalised rows, which the next layer saves too."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, update: Tensor | None, p: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Return `x + dropout(update)` in the dtype of `x`, and its normalised rows in `dtype`."""
        seed = draw_seed(x.device) if p else None
        total = None if update is None else x.new_empty(x.shape)
        out = x.new_empty(x.shape, dtype=dtype)
        inverse_std = x.new_empty(x.size(0), dtype=torch.float32)
        _run_kernel(normalize_kernel, p, x, update, seed, total, out, inverse_std)
        ctx.save_for_backward(out, inverse_std, seed)
        ctx.set_materialize_grads(False)
        ctx.p = p
        ctx.input_dtype = x.dtype
        ctx.update_dtype = None if update is None else update.dtype
        return x if total is None else total, out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        """Return the gradients of `x` and `update`."""
        out, inverse_std, seed = ctx.saved_tensors
        dx = out.new_empty(out.shape, dtype=ctx.input_dtype)
        dupdate = None if ctx.update_dtype is None else out.new_empty(out.shape, dtype=ctx.update_dtype)
        _run_kernel(normalize_gradient_kernel, ctx.p, out, inverse_std, seed, *grads, dx, dupdate)
        return dx, dupdate, None, None


def _run_kernel(kernel: Any, p: float, first: Tensor, *tensors: Tensor | None) -> None:
    num_rows, num_channels = first.shape
    block_channels = max(_MIN_BLOCK_CHANNELS, triton.next_power_of_2(num_channels))
    block_rows = max(1, _ELEMENTS_PER_PROGRAM // block_channels)
    grid = (triton.cdiv(num_rows, block_rows),)
    others = (None if tensor is None else tensor.contiguous() for tensor in tensors)
    sizes = num_rows, num_channels, block_rows, block_channels
    launch_kernel(kernel, grid, first.contiguous(), *others, float(p), *sizes)


@triton.jit
def _get_tile(num_rows, num_channels, BLOCK_ROWS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr):
    """Return this program's rows, the offsets and the mask of their elements, and their random counters."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    channels = tl.arange(0, BLOCK_CHANNELS)[None, :]
    mask = (rows[:, None] < num_rows) & (channels < num_channels)
    counters = rows[:, None] * (BLOCK_CHANNELS // 4) + tl.arange(0, BLOCK_CHANNELS // 4)[None, :]
    return rows, rows[:, None] * num_channels + channels, mask, counters


@triton.jit(do_not_specialize=["num_rows"])
def normalize_kernel(
    x, update, seed, total, out, inverse_std, p, num_rows, num_channels,
    BLOCK_ROWS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Write `out` and `inverse_std`, and with an `update` also `total`."""
    rows, offsets, mask, counters = _get_tile(num_rows, num_channels, BLOCK_ROWS, BLOCK_CHANNELS)
    values = tl.load(x + offsets, mask=mask, other=0.0).to(tl.float32)
    if update is not None:
        increment = tl.load(update + offsets, mask=mask, other=0.0).to(tl.float32)
        if seed is not None:
            increment *= draw_gains(seed, counters, p)
        values += increment
        tl.store(total + offsets, values, mask=mask)
    centered = tl.where(mask, values - (tl.sum(values, 1) / num_channels)[:, None], 0.0)
    scale = tl.rsqrt(tl.sum(centered * centered, 1) / num_channels + _EPSILON)
    tl.store(out + offsets, centered * scale[:, None], mask=mask)
    tl.store(inverse_std + rows, scale, mask=rows < num_rows)


@triton.jit(do_not_specialize=["num_rows"])
def normalize_gradient_kernel(
    out, inverse_std, seed, grad_total, grad_out, dx, dupdate, p, num_rows, num_channels,
    BLOCK_ROWS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Write `dx`, and `dupdate` unless it is None. Either gradient of the results may be None."""
    rows, offsets, mask, counters = _get_tile(num_rows, num_channels, BLOCK_ROWS, BLOCK_CHANNELS)
    result = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], tl.float32)
    if grad_total is not None:
        result = tl.load(grad_total + offsets, mask=mask, other=0.0).to(tl.float32)
    if grad_out is not None:
        gradient = tl.load(grad_out + offsets, mask=mask, other=0.0).to(tl.float32)
        normalized = tl.load(out + offsets, mask=mask, other=0.0).to(tl.float32)
        scale = tl.load(inverse_std + rows, mask=rows < num_rows, other=0.0)
        mean = tl.sum(gradient, 1) / num_channels
        projection = tl.sum(gradient * normalized, 1) / num_channels
        result += (gradient - mean[:, None] - normalized * projection[:, None]) * scale[:, None]
    tl.store(dx + offsets, result, mask=mask)
    if dupdate is not None:
        if seed is not None:
            result *= draw_gains(seed, counters, p)
        tl.store(dupdate + offsets, result, mask=mask)
