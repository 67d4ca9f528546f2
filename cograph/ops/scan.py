"""Cumulative sums with decay."""

from typing import Any

import torch
from torch import Tensor

from cograph.ops.library import can_use_kernel, can_use_triton, load_kernels
from cograph.ops.reference.scan import decayed_cumsum_reference
from cograph.ops.segments import Segments


def compute_decayed_cumsum(x: Tensor, decay: Tensor) -> Tensor:
    """Compute `out[n, k] = x[n] + decay[n, k] * out[n - 1, k]` in at least float32.

    `x` has shape `[N, C]`, `decay` `[N, K]` and the result `[N, K, C]`. A `decay` of 0 starts a new segment.
    No gradient flows to `decay`.
    """
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    decay = decay.detach().to(x.dtype)
    if can_use_triton(x) and x.dtype == torch.float32:
        return load_kernels("triton.scan").Scan.apply(x.contiguous(), decay.contiguous())
    if can_use_kernel(x) and x.dtype == torch.float32:
        return _Scan.apply(x.contiguous(), decay.contiguous())
    return decayed_cumsum_reference(x, decay)


def continue_decayed_cumsum(
    x: Tensor, decay: Tensor, segments: Segments, initial_state: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute `compute_decayed_cumsum` in each segment, starting from its sums in `initial_state`.

    The `decay` of a segment's first row applies to those sums. The state has shape `[S, K, C]`.

    Returns:
        The `[N, K, C]` sums, and the final state: the sums at the end of each segment.
    """
    x = x.to(initial_state.dtype)
    decay = decay.detach().to(x.dtype)
    segment_index = segments.segment_index
    if (
        can_use_kernel(x)
        and x.dtype == torch.float32
        and not (x.requires_grad or initial_state.requires_grad)
    ):
        out = x.new_empty(*decay.shape, x.size(1))
        final_state = initial_state.clone(memory_format=torch.contiguous_format)
        tensors = x.contiguous(), decay.contiguous(), segment_index, final_state, out
        load_kernels("cpu.scan").continue_segments(*(tensor.numpy() for tensor in tensors))
        return out, final_state
    is_first = (segments.get_positions() == 0).unsqueeze(1)
    carried = (decay * is_first).unsqueeze(2) * initial_state.index_select(0, segment_index)
    # The scales have different inputs now, so they are scanned one after the other.
    increments = (x.unsqueeze(1) + carried).transpose(0, 1)
    out = compute_decayed_cumsum(increments.flatten(0, 1), (decay * ~is_first).T.reshape(-1, 1))
    out = out.view_as(increments).transpose(0, 1)
    return out, torch.cat([out, initial_state]).index_select(0, segments.find_last_rows())


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, decay: Tensor) -> Tensor:
        out = x.new_empty(*decay.shape, x.size(1))
        load_kernels("cpu.scan").forward(x.detach().numpy(), decay.numpy(), out.numpy())
        ctx.save_for_backward(decay)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (decay,) = ctx.saved_tensors
        num_rows, num_scales, num_channels = grad.shape
        dx = grad.new_zeros(num_rows, num_channels)
        carry = grad.new_zeros(num_scales, num_channels)
        tensors = grad.contiguous(), decay, dx, carry
        load_kernels("cpu.scan").backward(*(tensor.detach().numpy() for tensor in tensors))
        return dx, None
