"""Temporal features on the CPU.

The kernel makes two passes over each series, one for the mean and variance and one for the features. In a
causal series they are interleaved. The logarithms are left to torch, which vectorises them.
"""

import numpy as np
import torch
from torch import Tensor

from cograph.ops.cpu.compiler import kernel
from cograph.ops.segments import Segments


def compute_features(
    value: Tensor,
    time: Tensor,
    change_scale: Tensor,
    series: Segments,
    min_time_delta: float,
    min_std: float,
    state: Tensor | None = None,
) -> Tensor:
    """Compute the same `[N, 6]` features as `compute_features_reference`, with no gradient.

    A contiguous `state`, as in `continue_temporal_features`, is updated in place.
    """
    statistics = np.empty((4, len(value)), np.float32)
    tensors = value, time, change_scale.float(), series.ptr, series.causal
    arrays = [tensor.contiguous().numpy() for tensor in tensors]
    state_array = np.empty((0, 0)) if state is None else state.numpy()
    _compute_statistics(*arrays, state_array, *statistics, min_time_delta, min_std)
    z_score, rate, std, proximity = map(torch.from_numpy, statistics)
    steepness = rate.abs().log1p_()
    magnitude = value.abs()
    # This is asinh, which torch does not vectorise.
    level = (magnitude + torch.hypot(magnitude, magnitude.new_ones(()))).log_().copysign_(value)
    slope = steepness.copysign(rate)
    return torch.stack([level, z_score, slope, steepness, std.log_() / 2, proximity], dim=1)


@kernel
def _compute_statistics(
    value: np.ndarray, time: np.ndarray, change_scale: np.ndarray, ptr: np.ndarray, causal: np.ndarray,
    state: np.ndarray, out_z_score: np.ndarray, out_rate: np.ndarray, out_std: np.ndarray,
    out_proximity: np.ndarray, min_time_delta: float, min_std: float,
) -> None:  # fmt: skip
    for series in range(len(causal)):
        start = np.uint64(ptr[series])
        stop = np.uint64(ptr[series + 1])
        if start == stop:
            continue
        origin = np.float64(value[start])
        inverse_scale = 1 / np.float64(change_scale[series])
        total = square_total = count = mean = std = previous = 0.0
        previous_time = -np.inf
        if len(state) and state[series, 0]:
            count, total, square_total, origin, previous, previous_time = state[series]
        summed_stop = start  # the sums cover the rows before this one
        for row in range(start, stop):
            if summed_stop <= row:
                while summed_stop < (row + np.uint64(1) if causal[series] else stop):
                    scaled = (value[summed_stop] - origin) * inverse_scale
                    total += scaled
                    square_total += scaled * scaled
                    count += 1
                    summed_stop += np.uint64(1)
                mean = total / count
                std = np.sqrt(max(square_total / count - mean * mean, 0.0) + min_std**2)
            scaled = (value[row] - origin) * inverse_scale
            time_delta = time[row] - previous_time
            out_z_score[row] = (scaled - mean) / std
            out_std[row] = std
            out_rate[row] = (scaled - previous) / max(time_delta, min_time_delta)
            out_proximity[row] = 1 / (1 + time_delta)
            previous = scaled
            previous_time = time[row]
        if len(state):
            for column, entry in enumerate((count, total, square_total, origin, previous, previous_time)):
                state[series, column] = entry
