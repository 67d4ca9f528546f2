"""Parsing of the time of each event, which may be split across several columns."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.errors import InputError, format_names
from cograph.io.arrays import is_text
from cograph.io.parsing.dates import ParsedTimes
from cograph.io.parsing.missing import get_head_values
from cograph.io.parsing.names import read_names
from cograph.io.parsing.time_axis import apply_time_zone, parse_axis_times
from cograph.io.parsing.times import is_date_like, is_time_of_day_like, parse_times, to_seconds
from cograph.io.schema import ColumnSpec
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option

SECONDS_PER_DAY = 86_400.0  # seconds
_DATE_COMPONENTS = ("year", "month", "day", "hour", "minute", "second")
_COMPACT_DATE_REGEX = re.compile(r"(19|2[0-2])\d\d[01]\d[0-3]\d")  # 20240131
_MAX_HHMM = 2400  # the latest time of day in the format that writes 14:30 as 1430


class EventTimes(NamedTuple):
    """The parsed times of a table's rows."""

    time: np.ndarray  # [num_rows] float64, NaN for a missing value
    spec: ColumnSpec
    columns: list[str]  # the source columns


def read_event_times(
    table: Table, observation_index: np.ndarray, events_spec: ColumnSpec | None = None
) -> EventTimes:
    """Parse the requested time columns, or one column and a companion with its date or time of day.

    For a table of labels or queries, `events_spec` is the spec of the events' times.
    """
    if events_spec is None:
        training_spec = table.context.training_schema.times.get("events", {})
    else:
        training_spec = events_spec
    parsed, columns = _parse_time_columns(table, observation_index, training_spec, events_spec is None)
    time, spec, _ = apply_time_zone(table, columns, parsed, observation_index)
    return EventTimes(time, spec, columns)


def _parse_time_columns(
    table: Table, observation_index: np.ndarray, training_spec: ColumnSpec, is_events_table: bool
) -> tuple[ParsedTimes, list[str]]:
    """Return the times before the conversion of local dates, and their source columns."""
    context = table.context
    requested_names = context.column_names["time"]
    columns = list(filter(None, map(table.find_column, requested_names)))
    if len(requested_names) > 1:
        if len(columns) == len(requested_names):
            return _combine_columns(table, columns, observation_index, training_spec), columns
        if not context.from_training and is_events_table:
            absent_name = next(name for name in requested_names if not table.find_column(name))
            table.raise_missing_column("time", absent_name)

    column = table.require_role_column("time")
    other_columns = [
        name for name in table.columns if name != column and fold_name(name) not in context.excluded_names
    ]
    if context.from_training and training_spec.get("kind") != "date":  # training used this column alone
        other_columns = []
    date_column = _find_date_column(table, column, other_columns)
    if date_column and is_time_of_day_like(table[column]):
        parsed = parse_times(table, column, observation_index, {"kind": "elapsed"})
        if _is_within_one_day(parsed.time):
            columns = [date_column, column]
            return _combine_columns(table, columns, observation_index, training_spec, parsed), columns
        return parsed, [column]

    parsed = parse_axis_times(table, column, observation_index, training_spec)
    time = parsed.time
    if parsed.spec["kind"] == "date":
        time_of_day_column = _find_time_of_day_column(table, column, other_columns, observation_index, time)
        if time_of_day_column:
            columns = [column, time_of_day_column]
            return _combine_columns(table, columns, observation_index, training_spec), columns
    elif other_columns:
        max_time_of_day = SECONDS_PER_DAY if is_time_of_day_like(table[column]) else _MAX_HHMM
        if np.nanmax(time, initial=0) <= max_time_of_day:
            _reject_unused_date_columns(table, column, other_columns, observation_index, time)
    return parsed, [column]


