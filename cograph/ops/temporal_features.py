"""Temporal features that describe each point relative to its own series."""

import torch
from torch import Tensor

from cograph.ops.library import can_use_kernel, can_use_triton, load_kernels
from cograph.ops.reference.temporal_features import compute_features_reference, continue_features_reference
from cograph.ops.segments import Segments

TEMPORAL_FEATURES = ("level", "within", "slope", "steepness", "spread", "nearness")
STATE_COLUMNS = ("count", "total", "square_total", "origin", "previous_value", "previous_time")
MIN_TIME_DELTA = 1e-3  # lower bound of the time delta that a slope divides by
_MIN_STD = 0.02  # in units of `change_scale`; it keeps the noise of a flat series from being amplified


def compute_temporal_features(value: Tensor, time: Tensor, change_scale: Tensor, series: Segments) -> Tensor:
    """Compute six temporal features for each point.

    | Column | Definition |
    |---|---|
    | level | `asinh(value)` |
    | within | The z-score within the series. In a causal series, among the points so far. |
    | slope | `sign(r) * log(1 + abs(r))`, for the rate of change `r` since the previous point |
    | steepness | `abs(slope)` |
    | spread | Half the logarithm of the standard deviation that `within` divides by |
    | nearness | `1 / (1 + time since the previous point)`, or 0 for the first point |

    Rates and standard deviations are in units of `change_scale`. Adding a constant to a series changes only
    its level.

    Args:
        value: The values, shape `[N]`.
        time: The float64 times, shape `[N]`.
        change_scale: The typical change of each series in one unit of time, shape `[S]`.
        series: One segment of rows for each series.

    Returns:
        The features, shape `[N, 6]`.
    """
    arguments = value, time, change_scale, series, MIN_TIME_DELTA, _MIN_STD
    if (
        can_use_triton(value)
        and value.dtype == torch.float32
        and not (value.requires_grad or time.requires_grad)
    ):
        return load_kernels("triton.temporal_features").compute_features(*arguments)
    if _can_use_cpu_kernel(value):
        return load_kernels("cpu.temporal_features").compute_features(*arguments)
    return compute_features_reference(*arguments)


def continue_temporal_features(
    value: Tensor, time: Tensor, change_scale: Tensor, series: Segments, initial_state: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute `compute_temporal_features` for causal series whose earlier points left `initial_state`.

    The state is float64, with the `STATE_COLUMNS` of each series. It is zero before the first point.

    Returns:
        The `[N, 6]` features, and the final state.
    """
    arguments = value, time, change_scale, series, MIN_TIME_DELTA, _MIN_STD
    if _can_use_cpu_kernel(value) and not initial_state.requires_grad:
        state = initial_state.clone(memory_format=torch.contiguous_format)
        return load_kernels("cpu.temporal_features").compute_features(*arguments, state), state
    return continue_features_reference(*arguments, initial_state)


def replace_moments(
    features: Tensor, value: Tensor, change_scale: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    """Return `features` for series of another float64 `mean` and `variance`. The other inputs are `[N]`."""
    level, _, slope, steepness, _, nearness = features.unbind(1)
    std = (variance / change_scale.double().square() + _MIN_STD**2).sqrt()
    z_score = ((value - mean) / (change_scale * std)).to(features.dtype)
    return torch.stack([level, z_score, slope, steepness, std.log().to(features.dtype) / 2, nearness], dim=1)


def _can_use_cpu_kernel(value: Tensor) -> bool:
    return can_use_kernel(value) and value.dtype == torch.float32 and not value.requires_grad
