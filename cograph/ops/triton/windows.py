# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""The sliding windows of a convolution on CUDA. A program takes a block of rows and channels.

The backward pass gathers each row's gradient from the windows that contain it, so it needs no atomics.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from cograph.ops.segments import Segments
from cograph.ops.triton.launch import launch_kernel

_BLOCK_ROWS = tl.constexpr(32)
_BLOCK_CHANNELS = tl.constexpr(32)


class GatherWindows(torch.autograd.Function):
    """The window of each row, zero-padded at the ends of its segment. That of a padding row is zero."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, segments: Segments, kernel_size: int) -> Tensor:
        """Map `[N, C]` to `[N, kernel_size, C]`."""
        ctx.segments = Segments(*(tensor.contiguous() for tensor in segments))
        windows = x.new_empty(x.size(0), kernel_size, x.size(1))
        _run_kernel(x.contiguous(), windows, ctx.segments, is_backward=False)
        return windows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        """Return the gradient of `x`."""
        dx = grad.new_empty(grad.size(0), grad.size(2))
        _run_kernel(dx, grad.contiguous(), ctx.segments, is_backward=True)
        return dx, None, None


def _run_kernel(x: Tensor, windows: Tensor, segments: Segments, is_backward: bool) -> None:
    num_rows, kernel_size, num_channels = windows.shape
    grid = triton.cdiv(num_rows, _BLOCK_ROWS.value), triton.cdiv(num_channels, _BLOCK_CHANNELS.value)
    launch_kernel(
        window_kernel, grid, x, windows, *segments, num_rows, num_channels, kernel_size, is_backward
    )


@triton.jit(do_not_specialize=["num_rows"])
def window_kernel(
    x, windows, segment_index, ptr, causal, num_rows, num_channels,
    KERNEL_SIZE: tl.constexpr, IS_BACKWARD: tl.constexpr,
):  # fmt: skip
    """Write one block of `windows` from `x` or, with `IS_BACKWARD`, of `x` as the sum over `windows`."""
    rows = tl.program_id(0).to(tl.int64) * _BLOCK_ROWS + tl.arange(0, _BLOCK_ROWS)[:, None]
    channels = tl.program_id(1) * _BLOCK_CHANNELS + tl.arange(0, _BLOCK_CHANNELS)[None, :]
    mask = (rows < num_rows) & (channels < num_channels)
    segment = tl.load(segment_index + tl.minimum(rows, num_rows - 1))
    start = tl.load(ptr + segment)
    stop = tl.load(ptr + segment + 1)
    left_padding = tl.where(tl.load(causal + segment) != 0, KERNEL_SIZE - 1, KERNEL_SIZE // 2)
    total = tl.zeros([_BLOCK_ROWS, _BLOCK_CHANNELS], tl.float32)
    for offset in tl.static_range(KERNEL_SIZE):
        other_rows = rows - (offset - left_padding) if IS_BACKWARD else rows + (offset - left_padding)
        is_linked = mask & (start <= other_rows) & (other_rows < stop) & (rows < stop)
        if IS_BACKWARD:
            indices = (other_rows * KERNEL_SIZE + offset) * num_channels + channels
            total += tl.load(windows + indices, mask=is_linked, other=0.0).to(tl.float32)
        else:
            values = tl.load(x + other_rows * num_channels + channels, mask=is_linked, other=0.0)
            tl.store(windows + (rows * KERNEL_SIZE + offset) * num_channels + channels, values, mask=mask)
    if IS_BACKWARD:
        tl.store(x + rows * num_channels + channels, total, mask=mask)
