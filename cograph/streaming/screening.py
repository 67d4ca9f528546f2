"""A fast test, over all ids at once, of which updates need `check_update`.

An update needs no check if it is so ordinary that it cannot make an accepted history fail one.
"""

import numpy as np

from cograph.diagnostics.drift import MIN_EXTREME_FRACTION, MIN_NEAR_ZERO_POINTS, is_outside
from cograph.diagnostics.time_checks import COARSE_SPACING_FACTOR, FINE_SPACING_FACTOR
from cograph.diagnostics.unit_conversions import MIN_SEGMENT_POINTS
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.time_scaler import PERCENTILE_5_INDEX, PERCENTILE_95_INDEX, TimeScaler, is_multiple
from cograph.streaming.backend import Arrays, IdUpdate
from cograph.streaming.checks import is_too_late
from cograph.streaming.readings import concatenate_readings


def find_unusual_updates(preprocessor: Preprocessor, updates: list[IdUpdate]) -> list[IdUpdate]:
    """Return the updates that need `check_update`."""
    if preprocessor.feature_encoder.encoders or not updates:
        return updates
    time_scale = preprocessor.time_scaler.time_scale
    is_unusual = np.array(
        [
            update.has_new_attributes
            or len(update.readings["time"]) == len(update.state.readings["time"])  # the first readings
            or is_too_late(update, time_scale)
            for update in updates
        ]
    )
    is_unusual |= _has_unusual_times(preprocessor.time_scaler, updates)
    is_unusual |= _has_unusual_values(preprocessor, updates)
    return [updates[index] for index in np.flatnonzero(is_unusual).tolist()]


def _has_unusual_times(time_scaler: TimeScaler, updates: list[IdUpdate]) -> np.ndarray:
    """Return whether each id's latest rows may be in another unit, by their spacing or their resolution."""
    quantiles = time_scaler.spacing_quantiles
    if time_scaler.time_kind != "number" or not quantiles:
        return np.zeros(len(updates), bool)
    first_time, last_time, delta_count = np.array(list(map(_measure_row_times, updates))).T
    duration = last_time - first_time
    is_unusual = duration < delta_count * quantiles[PERCENTILE_5_INDEX] / FINE_SPACING_FACTOR
    is_unusual |= duration > delta_count * quantiles[PERCENTILE_95_INDEX] * COARSE_SPACING_FACTOR
    if time_scaler.resolution:
        update_index = np.repeat(np.arange(len(updates)), [len(update.times) for update in updates])
        elapsed = np.concatenate([update.times for update in updates]) - first_time[update_index]
        is_short = elapsed < time_scaler.max_duration / 20
        is_unusual[update_index[is_short & ~is_multiple(elapsed, time_scaler.resolution)]] = True
    return is_unusual


def _measure_row_times(update: IdUpdate) -> tuple[float, float, int]:
    """Return the first and the last time, and the number of time deltas, up to the last new row."""
    if not len(update.times):
        return 0.0, 0.0, 0
    times = update.state.times
    last_time = update.times[-1]
    return times[0], last_time, times.searchsorted(last_time)


def _has_unusual_values(preprocessor: Preprocessor, updates: list[IdUpdate]) -> np.ndarray:
    """Return whether each update has an unknown state, an extreme value, or one of many outliers."""
    readings = concatenate_readings([update.readings for update in updates])
    update_index = np.repeat(np.arange(len(updates)), [len(update.readings["time"]) for update in updates])
    variate = preprocessor.name_indices.searchsorted(readings["variate"])
    is_outlier, is_near_zero = _find_outliers(preprocessor, readings)
    extreme_limits = preprocessor.reference_range.extreme_limits
    is_rejectable = is_outlier & is_outside(readings["value"], variate, extreme_limits)
    if "state" in readings:
        known_states = set(zip(preprocessor.name_indices.tolist(), preprocessor.states, strict=True))
        states = zip(readings["variate"].tolist(), readings["state"], strict=True)
        is_rejectable |= np.array([state not in known_states for state in states], bool)

    is_unusual = np.zeros(len(updates), bool)
    is_unusual[update_index[is_rejectable]] = True
    for index in set(update_index[is_outlier | is_near_zero].tolist()):
        # Fewer such values in a series give no issue.
        history = updates[index].state.readings
        outlier_count, near_zero_count = (
            np.bincount(history["variate"], mask).max() for mask in _find_outliers(preprocessor, history)
        )
        is_unusual[index] |= outlier_count >= MIN_SEGMENT_POINTS
        is_unusual[index] |= near_zero_count >= MIN_EXTREME_FRACTION * MIN_NEAR_ZERO_POINTS
    return is_unusual


def _find_outliers(preprocessor: Preprocessor, readings: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the values outside the reference range, and of those near zero. Zero is in neither."""
    reference = preprocessor.reference_range
    value = readings["value"]
    variate = preprocessor.name_indices.searchsorted(readings["variate"])
    is_outlier = is_outside(value, variate, reference.outlier_limits)
    is_near_zero = np.abs(value) < reference.min_magnitude[variate]
    return is_outlier & (value != 0), is_near_zero & (value != 0)
