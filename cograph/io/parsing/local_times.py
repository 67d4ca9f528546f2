"""Conversion of local clock times to Unix seconds, across changes of daylight saving time.

When the clocks go back, an hour occurs twice. The order of the rows tells its two occurrences apart.
"""

import numpy as np
import pandas as pd

from cograph.io.parsing.names import read_names
from cograph.io.table import Table
from cograph.io.text import format_option

_SECONDS_PER_HOUR = 3600
_SECONDS_PER_DAY = 86_400
_HOURS_PER_WEEK = 168
_FIRST_SUNDAY_HOUR = 72  # 4 January 1970 was a Sunday
# The (month, first day) of the weeks in which Australia, Europe and North America set their clocks back.
_CLOCK_CHANGE_WEEKS = ((4, 1), (10, 25), (11, 1))


def localize_times(
    table: Table, column: str, local_time: np.ndarray, observation_index: np.ndarray, zone: str
) -> np.ndarray:
    """Convert the `[num_rows]` clock times in `zone` to Unix seconds. NaN stays NaN.

    Raises:
        InputError: If the clocks skipped a time, or repeated it and the row order does not resolve it.
    """
    codes, unique_seconds = pd.factorize(np.floor(local_time / 60) * 60, use_na_sentinel=False)
    first_offset = _compute_offsets(unique_seconds, zone, is_dst=True)
    second_offset = _compute_offsets(unique_seconds, zone, is_dst=False)
    is_skipped = np.isnan(first_offset) & ~np.isnan(unique_seconds)
    message = (
        f"{{}} does not exist in {zone}, because the clocks skipped that hour. Correct it. If the device "
        f"ignores daylight saving time, pass its fixed offset, such as +01:00, as "
        f"{format_option('timezone')}."
    )
    table.reject_rows(is_skipped[codes], column, message)
    time = local_time - np.maximum(first_offset, second_offset)[codes]
    repeat_length = np.nan_to_num(np.abs(first_offset - second_offset))
    if not repeat_length.any():
        return time

    rows = np.flatnonzero(repeat_length[codes])
    occurrence = _infer_occurrences(_tabulate_rows(table, local_time, observation_index, rows))
    unresolved_mask = np.zeros(len(time), bool)
    unresolved_mask[rows] = np.isnan(occurrence)
    message = (
        f"{{}} occurs twice in {zone}, because the clocks went back, and the order of the rows does not show "
        "which is meant. Add its UTC offset, as in 02:30+01:00, or remove the row."
    )
    table.reject_rows(unresolved_mask, column, message)
    is_second = occurrence == (0 if _is_descending(local_time) else 1)
    time[rows] += is_second * repeat_length[codes[rows]]
    return time


def reject_clock_changes(
    table: Table, column: str, local_time: np.ndarray, observation_index: np.ndarray
) -> None:
    """Raise `InputError` if times with no zone repeat mainly on the nights when clocks go back."""
    hour = np.nan_to_num(local_time * (1 / _SECONDS_PER_HOUR), copy=False).astype(np.int64)
    hour_of_week = (hour - _FIRST_SUNDAY_HOUR) % _HOURS_PER_WEEK
    rows = np.flatnonzero((hour_of_week >= 1) & (hour_of_week <= 3))
    dates = pd.DatetimeIndex(hour[rows].astype("M8[h]").astype("M8[s]"))
    in_weeks = [
        (dates.month == month) & (dates.day >= day) & (dates.day < day + 7)
        for month, day in _CLOCK_CHANGE_WEEKS
    ]
    rows = rows[np.any(in_weeks, axis=0)]
    if len(rows) < 2:
        return
    repeated_rows = rows[_find_repeats(table, local_time, observation_index, rows)]
    if not len(repeated_rows):
        return
    total_count = _find_repeats(table, local_time, observation_index, np.arange(len(table))).sum()
    if 2 * len(repeated_rows) > total_count:
        message = (
            "{} repeats an hour on a night when daylight saving time ends, so distinct readings would be "
            f"merged or reordered. Name the time zone, such as Europe/Berlin, with "
            f"{format_option('timezone')}. If the clocks did not change, pass UTC."
        )
        table.raise_cell_error(int(repeated_rows[0]), column, message)


def _compute_offsets(local_seconds: np.ndarray, zone: str, is_dst: bool) -> np.ndarray:
    """Return the UTC offset of each clock time in seconds, or NaN if the time does not exist."""
    local = pd.DatetimeIndex(local_seconds.astype("M8[s]"))
    zoned = local.tz_localize(zone, ambiguous=np.full(len(local), is_dst), nonexistent="NaT")
    return np.asarray((local - zoned.tz_convert(None)).total_seconds())


def _is_descending(time: np.ndarray) -> bool:
    steps = np.diff(time)
    return bool(np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0))


def _tabulate_rows(
    table: Table, local_time: np.ndarray, observation_index: np.ndarray, rows: np.ndarray
) -> pd.DataFrame:
    """Return the observation, variate, day and time of `rows`. In a descending table, the time is negated."""
    variate_column = table.find_role_column("variate")
    return pd.DataFrame(
        {
            "observation": observation_index[rows],
            "variate": read_names(table, variate_column).codes[rows] if variate_column else 0,
            "day": local_time[rows] // _SECONDS_PER_DAY,
            "time": -local_time[rows] if _is_descending(local_time) else local_time[rows],
        }
    )


def _find_repeats(
    table: Table, local_time: np.ndarray, observation_index: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return a mask of the `rows` that repeat a time of their series, or step back by under an hour."""
    frame = _tabulate_rows(table, local_time, observation_index, rows)
    steps = frame.groupby(["observation", "variate"])["time"].diff()
    is_repeat = frame.duplicated() | steps.between(-_SECONDS_PER_HOUR, 0, inclusive="neither")
    return (is_repeat & frame["time"].notna()).to_numpy()


def _infer_occurrences(frame: pd.DataFrame) -> np.ndarray:
    """Return whether each row of repeated hours is in the first (0) or the second (1) run of rows, or NaN.

    The second run starts at the only backward step of the row's series. Failing that, a time that a series
    has exactly twice is assigned in row order. A sparse series follows the others of its observation.
    """

    def split_at_backward_step(key_names: list[str]) -> pd.Series:
        keys = [frame[name] for name in key_names]
        is_backward = frame["time"].groupby(keys).diff() < 0
        grouped = is_backward.groupby(keys)
        return grouped.cumsum().where(grouped.transform("sum") == 1)

    duplicates = frame.groupby(["observation", "variate", "time"])
    by_series = split_at_backward_step(["observation", "day", "variate"])
    by_duplicate = duplicates.cumcount().where(duplicates.transform("size") == 2)
    occurrence = by_series.fillna(by_duplicate)
    # The rows of an observation are in time order only if its variates are not in separate blocks.
    by_observation = split_at_backward_step(["observation", "day"])
    is_consistent = occurrence.isna() | (occurrence == by_observation)
    is_in_time_order = is_consistent.groupby([frame["observation"], frame["day"]]).transform("all")
    has_evidence = occurrence.notna().groupby([frame["observation"], frame["day"]]).transform("any")
    return occurrence.fillna(by_observation.where(is_in_time_order & has_evidence)).to_numpy()