def reject_midnight_rollover(
    table: Table, times: EventTimes, observation_index: np.ndarray, variate: np.ndarray | None
) -> None:
    """Raise `InputError` for times of day that pass midnight, since sorting would reorder them.

    `variate` holds the variate code of each row of a long table, and is None for a wide table.
    """
    column = times.columns[0]
    is_elapsed = times.spec["kind"] == "elapsed"
    if not (is_elapsed and is_time_of_day_like(table[column]) and _is_within_one_day(times.time)):
        return
    message = (
        "the time of day {} seems to be on the day after the previous row. Add the dates, continue the "
        "hours past 24:00, or sort the rows by time if they are elapsed times."
    )
    groupings = [observation_index]
    if variate is not None:
        series_index = (observation_index.astype(np.int64) << 32) | (variate + 1)
        groupings.append(series_index)
    for group_index in groupings:
        grouped = pd.Series(times.time).groupby(group_index)
        time_delta = grouped.diff().to_numpy()
        time_until_first = grouped.transform("first").to_numpy() - times.time
        backward_mask = time_delta < 0
        # Unsorted rows step backward often and by any amount. A rollover steps backward by most of a day
        # or, if the records cover only the daytime, rarely and to within an hour of the first time.
        is_overnight = (time_delta[backward_mask] <= -SECONDS_PER_DAY / 2).all()
        is_rare = (time_delta > 0).sum() >= max(4, 3 * backward_mask.sum())
        is_daytime_only = is_rare and (np.abs(time_until_first[backward_mask]) <= 3600).all()
        if variate is not None and group_index is observation_index:  # each variate may restart the time
            rollover_mask = backward_mask & is_overnight & (time_until_first >= SECONDS_PER_DAY / 2)
        else:
            rollover_mask = backward_mask & (is_overnight or is_daytime_only)
        table.reject_rows(rollover_mask, column, message)


def _is_within_one_day(time: np.ndarray) -> bool:
    return not ((time < 0) | (time > SECONDS_PER_DAY)).any()


def _find_date_column(table: Table, time_column: str, other_columns: list[str]) -> str | None:
    """Return the column of dates whose name marks it as the companion of `time_column`."""
    for name in (fold_name(time_column).replace("time", "date"), "date", "day"):
        column = table.find_column(name)
        if column in other_columns and (is_date_like(table[column]) or _is_compact_date_like(table[column])):
            return column
    return None


def _is_compact_date_like(cells: pa.ChunkedArray) -> bool:
    if not (is_text(cells) or pa.types.is_integer(cells.type)):
        return False
    head = get_head_values(cells[:20].cast(pa.string()))
    return bool(head) and all(map(_COMPACT_DATE_REGEX.fullmatch, head))


def _find_time_of_day_column(
    table: Table, date_column: str, other_columns: list[str], observation_index: np.ndarray, dates: np.ndarray
) -> str | None:
    """Return the time-of-day companion of `date_column`, if all `dates` are at midnight.

    Without a companion, any other time-of-day column that varies within a day raises `InputError`.
    """
    if np.nansum(dates[:100] % SECONDS_PER_DAY):  # the first rows usually suffice
        return None
    candidates = [name for name in other_columns if is_time_of_day_like(table[name])]
    if not candidates or np.nansum(dates % SECONDS_PER_DAY):
        return None
    companion = table.find_column(fold_name(date_column).replace("date", "time"), "time")
    if companion in candidates:
        return companion
    if not table.context.from_training:
        for name in candidates:
            varying_mask = _find_varying_rows(table, name, [observation_index, dates])
            _reject_unused_column(table, name, [date_column, name], varying_mask)
    return None


def _reject_unused_date_columns(
    table: Table, time_column: str, other_columns: list[str], observation_index: np.ndarray, time: np.ndarray
) -> None:
    """Raise `InputError` if another column distinguishes days that `time_column` alone would merge."""
    is_time_of_day = is_time_of_day_like(table[time_column])
    group_keys = [observation_index] if is_time_of_day else [observation_index, time]
    for name in other_columns:
        if not (fold_name(name) in ("date", "day") or (is_time_of_day and is_date_like(table[name]))):
            continue
        invalid_mask = _find_varying_rows(table, name, group_keys)
        if not invalid_mask.any() and not is_time_of_day and is_date_like(table[name]):
            with suppress(InputError):  # an unused column need not be parsable
                dates = pd.Series(parse_times(table, name, observation_index, {}).time)
                dates = dates.iloc[np.argsort(time)]
                is_decreasing = dates.groupby(observation_index[dates.index]).diff() < 0
                invalid_mask = is_decreasing.sort_index().to_numpy()
        _reject_unused_column(table, name, [name, time_column], invalid_mask & ~np.isnan(time))


