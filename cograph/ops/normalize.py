"""Layer normalisation that saves only its output for the backward pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from cograph.ops import triton
from cograph.ops.library import (
    KERNEL_DTYPES,
    can_use_kernel,
    can_use_triton,
    get_autocast_dtype,
    load_kernels,
)
from cograph.ops.memory import empty_like
from cograph.ops.threads import run_row_chunks

_MAX_KERNEL_CHANNELS = 512  # the kernel is fully unrolled
_MAX_TRITON_CHANNELS = 4096


def normalize_rows(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Apply layer normalisation over the last dimension, with no weight or bias and an epsilon of 1e-5.

    On the CPU, `F.layer_norm` is slow for narrow rows, and saves its input although the next layer saves its
    output. A fused kernel therefore handles float32 matrices of up to 512 columns there. On CUDA, a
    Triton kernel also fuses the cast to `dtype`.

    Args:
        x: The input, shape `[N, C]`.
        dtype: The dtype of the result. By default, that of `x`.

    Returns:
        The rows of `x` with zero mean and unit variance, shape `[N, C]`.

    Example:
        >>> normalize_rows(torch.tensor([[1.0, 5.0]]))
        tensor([[-1.0000,  1.0000]])
    """
    if can_fuse_normalization(x) and dtype in (None, *triton.DTYPES):
        _, out = add_and_normalize(x, None, 0.0, dtype)
        return out
    is_supported_dtype = x.dtype == torch.float32 and dtype in (None, *KERNEL_DTYPES)
    if is_supported_dtype and can_use_kernel(x) and x.dim() == 2 and 0 < x.size(1) <= _MAX_KERNEL_CHANNELS:
        return _Normalize.apply(x, dtype)
    out = F.layer_norm(x, x.shape[-1:])
    return out if dtype is None else out.to(dtype)


def can_fuse_normalization(x: Tensor) -> bool:
    """Return whether `add_and_normalize` supports the device, the shape and the dtype of `x`."""
    return (
        can_use_triton(x) and x.dim() == 2 and x.size(1) <= _MAX_TRITON_CHANNELS and x.dtype in triton.DTYPES
    )


def add_and_normalize(
    x: Tensor, update: Tensor | None, p: float, dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    """Return `total = x + dropout(update, p)` and `normalize_rows(total, dtype)` from one Triton kernel.

    With an `update` of None, `total` is `x`. Using it in place of `x` fuses the addition of their gradients.
    `p` must be below 1.
    """
    default_dtype = torch.float32 if get_autocast_dtype(x) else x.dtype  # that of `F.layer_norm` on CUDA
    return load_kernels("triton.normalize").AddNormalize.apply(x, update, p, dtype or default_dtype)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: torch.dtype | None) -> Tensor:
        out = empty_like(x, dtype=dtype)
        inverse_std = x.new_empty(len(x))
        forward_kernel, ctx.backward_kernel = load_kernels("cpu.normalize").build_kernels(
            x.size(1), out.itemsize
        )
        _run_kernel(forward_kernel, x.contiguous(), out, inverse_std)
        ctx.save_for_backward(out, inverse_std)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        out, inverse_std = ctx.saved_tensors
        dx = empty_like(out, dtype=torch.float32)
        _run_kernel(ctx.backward_kernel, grad.contiguous(), out.contiguous(), inverse_std.contiguous(), dx)
        return dx, None


def _run_kernel(kernel: Any, *tensors: Tensor) -> None:
    """Call `kernel` with the addresses of `tensors`, in parallel over the rows of the first."""
    num_rows, num_channels = tensors[0].shape
    run_row_chunks(kernel, num_rows, num_channels, *(tensor.data_ptr() for tensor in tensors))
