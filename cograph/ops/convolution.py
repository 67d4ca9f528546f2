"""One-dimensional convolution over packed segments of any lengths."""

from typing import Any

import torch
from torch import Tensor

from cograph.ops import triton
from cograph.ops.library import can_use_kernel, can_use_triton, load_kernels
from cograph.ops.reference.convolution import convolve_reference
from cograph.ops.segments import Segments
from cograph.ops.windows import get_left_padding

_MAX_KERNEL_CHANNELS = 256  # the Numba kernel is compiled for each channel count


def convolve_segments(x: Tensor, weight: Tensor, bias: Tensor, segments: Segments) -> Tensor:
    """Compute `out[n] = bias + sum_k weight[:, k] @ x[n + k - K // 2]`, zero-padding each segment.

    In a causal segment the window ends at row `n` instead. `x` has shape `[N, I]`, `weight` `[O, K, I]`,
    `bias` `[O]` and the result `[N, O]`.
    """
    out_channels, kernel_size, in_channels = weight.shape
    if can_use_triton(x) and x.dtype in triton.DTYPES and segments.segment_index.shape == x.shape[:1]:
        windows = load_kernels("triton.windows").GatherWindows.apply(x, segments, kernel_size)
        return torch.addmm(bias, windows.flatten(1), weight.flatten(1).T)
    is_supported_shape = in_channels == out_channels <= _MAX_KERNEL_CHANNELS and in_channels % 8 == 0
    if is_supported_shape and can_use_kernel(x) and x.dtype == weight.dtype == torch.float32:
        return _Convolve.apply(x.contiguous(), weight, bias, segments)
    return convolve_reference(x, weight, bias, segments)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, segments: Segments) -> Tensor:
        ctx.save_for_backward(x, weight)
        kernels = load_kernels("cpu.convolution")
        left_padding = get_left_padding(segments, weight.size(1))
        ctx.layout = kernels.WindowLayout(segments.segment_index, segments.ptr, left_padding)
        return kernels.forward(x, weight.permute(1, 2, 0).contiguous(), bias, ctx.layout)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        needs_dx, needs_dweight, needs_dbias, _ = ctx.needs_input_grad
        grad = grad.contiguous()
        kernels = load_kernels("cpu.convolution")
        kernel_size = weight.size(1)
        dx = dweight = dbias = None
        if needs_dx:
            flipped_weight = weight.transpose(0, 1).flip(0).contiguous()
            flipped_layout = ctx.layout._replace(left_padding=kernel_size - 1 - ctx.layout.left_padding)
            dx = kernels.forward(grad, flipped_weight, x.new_zeros(()), flipped_layout)
        if needs_dweight or needs_dbias:
            dweight = kernels.compute_weight_gradient(x, grad, kernel_size, ctx.layout).permute(2, 0, 1)
            dbias = grad.sum(0)
        return dx, dweight, dbias, None
