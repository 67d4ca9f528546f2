"""Lookup of the points around each grid time on the CPU.

For each variate of each observation, one sweep merges its sorted points with the observation's grid times.
"""

import numpy as np
import torch
from torch import Tensor

from cograph.ops.cpu.compiler import kernel
from cograph.ops.resampling_index import ResamplingIndex
from cograph.ops.time_grid import TimeGrid


def locate_points(
    time: Tensor, start: Tensor, stop: Tensor, grid: TimeGrid, cutoff: Tensor, bin_end: Tensor
) -> ResamplingIndex:
    """Compute the same result as `locate_points_reference`, in linear time."""
    shape = len(cutoff), start.size(1)
    outputs = [np.empty(shape, dtype) for dtype in (np.int64,) * 4 + (np.float32,) * 2]
    inputs = time, start, stop, grid.time, grid.runs.ptr, grid.runs.causal, cutoff, bin_end
    _sweep_series(*(tensor.contiguous().numpy() for tensor in inputs), *outputs)
    return ResamplingIndex(*map(torch.from_numpy, outputs))


@kernel
def _sweep_series(
    time: np.ndarray, series_start: np.ndarray, series_stop: np.ndarray, grid_time: np.ndarray,
    grid_ptr: np.ndarray, causal: np.ndarray, cutoff: np.ndarray, bin_end: np.ndarray,
    bin_start: np.ndarray, bin_stop: np.ndarray, before: np.ndarray, after: np.ndarray,
    fraction: np.ndarray, distance: np.ndarray,
) -> None:  # fmt: skip
    """Fill the last six arguments, each `[M, V]`."""
    for observation in range(len(causal)):
        for variate in range(series_start.shape[1]):
            start = series_start[observation, variate]
            stop = series_stop[observation, variate]
            next_point = bin_edge = start  # the first points after `cutoff` and after `bin_end`
            for grid_index in range(grid_ptr[observation], grid_ptr[observation + 1]):
                index = np.uint64(grid_index), np.uint64(variate)
                bin_start[index] = bin_edge
                while next_point < stop and time[np.uint64(next_point)] <= cutoff[grid_index]:
                    next_point += 1
                bin_edge = max(bin_edge, next_point)
                while bin_edge < stop and time[np.uint64(bin_edge)] <= bin_end[grid_index]:
                    bin_edge += 1
                bin_stop[index] = bin_edge

                usable_stop = next_point if causal[observation] else stop
                if usable_stop == start:
                    before[index] = after[index] = -1
                    fraction[index] = 0
                    distance[index] = np.inf
                    continue
                left = max(next_point - 1, start)
                right = left if causal[observation] else min(next_point, stop - 1)
                left_delta = grid_time[grid_index] - time[np.uint64(left)]
                right_delta = time[np.uint64(right)] - grid_time[grid_index]
                before[index] = left
                after[index] = right
                distance[index] = min(abs(left_delta), abs(right_delta))
                if right > left:
                    fraction[index] = max(0.0, min(1.0, left_delta / (left_delta + right_delta)))
                else:
                    fraction[index] = 0.0