def _find_varying_rows(table: Table, column: str, group_keys: list[np.ndarray]) -> np.ndarray:
    """Return a mask of the rows whose cell in `column` differs from the first one of their group."""
    codes = pd.Series(read_names(table, column).codes).replace(-1, np.nan)
    first_codes = codes.groupby(group_keys).transform("first")
    return ((codes - first_codes).abs() > 0).to_numpy()


def _reject_unused_column(
    table: Table, column: str, suggested_columns: list[str], invalid_mask: np.ndarray
) -> None:
    date_column, time_of_day_column = suggested_columns
    message = (
        "{} is another day or time of day than in other rows, and would be lost. Name both columns with "
        f"--time {date_column} --time {time_of_day_column} (time={suggested_columns} in Python), or exclude "
        f"{column!r} with {format_option('ignore')}."
    )
    table.reject_rows(invalid_mask, column, message)


def _combine_columns(
    table: Table,
    columns: list[str],
    observation_index: np.ndarray,
    training_spec: ColumnSpec,
    time_of_day: ParsedTimes | None = None,
) -> ParsedTimes:
    """Combine a day and a time of day, or a year, a month and so on. `time_of_day` may be parsed already."""
    components = [fold_name(name).removesuffix("s") for name in columns]
    if {"year", "month"} <= set(components) <= set(_DATE_COMPONENTS):
        time = _combine_date_components(table, dict(zip(components, columns, strict=True)), observation_index)
        return ParsedTimes(time, {"kind": "date"})
    if len(columns) > 2:
        raise InputError(
            f"{format_option('time')} takes one column, a day and a time of day, or columns named year, "
            f"month, day and so on; got {format_names(columns)}."
        )
    day_column, time_of_day_column = columns
    if is_date_like(table[time_of_day_column]) and not is_date_like(table[day_column]):
        day_column, time_of_day_column = time_of_day_column, day_column
    day_start, spec, day_has_zone = parse_axis_times(table, day_column, observation_index, training_spec)
    if spec["kind"] == "number":  # day 1, day 2
        day_start = day_start * SECONDS_PER_DAY
        spec = {"kind": "elapsed"}
    elif spec["kind"] == "date":
        message = f"{{}} already has a time of day. Name only {day_column!r} as the time."
        table.reject_rows(day_start % SECONDS_PER_DAY > 0, day_column, message)
    if time_of_day is None:
        time_of_day, is_hhmm = _parse_time_of_day(table, time_of_day_column, observation_index, training_spec)
        if is_hhmm:
            spec["hhmm"] = True
    return ParsedTimes(day_start + time_of_day.time, spec, day_has_zone | time_of_day.has_zone)


def _parse_time_of_day(
    table: Table, column: str, observation_index: np.ndarray, training_spec: ColumnSpec
) -> tuple[ParsedTimes, bool]:
    """Return the seconds since midnight, and whether the format is HHMM, which 0005 alone does not reveal."""
    kind = "elapsed" if is_time_of_day_like(table[column]) else "number"
    parsed = parse_times(table, column, observation_index, {"kind": kind})
    time, spec, _ = parsed
    message = "{} is not a time of day. Format it as 14:30, or as an hour from 0 to 24."
    if spec["kind"] != "number":
        table.reject_rows(~np.isnan(time) & (spec["kind"] != "elapsed"), column, message)
        return parsed, False
    is_hhmm = bool(training_spec.get("hhmm") if training_spec else (time >= 100).any())
    hours = time // 100 + time % 100 / 60 if is_hhmm else time
    table.reject_rows((hours < 0) | (hours > 24) | (time % 100 >= 60), column, message)
    return ParsedTimes((hours * 3600).round(3), {"kind": "elapsed"}), is_hhmm


def _combine_date_components(
    table: Table, columns: dict[str, str], observation_index: np.ndarray
) -> np.ndarray:
    """Return Unix seconds. `columns` maps "year", "month" and so on to column names."""
    components = pd.DataFrame(
        {
            component: parse_times(table, column, observation_index, {"kind": "number"}).time
            for component, column in columns.items()
        }
    )
    dates = pd.to_datetime(components if "day" in columns else components.assign(day=1), errors="coerce")
    invalid_mask = dates.isna() & components.notna().all(axis="columns")
    message = "{} does not form a valid date in this row. Correct it."
    table.reject_rows(invalid_mask.to_numpy(), columns.get("day", columns["month"]), message)
    return to_seconds(pa.array(dates))
