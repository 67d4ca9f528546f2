"""Conversion of NaN-padded arrays to packed points."""

from typing import Any

import numpy as np

from cograph.data.points import Points
from cograph.errors import InputError

# Candidate grid resolutions: decimal fractions, and hours, minutes or seconds expressed in a larger unit.
_TICKS_PER_UNIT = (1, 10, 24, 60, 100, 1000, 1440, 3600)


def pack_dense(values: Any, time: Any, channels_first: bool) -> tuple[Points, int]:
    """Return the non-missing entries of `values` as points, and the number of variates."""
    arrays = _split_observations(values, channels_first)
    step_counts = [len(array) for array in arrays]
    if time is None:
        step_time = np.concatenate([np.arange(step_count) for step_count in step_counts])
    else:
        step_time = np.concatenate(_split_step_times(time, step_counts))
    stacked = np.concatenate(arrays)  # [total steps, num_variates]
    step, variate = np.nonzero(~np.isnan(stacked))
    observation_index = np.repeat(np.arange(len(arrays)), step_counts)[step]
    point_time = widen_time(step_time[step])
    point_value = stacked[step, variate]
    is_invalid = ~(np.isfinite(point_time) & np.isfinite(point_value))
    if is_invalid.any():
        first_invalid = observation_index[is_invalid][0]
        raise InputError(f"Observation {first_invalid} has an infinite value or a missing time.")
    return Points.pack(observation_index, point_time, variate, point_value, len(arrays)), stacked.shape[1]


def _split_observations(values: Any, channels_first: bool) -> list[np.ndarray]:
    """Return one `[num_steps, num_variates]` float array per observation."""
    message = (
        "values must be numbers shaped [observations, steps, variates], or [observations, variates, steps] "
        "with channels_first=True. For one variate, add its axis. For a PyPOTS dictionary, pass its 'X'."
    )
    try:
        arrays = [_to_float_array(array) for array in values]
    except (TypeError, ValueError) as error:
        raise InputError(message) from error
    if channels_first:
        arrays = [array.T for array in arrays]
    if not arrays or any(array.ndim != 2 or array.shape[1] != arrays[0].shape[1] for array in arrays):
        raise InputError(message)
    return arrays


def _to_float_array(array: Any) -> np.ndarray:
    if np.ma.isMaskedArray(array):
        return np.ma.filled(array.astype(float), np.nan)
    return np.asarray(array, float)


def _split_step_times(time: Any, step_counts: list[int]) -> list[np.ndarray]:
    """Return one `[num_steps]` array of times per observation."""
    rows = list(time) if np.iterable(time) else []
    is_shared = not rows or np.ndim(rows[0]) == 0
    times = [np.asarray(time)] * len(step_counts) if is_shared else [np.asarray(row) for row in rows]
    if [row.shape for row in times] != [(step_count,) for step_count in step_counts]:
        raise InputError(
            f"time needs one entry for each step: [steps] or [observations, steps]. The first observation "
            f"has {step_counts[0]} steps; if those are its variates, see channels_first."
        )
    if any(row.dtype.kind not in "iuf" for row in times):
        raise InputError("time must be numeric. For dates, use cograph.read.")
    return times


def widen_time(time: Any) -> np.ndarray:
    """Convert times to float64, restoring even spacing that was lost by rounding to a narrower float.

    Narrow floats are snapped to the coarsest grid that matches all of them within their rounding error. If no
    grid matches, each becomes its shortest decimal representation.
    """
    time = np.asarray(time)
    if time.dtype.kind != "f" or time.itemsize >= 8:
        return time.astype(np.float64)
    unique_time, inverse_index = np.unique(time, return_inverse=True)
    wide_time = unique_time.astype(np.float64)
    is_finite = np.isfinite(unique_time)
    rounding_error = np.spacing(np.abs(unique_time[is_finite])).astype(np.float64)
    for ticks in _TICKS_PER_UNIT:
        if 8 * ticks * rounding_error.max(initial=0) > 1:  # a grid this fine would match any times
            break
        snapped_time = np.round(wide_time * ticks) / ticks
        if (np.abs(snapped_time[is_finite] - wide_time[is_finite]) <= rounding_error).all():
            return snapped_time[inverse_index]
    return unique_time.astype(str).astype(np.float64)[inverse_index]
