"""Mean, maximum and last-row pooling of segments."""

from typing import Any

import torch
from torch import Tensor

from cograph.ops import triton
from cograph.ops.library import can_use_kernel, can_use_triton, load_kernels
from cograph.ops.reference.pool import pool_segments_reference


def pool_segments(x: Tensor, ptr: Tensor) -> Tensor:
    """Return the mean, maximum and last row of each segment `x[ptr[i]:ptr[i + 1]]`, shape `[S, 3, C]`.

    The segments must cover all rows of `x`, shape `[N, C]`, except the padding that `Segments` describes. An
    empty segment gives zeros.
    """
    if can_use_triton(x) and x.dtype in triton.DTYPES:
        return load_kernels("triton.pool").Pool.apply(x.contiguous(), ptr.contiguous())
    if can_use_kernel(x) and x.dtype == torch.float32:
        return _Pool.apply(x.contiguous(), ptr.contiguous())
    return pool_segments_reference(x, ptr)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ptr: Tensor) -> Tensor:
        out = x.new_empty(len(ptr) - 1, 3, x.size(1))
        accumulator = x.new_empty(x.size(1), dtype=torch.float64)
        load_kernels("cpu.pool").forward(x.detach().numpy(), ptr.numpy(), out.numpy(), accumulator.numpy())
        ctx.save_for_backward(x, ptr, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        x, ptr, out = ctx.saved_tensors
        dx = torch.empty_like(x)
        scratch = x.new_empty(2, x.size(1))
        tensors = x, ptr, out, grad.contiguous(), dx, scratch
        load_kernels("cpu.pool").backward(*(tensor.detach().numpy() for tensor in tensors))
        return dx, None
