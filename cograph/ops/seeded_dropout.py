"""Dropout that saves a seed instead of a mask for the backward pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.ops import triton
from cograph.ops.library import KERNEL_DTYPES, can_use_kernel, can_use_triton, load_kernels
from cograph.ops.memory import empty_like
from cograph.ops.threads import run_row_chunks


def dropout(x: Tensor, p: float, training: bool, residual: Tensor | None = None) -> Tensor:
    """Apply dropout to `x`, and optionally add a residual connection.

    On the CPU, `F.dropout` draws its random numbers serially and saves a mask as large as `x`. A fused kernel
    therefore handles float32 and bfloat16 there. Its seed is drawn from torch's global generator, so
    `torch.manual_seed` makes it reproducible, but its mask differs from that of `F.dropout`. On CUDA, a
    Triton kernel does the same if there is a `residual`.

    Args:
        x: The input, of any shape.
        p: The probability of zeroing an element. The other elements are scaled by `1 / (1 - p)`.
        training: If False, `x` is left unchanged.
        residual: A tensor to add to the result, broadcastable with `x`.

    Returns:
        The input after dropout, plus `residual` if it is not None.

    Raises:
        ValueError: If `p` is not from 0 to 1.

    Example:
        >>> dropout(torch.ones(1000), 0.5, training=True).unique()
        tensor([0., 2.])
    """
    if training and 0 < p < 1 and residual is not None and _can_use_triton_kernel(residual, x):
        return load_kernels("triton.dropout").ResidualDropout.apply(x, residual, p)
    if training and 0 < p < 1 and can_use_kernel(x) and x.dtype in KERNEL_DTYPES and x.dim() and x.numel():
        seed = int(torch.randint(2**62, ()))
        if residual is not None and _can_fuse_residual(residual, x):
            return _Dropout.apply(x, residual, p, seed, torch.float32)
        x = _Dropout.apply(x, None, p, seed, x.dtype)
    else:
        x = F.dropout(x, p, training)
    return x if residual is None else residual + x


def _can_use_triton_kernel(residual: Tensor, x: Tensor) -> bool:
    if not (can_use_triton(x) and residual.device == x.device and residual.shape == x.shape):
        return False
    return x.dtype in triton.DTYPES and residual.dtype in triton.DTYPES


def _can_fuse_residual(residual: Tensor, x: Tensor) -> bool:
    return residual.is_cpu and residual.dtype == torch.float32 and residual.shape == x.shape


class _Dropout(torch.autograd.Function):
    """Mask, scale, add and cast to `dtype` in one pass. The backward pass reapplies it with the same seed."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, residual: Tensor | None, p: float, seed: int, dtype: torch.dtype
    ) -> Tensor:
        ctx.p = p
        ctx.seed = seed
        ctx.input_dtype = x.dtype
        x = x.contiguous()
        residual = None if residual is None else residual.contiguous()
        out = empty_like(x, dtype=dtype)
        width = x.size(-1)
        kernel = load_kernels("cpu.dropout").build_kernel(x.itemsize, out.itemsize, residual is not None)
        residual_address = 0 if residual is None else residual.data_ptr()
        addresses = x.data_ptr(), residual_address, out.data_ptr()
        run_row_chunks(kernel, x.numel() // width, width, *addresses, width, p, seed)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        dx = _Dropout.apply(grad, None, ctx.p, ctx.seed, ctx.input_dtype)
        dresidual = grad if ctx.needs_input_grad[1] else None
        return dx, dresidual, None, None, None
