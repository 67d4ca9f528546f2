"""Conversion between UTC and local time, and arithmetic with calendar months. Times are in Unix seconds."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cograph.data.store import ObservationStore, decode_timestamps

MEAN_MONTH = 365.2425 / 12 * 86_400


def to_local_time(data: ObservationStore, observation_index: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Add each observation's UTC offset to `time`, if the data has time zones."""
    if data.zones is None:
        return time
    return time + data.zones.get_utc_offsets(data.rows[observation_index], time)


def from_local_time(
    data: ObservationStore, observation_index: np.ndarray, local_time: np.ndarray
) -> np.ndarray:
    """Invert `to_local_time`."""
    time = local_time
    for _ in range(2):  # the first estimate may lie on the wrong side of a change of the offset
        time = local_time - (to_local_time(data, observation_index, time) - time)
    return time


def add_offsets(
    time: np.ndarray, counts: np.ndarray | int, create_offset: Callable[[int], pd.DateOffset]
) -> np.ndarray:
    """Add the pandas offset `create_offset(count)` to each time. `time` and `counts` are broadcast."""
    time, counts = np.broadcast_arrays(time, counts)
    dates = pd.DatetimeIndex(decode_timestamps(time.ravel(), "date"))
    shifted = np.empty(time.size)
    for count, rows in dates.to_series().groupby(counts.ravel()).indices.items():
        shifted[rows] = (dates[rows] + create_offset(int(count))).as_unit("us").asi8 / 1e6
    return shifted.reshape(time.shape)


def create_month_offset(month_count: int) -> pd.DateOffset:
    """Return the offset that keeps the day of the month."""
    return pd.DateOffset(months=month_count)


def add_months(time: np.ndarray, month_counts: np.ndarray | int) -> np.ndarray:
    """Add calendar months to each time. The last day of a month maps to the last day of a month."""
    is_month_end = pd.DatetimeIndex(decode_timestamps(time.ravel(), "date")).is_month_end.reshape(time.shape)
    month_ends = add_offsets(time, month_counts, pd.offsets.MonthEnd)
    return np.where(is_month_end, month_ends, add_offsets(time, month_counts, create_month_offset))


def add_local_months(
    data: ObservationStore, observation_index: np.ndarray, time: np.ndarray, month_counts: np.ndarray | int
) -> np.ndarray:
    """Apply `add_months` to UTC times, in the calendar of each observation's time zone."""
    local_time = to_local_time(data, observation_index, time)
    return from_local_time(data, observation_index, add_months(local_time, month_counts))
