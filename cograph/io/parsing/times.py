"""Parsing of one column of numbers, dates or elapsed times as float64.

A *compact date* is a date written as one integer, such as 20240131.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cograph.data.dense import widen_time
from cograph.errors import InputError
from cograph.io.arrays import (
    ArrowColumn,
    is_blank,
    is_numeric,
    is_text,
    match_regex,
    take_with_fill,
    to_mask,
    try_cast,
)
from cograph.io.parsing.dates import ParsedTimes, make_date_spec, parse_time_strings
from cograph.io.parsing.missing import get_head_values, replace_na_with_null
from cograph.io.parsing.numbers import NUMBER_PATTERN, parse_numbers, reject_invalid_numbers
from cograph.io.schema import TICKS_PER_SECOND, ColumnSpec
from cograph.io.table import Table

_ISO_TIMESTAMP_TYPES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
# By number of digits.
_COMPACT_DATE_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DATE_REGEX = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[-.]\d\d?[-.]\d\d(?=[ T]\d\d?:)|[A-Za-z]{3,9} \d\d?,? \d{4})($|[ T,])"
)
_TIME_OF_DAY_REGEX = re.compile(r"-?\d+:\d\d|\d\d?\.\d\d\.\d\d$")
_TEMPORAL_REGEX = re.compile(f"{_DATE_REGEX.pattern}|{_TIME_OF_DAY_REGEX.pattern}")


def is_date_like(cells: ArrowColumn) -> bool:
    """Return whether `cells` has a date or timestamp type, or starts mostly with date-like text."""
    if not is_text(cells):
        return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    return _has_majority_match(cells, _DATE_REGEX)


def is_time_of_day_like(cells: ArrowColumn) -> bool:
    """Return whether `cells` has a time type, or starts mostly with text such as 14:30."""
    if not is_text(cells):
        return pa.types.is_time(cells.type)
    return _has_majority_match(cells, _TIME_OF_DAY_REGEX)


def is_temporal_like(cells: ArrowColumn) -> bool:
    """Return whether `cells` has a temporal type, or starts mostly with dates or times of day."""
    if not is_text(cells):
        return pa.types.is_temporal(cells.type)
    return _has_majority_match(cells, _TEMPORAL_REGEX)


def _has_majority_match(cells: ArrowColumn, regex: re.Pattern[str]) -> bool:
    head = get_head_values(cells, max_count=7)
    match_count = sum(1 for cell in head if regex.match(cell))
    return 2 * match_count > len(head)


def parse_times(
    table: Table,
    column: str,
    observation_index: np.ndarray,
    training_spec: ColumnSpec,
    allow_compact_dates: bool = True,
) -> ParsedTimes:
    """Parse `column` as times. Dates become Unix seconds, elapsed times seconds, and numbers stay as is.

    `observation_index` has shape `[num_rows]`. A date with no zone is parsed as if it were in UTC.
    """
    cells = table[column]
    if is_text(cells) and not _is_number_like(cells):
        for timestamp_type in _ISO_TIMESTAMP_TYPES:  # a cast needs a zone in all cells or in none
            timestamps = try_cast(cells, timestamp_type)
            if timestamps is not None:
                return _convert_timestamps(timestamps)
        return parse_time_strings(table, column, observation_index, training_spec)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        timestamps = cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells
        return _convert_timestamps(timestamps)
    if pa.types.is_duration(cells.type) or pa.types.is_time(cells.type):
        durations = cells.cast(pa.time64("ns")) if pa.types.is_time(cells.type) else cells
        return ParsedTimes(to_seconds(durations), {"kind": "elapsed"})
    if not (is_text(cells) or is_numeric(cells)):
        raise InputError(f"{table.name}, column {column!r} has the type {cells.type}. Use numbers or dates.")

    time, invalid_mask = parse_numbers(table, column)
    message_suffix = ", as the other times are. Correct it or remove the row."
    reject_invalid_numbers(table, column, cells, invalid_mask, message_suffix)
    if pa.types.is_floating(cells.type):
        time = widen_time(cells)
    table.reject_rows(np.isinf(time), column, "the time is infinite. Correct it or remove the row.")
    if allow_compact_dates and training_spec.get("kind") != "number":
        dates = _try_parse_compact_dates(table, column, time)
        if dates is not None:
            table.context.add_count("times such as 20240131, read as dates", np.isfinite(time).sum())
            return ParsedTimes(dates, {"kind": "date", "stamps": True})
    return ParsedTimes(time, {"kind": "number"})


def _convert_timestamps(timestamps: ArrowColumn) -> ParsedTimes:
    has_zone = bool(timestamps.type.tz)
    return ParsedTimes(to_seconds(timestamps), make_date_spec(has_zone), has_zone)


def _is_number_like(cells: ArrowColumn) -> bool:
    """Return whether at least half of the first non-missing text `cells` are numbers."""
    head = cells[:100]
    if head.null_count < len(head) and try_cast(head, pa.float64()) is not None:
        return True
    head = replace_na_with_null(cells[:1000]).drop_null() or replace_na_with_null(cells).drop_null()[:1000]
    return match_regex(pc.utf8_ltrim(head, "−"), NUMBER_PATTERN).sum() * 2 >= len(head)


def to_seconds(cells: ArrowColumn) -> np.ndarray:
    """Convert Arrow timestamps, durations or times to float64 seconds, with NaN for null."""
    ticks = np.asarray(pc.fill_null(cells.cast(pa.int64()), 0))
    ticks_per_second = TICKS_PER_SECOND[cells.type.unit]
    whole_seconds, remainder = np.divmod(ticks, ticks_per_second)  # so that whole seconds stay exact
    seconds = whole_seconds + remainder / ticks_per_second
    return np.where(to_mask(pc.is_null(cells)), np.nan, seconds) if cells.null_count else seconds


def _try_parse_compact_dates(table: Table, column: str, numbers: np.ndarray) -> np.ndarray | None:
    """Return Unix seconds if `numbers` are compact dates from 1900 to 2299, and else None.

    As plain numbers, 20240131 and 20240201 would be 70 apart.
    """
    subsample = numbers[:: len(numbers) // 1000 + 1]
    subsample = subsample if np.isfinite(subsample).any() else numbers
    subsample = subsample[~np.isnan(subsample)]
    if not len(subsample) or (subsample % 1).any():
        return None
    median = np.sort(subsample)[len(subsample) // 2]
    digit_count = len(str(int(median)))
    lower_bound = 1900 * 10.0 ** (digit_count - 4)
    upper_bound = 2300 * 10.0 ** (digit_count - 4)
    _reject_ambiguous_compact_dates(table, column, np.unique(subsample))
    in_range_count = ((lower_bound <= subsample) & (subsample < upper_bound)).sum()
    if digit_count not in _COMPACT_DATE_FORMATS or 2 * in_range_count <= len(subsample):
        return None
    date_format = _COMPACT_DATE_FORMATS[digit_count]

    def parse_candidates(candidates: np.ndarray) -> np.ndarray:
        in_range = (lower_bound <= candidates) & (candidates < upper_bound) & (candidates % 1 == 0)
        text = np.where(in_range, candidates, 0).astype(np.int64).astype(str)
        dates = pd.to_datetime(text, format=date_format, errors="coerce")
        # 20241301 also parses, as 30 January, so each date must round-trip.
        round_trips = np.asarray(dates.strftime(date_format), str) == text
        return np.where(round_trips, to_seconds(pa.array(dates)), np.nan)

    # Few plain numbers are valid dates by chance, so if half of them are, the others are typos.
    if np.isnan(parse_candidates(np.unique(subsample))).mean() > 0.5:
        return None
    codes, unique_numbers = pd.factorize(numbers)
    seconds = take_with_fill(parse_candidates(unique_numbers), codes, np.nan)
    message = (
        "{} is not a date, but the other times are dates such as 20240131. Correct it. If the times are "
        "plain numbers, shift them to another origin."
    )
    table.reject_rows(np.isnan(seconds) & ~np.isnan(numbers), column, message)
    return seconds


def _reject_ambiguous_compact_dates(table: Table, column: str, sorted_numbers: np.ndarray) -> None:
    """Raise `InputError` for times such as 31012024 or 240131.

    As dates, the order of their parts is unknown. As numbers, they give incorrect time deltas.
    """
    # The bounds are 01-01-01 and 31-12-2099.
    if len(sorted_numbers) < 2 or sorted_numbers[0] < 10_101 or sorted_numbers[-1] > 31_122_099:
        return
    first_part = sorted_numbers // 10**6
    second_part = sorted_numbers // 10**4 % 100
    year = sorted_numbers % 10**4
    has_valid_years = ((year >= 1900) & (year < 2100)).all()
    is_year_last = has_valid_years and (
        _is_valid_day_and_month(first_part, second_part) or _is_valid_day_and_month(second_part, first_part)
    )
    year_month, day = np.divmod(sorted_numbers, 100)
    has_two_digit_year = (
        len(sorted_numbers) > 3
        and sorted_numbers[-1] < 10**6
        and year_month[0] != year_month[-1]
        and _is_valid_day_and_month(day, year_month % 100)
        and (day > 12).any()
    )
    if is_year_last or has_two_digit_year:
        message = (
            "{} may be a date. If so, format it as 2024-01-31. If the times are plain numbers, shift them "
            "to another origin."
        )
        table.reject_rows(~is_blank(table[column]), column, message)


def _is_valid_day_and_month(day: np.ndarray, month: np.ndarray) -> bool:
    return bool(((day >= 1) & (day <= 31) & (month >= 1) & (month <= 12)).all())
