"""Lookup of each variate's points around the times of a grid."""

import torch
from torch import Tensor

from cograph.ops.library import can_use_kernel, can_use_triton, load_kernels
from cograph.ops.reference.grid_lookup import locate_points_reference
from cograph.ops.resampling_index import ResamplingIndex
from cograph.ops.time_grid import GRID_TOLERANCE, TimeGrid

# Where the bins of two grid times meet. Regularly sampled points often lie at exactly 0.5.
_BIN_EDGE_FRACTION = 0.5003


def build_resampling_index(
    time: Tensor, start: Tensor, stop: Tensor, grid: TimeGrid, tolerance: Tensor
) -> ResamplingIndex:
    """Find the points from which each variate is resampled at each grid time.

    A causal grid time uses the points since the previous grid time, and the latest point.

    Args:
        time: The float64 times of the points, sorted within each variate of each observation, shape `[N]`.
        start: The index in `time` of each variate's first point, shape `[G, V]`.
        stop: The exclusive end of each variate's points, shape `[G, V]`.
        grid: The `M` grid times.
        tolerance: By how much a point may be later than a grid time and count as simultaneous, shape `[G]`.

    Returns:
        The indices and interpolation weights, each with shape `[M, V]`.
    """
    observation_index, ptr, causal = grid.runs
    cutoff = grid.time + (tolerance[observation_index] + GRID_TOLERANCE)
    is_last = torch.arange(1, cutoff.size(0) + 1, device=cutoff.device) == ptr[1:][observation_index]
    is_causal = causal[observation_index]
    midpoint = cutoff.lerp(cutoff.roll(-1), _BIN_EDGE_FRACTION)
    bin_end = cutoff.where(is_causal, midpoint).where(is_causal | ~is_last, torch.inf)
    return _locate_points(time, start, stop, grid, cutoff, bin_end)


def find_latest_points(time: Tensor, start: Tensor, stop: Tensor, grid: TimeGrid) -> tuple[Tensor, Tensor]:
    """Return the index and age of each variate's last point at or before each causal grid time, `[M, V]`.

    They are -1 and infinity where there is no such point. No tolerance applies, so no later point is used.
    """
    resampling = _locate_points(time, start, stop, grid, grid.time, grid.time)
    return resampling.before, resampling.distance


def _locate_points(
    time: Tensor, start: Tensor, stop: Tensor, grid: TimeGrid, cutoff: Tensor, bin_end: Tensor
) -> ResamplingIndex:
    arguments = time, start, stop, grid, cutoff, bin_end
    if all(map(can_use_triton, (time, start, cutoff))) and not (time.requires_grad or cutoff.requires_grad):
        return load_kernels("triton.grid_lookup").locate_points(*arguments)
    if can_use_kernel(time):
        return load_kernels("cpu.grid_lookup").locate_points(*arguments)
    return locate_points_reference(*arguments)
