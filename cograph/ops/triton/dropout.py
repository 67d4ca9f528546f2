# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""Dropout with a residual connection on CUDA. A program takes `_BLOCK_SIZE` consecutive elements.

The seed is a tensor that the device's generator draws, so each replay of a CUDA graph has a new mask.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from cograph.ops.triton.launch import launch_kernel

_BLOCK_SIZE = tl.constexpr(1024)


class ResidualDropout(torch.autograd.Function):
    """`residual + dropout(x)` for tensors of one shape. The backward pass regenerates the mask."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor, p: float) -> Tensor:
        """Return the sum in the promoted dtype."""
        seed = draw_seed(x.device)
        ctx.save_for_backward(seed)
        ctx.p = p
        ctx.input_dtype = x.dtype
        return _apply_mask(x, residual.contiguous(), seed, p, torch.result_type(x, residual))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        """Return the gradients of `x` and `residual`."""
        (seed,) = ctx.saved_tensors
        return _apply_mask(grad, None, seed, ctx.p, ctx.input_dtype), grad, None


def draw_seed(device: torch.device) -> Tensor:
    """Return the seed of one mask, shape `[1]`."""
    return torch.randint(2**62, (1,), device=device)


def _apply_mask(x: Tensor, residual: Tensor | None, seed: Tensor, p: float, dtype: torch.dtype) -> Tensor:
    out = x.new_empty(x.shape, dtype=dtype)
    grid = (triton.cdiv(x.numel(), _BLOCK_SIZE.value),)
    launch_kernel(dropout_kernel, grid, x.contiguous(), residual, out, seed, p, x.numel())
    return out


@triton.jit
def draw_gains(seed, counters, p):
    """Return 0 or `1 / (1 - p)` for four elements per Philox counter, along the last dimension."""
    first, second, third, fourth = tl.rand4x(tl.load(seed), counters)
    uniform = tl.interleave(tl.interleave(first, second), tl.interleave(third, fourth))
    return tl.where(uniform >= p, 1.0 / (1.0 - p), 0.0)


@triton.jit
def dropout_kernel(x, residual, out, seed, p, size):
    """Write `out`."""
    program = tl.program_id(0).to(tl.int64)
    counters = program * (_BLOCK_SIZE // 4) + tl.arange(0, _BLOCK_SIZE // 4)
    offsets = program * _BLOCK_SIZE + tl.arange(0, _BLOCK_SIZE)
    result = tl.load(x + offsets, mask=offsets < size).to(tl.float32) * draw_gains(seed, counters, p)
    if residual is not None:
        result += tl.load(residual + offsets, mask=offsets < size).to(tl.float32)
    tl.store(out + offsets, result, mask=offsets < size)
