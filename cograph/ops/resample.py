"""Resampling of point features onto a time grid."""

from typing import Any

import torch
from torch import Tensor

from cograph.ops.library import can_use_kernel, load_kernels
from cograph.ops.reference.resample import resample_points_reference
from cograph.ops.resampling_index import ResamplingIndex


def resample_points(x: Tensor, resampling: ResamplingIndex) -> Tensor:
    """Resample the features `x`, shape `[N, C]`, to `[M, V, C]`. A variate with no points gives zeros."""
    if can_use_kernel(x) and x.dtype == torch.float32:
        return _Resample.apply(x.contiguous(), resampling)
    return resample_points_reference(x, resampling)


class _Resample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, resampling: ResamplingIndex) -> Tensor:
        ctx.resampling = resampling
        ctx.input_shape = x.shape
        out = x.new_empty(*resampling.start.shape, x.size(1))
        load_kernels("cpu.resample").forward(x, resampling, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        dx = grad.new_zeros(ctx.input_shape)
        load_kernels("cpu.resample").backward(grad.contiguous(), ctx.resampling, dx)
        return dx, None
