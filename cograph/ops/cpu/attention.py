"""The Numba backend of attention over ranges: it allocates memory and runs a kernel on each chunk."""

import numpy as np
import torch
from torch import Tensor

from cograph.ops.cpu import attention_kernels as kernels
from cograph.ops.cpu.plan import make_plan
from cograph.ops.cpu.products import GROUP_SIZE
from cograph.ops.cpu.rows import TensorView
from cograph.ops.cpu.scratch import allocate_scratch
from cograph.ops.cpu.vectors import make_constant
from cograph.ops.library import KERNEL_DTYPES
from cograph.ops.memory import empty_like
from cograph.ops.ranges import Ranges
from cograph.ops.threads import run_chunks


def forward(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges) -> tuple[Tensor, Tensor]:
    """Return the output `[Nq, H, D]`, and zeros `[Nq, H]` in place of the log-sum-exp.

    The backward pass recomputes the softmax's sums, more precisely than one float32 could store them.
    """
    num_queries, num_heads, head_size = q.shape
    query, key, value = map(_to_kernel_layout, (q, k, v))
    out = empty_like(query)
    padded_size = out.size(2)
    plan, boundaries = make_plan(ranges, k.size(0), num_heads * padded_size)
    views = map(_make_view, (query, key, value, out))
    arguments = (*views, num_heads, head_size**-0.5, make_constant(padded_size // GROUP_SIZE), plan)

    def run_chunk(start: int, stop: int) -> None:
        scratch = allocate_scratch(plan.capacity, 4 * padded_size, for_backward=False)
        kernels.forward(*arguments, start, stop, scratch)

    run_chunks(run_chunk, boundaries)
    if not _is_supported(q.dtype, head_size):
        out = empty_like(q).copy_(out[..., :head_size])
    return out, torch.from_numpy(np.zeros((num_queries, num_heads), np.float32))


def backward(
    grad_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    ranges: Ranges,
    dq: Tensor,
    dk: Tensor,
    dv: Tensor,
) -> None:
    """Overwrite `dq`, `dk` and `dv` with the gradients. This backend does not use `out` or `lse`."""
    _, num_heads, head_size = q.shape
    grad, query, key, value = map(_to_kernel_layout, (grad_out, q, k, v))
    targets = [dq, dk, dv]
    is_in_place = all(_is_supported(target.dtype, head_size) and target.stride(2) == 1 for target in targets)
    gradients = targets if is_in_place else [empty_like(tensor) for tensor in (query, key, value)]
    padded_size = query.size(2)
    plan, boundaries = make_plan(ranges, k.size(0), 2 * num_heads * padded_size)
    views = map(_make_view, (grad, query, key, value, *gradients))
    arguments = (*views, num_heads, head_size**-0.5, make_constant(padded_size // GROUP_SIZE), plan)
    carry_shape = 2, num_heads, plan.capacity, padded_size
    carries = {stop: np.empty(carry_shape, np.float32) for stop in boundaries[1:]}

    def run_chunk(start: int, stop: int) -> None:
        scratch = allocate_scratch(plan.capacity, 4 * padded_size, for_backward=True)
        kernels.backward(*arguments, start, stop, scratch, carries[stop])

    run_chunks(run_chunk, boundaries)
    _, *key_gradients = gradients
    for carry_index, gradient in enumerate(key_gradients):
        if plan.start[0]:  # keys before the first range
            gradient.index_fill_(0, torch.from_numpy(plan.key_order[: plan.start[0]]), 0)
        for boundary in boundaries[1:-1]:  # keys that two chunks overlap on, added in a fixed order
            rows = plan.key_order[plan.start[boundary] : plan.stop[boundary - 1]]
            carry = torch.from_numpy(carries[boundary][carry_index, :, : len(rows)].swapaxes(0, 1))
            gradient.index_add_(0, torch.from_numpy(rows), carry.to(gradient.dtype))
    if not is_in_place:
        for target, gradient in zip(targets, gradients, strict=True):
            target.copy_(gradient[..., :head_size])


def _is_supported(dtype: torch.dtype, head_size: int) -> bool:
    return dtype in KERNEL_DTYPES and head_size % GROUP_SIZE == 0


def _to_kernel_layout(tensor: Tensor) -> Tensor:
    """Return `tensor` if the kernels can read it, or else a copy with adjacent, zero-padded channels."""
    head_size = tensor.size(2)
    if not _is_supported(tensor.dtype, head_size):
        tensor = torch.nn.functional.pad(tensor.float(), (0, -head_size % GROUP_SIZE))
    return tensor if tensor.stride(2) == 1 else tensor.contiguous()


def _make_view(tensor: Tensor) -> TensorView:
    item_size = tensor.element_size()
    row_stride, head_stride, _ = tensor.stride()
    return TensorView(tensor.data_ptr(), row_stride * item_size, head_stride * item_size, item_size)
