# mypy: allow-untyped-defs
# Triton reads the annotations of a kernel as its own types, so only compile-time constants have one.
"""Lookup of the points around each grid time on CUDA.

A program takes `_BLOCK_SIZE` pairs of a grid time and a variate, each of which runs binary searches.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cograph.ops.resampling_index import ResamplingIndex
from cograph.ops.time_grid import TimeGrid
from cograph.ops.triton.launch import launch_kernel
from cograph.ops.triton.search import bisect_sorted

_BLOCK_SIZE = tl.constexpr(128)


def locate_points(
    time: Tensor, start: Tensor, stop: Tensor, grid: TimeGrid, cutoff: Tensor, bin_end: Tensor
) -> ResamplingIndex:
    """Compute the same result as `locate_points_reference`."""
    shape = cutoff.size(0), start.size(1)
    dtypes = (torch.int64,) * 4 + (torch.float32,) * 2
    outputs = ResamplingIndex(*(time.new_empty(shape, dtype=dtype) for dtype in dtypes))
    inputs = (tensor.contiguous() for tensor in (time, start, stop, grid.time, *grid.runs, cutoff, bin_end))
    size = outputs.start.numel()
    launch_grid = (triton.cdiv(size, _BLOCK_SIZE.value),)
    launch_kernel(locate_kernel, launch_grid, *inputs, *outputs, size, start.size(1))
    return outputs


@triton.jit(do_not_specialize=["size", "num_variates"])
def locate_kernel(
    time, series_start, series_stop, grid_time, observation_index, grid_ptr, causal, cutoff, bin_end,
    out_start, out_stop, out_before, out_after, out_fraction, out_distance, size, num_variates,
):  # fmt: skip
    """Write one block of the six outputs."""
    index = tl.program_id(0).to(tl.int64) * _BLOCK_SIZE + tl.arange(0, _BLOCK_SIZE)
    mask = index < size
    grid_index = tl.minimum(index, size - 1) // num_variates
    observation = tl.load(observation_index + grid_index)
    series = observation * num_variates + index % num_variates
    start = tl.load(series_start + series)
    stop = tl.load(series_stop + series)
    next_point = bisect_sorted(time, 0.0, tl.load(cutoff + grid_index), start, stop, True)
    bin_stop = bisect_sorted(time, 0.0, tl.load(bin_end + grid_index), start, stop, True)
    has_previous = grid_index > tl.load(grid_ptr + observation)
    previous_end = tl.load(bin_end + grid_index - 1, mask=has_previous, other=float("-inf"))
    tl.store(out_start + index, bisect_sorted(time, 0.0, previous_end, start, bin_stop, True), mask=mask)
    tl.store(out_stop + index, bin_stop, mask=mask)

    is_causal = tl.load(causal + observation) != 0
    has_point = tl.where(is_causal, next_point, stop) > start
    before = tl.where(has_point, tl.maximum(next_point - 1, start), -1)
    after = tl.where(has_point & ~is_causal, tl.minimum(next_point, stop - 1), before)
    target_time = tl.load(grid_time + grid_index)
    left_delta = target_time - tl.load(time + before, mask=has_point, other=0.0)
    right_delta = tl.load(time + after, mask=has_point, other=0.0) - target_time
    fraction = tl.where(after > before, left_delta, 0.0) / tl.where(
        after > before, left_delta + right_delta, 1.0
    )
    distance = tl.minimum(tl.abs(left_delta), tl.abs(right_delta))
    tl.store(out_before + index, before, mask=mask)
    tl.store(out_after + index, after, mask=mask)
    tl.store(out_fraction + index, tl.minimum(tl.maximum(fraction, 0.0), 1.0), mask=mask)
    tl.store(out_distance + index, tl.where(has_point, distance, float("inf")), mask=mask)
