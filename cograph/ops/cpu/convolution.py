"""Convolution over segments on the CPU.

Each thread takes a chunk of rows, in blocks of up to 128 rows of one segment. A block is first copied to a
buffer that stays in cache, with zeros beyond its segment's ends. A window of K rows is K * C consecutive
floats there, so the block is one matrix product whose left operand has overlapping rows.
"""

from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cograph.ops.cpu.compiler import kernel
from cograph.ops.cpu.products import GROUP_SIZE, convolve_block, correlate_block
from cograph.ops.cpu.vectors import make_constant
from cograph.ops.memory import empty_like
from cograph.ops.threads import run_row_chunks

_BLOCK_SIZE = 128


class WindowLayout(NamedTuple):
    """Where the windows of `N` rows in `S` segments lie."""

    segment_index: Tensor  # [N]
    ptr: Tensor  # [S + 1]
    left_padding: Tensor  # [S] rows by which a window extends before its target


def forward(x: Tensor, weight: Tensor, bias: Tensor, layout: WindowLayout) -> Tensor:
    """Convolve `x`, shape `[N, C]`, with a contiguous `weight` of shape `[K, C in, C out]`."""
    out = empty_like(x).copy_(bias)

    def run_chunk(start: int, stop: int) -> None:
        _run_kernel(x, out, weight, layout, start, stop, is_weight_gradient=False)

    run_row_chunks(run_chunk, *x.shape)
    return out


def compute_weight_gradient(x: Tensor, grad: Tensor, kernel_size: int, layout: WindowLayout) -> Tensor:
    """Return the gradient of the `weight` of `forward`, shape `[K, C in, C out]`."""
    partial_sums = {}

    def run_chunk(start: int, stop: int) -> None:
        partial_sums[start] = x.new_zeros(kernel_size, x.size(1), x.size(1))
        _run_kernel(x, grad, partial_sums[start], layout, start, stop, is_weight_gradient=True)

    run_row_chunks(run_chunk, *x.shape)
    # A fixed order of summation makes the result reproducible.
    return reduce(torch.add, (partial_sums[start] for start in sorted(partial_sums)))


def _run_kernel(
    x: Tensor,
    out: Tensor,
    weight: Tensor,
    layout: WindowLayout,
    start: int,
    stop: int,
    is_weight_gradient: bool,
) -> None:
    kernel_size, num_channels, _ = weight.shape
    buffer = np.empty((_BLOCK_SIZE + kernel_size - 1) * num_channels, np.float32)
    arrays = x.detach().view(-1).numpy(), buffer, *(column.contiguous().numpy() for column in layout)
    convolve_rows = _build_kernel(num_channels)
    convolve_rows(*arrays, out.data_ptr(), weight.data_ptr(), kernel_size, is_weight_gradient, start, stop)


@cache
def _build_kernel(num_channels: int) -> Any:
    channel_groups = make_constant(num_channels // GROUP_SIZE)

    @kernel
    def convolve_rows(
        x: np.ndarray, buffer: np.ndarray, segment_index: np.ndarray, ptr: np.ndarray,
        left_padding: np.ndarray, out: int, weight: int, kernel_size: int, is_weight_gradient: bool,
        start: int, stop: int,
    ) -> None:  # fmt: skip
        """Add the convolution to `out`. With `is_weight_gradient`, both are gradients: add to `weight`."""
        window_length = kernel_size * num_channels
        row = start
        while row < stop:
            segment = segment_index[row]
            num_rows = min(_BLOCK_SIZE, min(stop, ptr[segment + 1]) - row)
            offset = (row - left_padding[segment]) * num_channels
            length = (num_rows + kernel_size - 1) * num_channels
            copy_start = max(0, ptr[segment] * num_channels - offset)
            copy_stop = min(length, ptr[segment + 1] * num_channels - offset)
            buffer[:copy_start] = 0
            buffer[copy_stop:length] = 0
            for index in range(copy_start, copy_stop):
                buffer[np.uint64(index)] = x[np.uint64(offset + index)]
            out_rows = out + 4 * row * num_channels
            if is_weight_gradient:
                correlate_block(weight, buffer.ctypes.data, out_rows, num_rows, window_length, channel_groups)
            else:
                convolve_block(out_rows, buffer.ctypes.data, weight, num_rows, window_length, channel_groups)
            row += num_rows

    return convolve_rows
