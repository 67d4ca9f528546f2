"""Parsing of the day part of dates that are not ISO 8601, whose day, month and year may be in any order.

A *short date* has a two-digit year, as 23.06.29 does, so any of its parts may be the day.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from cograph.io.parsing.names import read_names
from cograph.io.schema import ColumnSpec
from cograph.io.table import Table

INVALID_TIME_MESSAGE = "{} is not a time. Use a number, a date such as 2024-01-31 14:30, or elapsed HH:MM."
_YEAR_LAST_REGEX = re.compile(r"(?P<first>\d\d?) (?P<second>\d\d?) (?P<year>\d{4}|\d\d)")
_SHORT_DATE_REGEX = re.compile(r"\d\d? \d\d? \d\d|\d\d \d\d? \d")
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
_MONTH_FORMATS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b")  # a month is parsed as its first day
_FORMATS_BY_FIRST_PART = {
    "day": ("%d %m %Y", "%d %m %y"),
    "month": ("%m %d %Y", "%m %d %y"),
    "year": ("%y %m %d", "%y %b %d"),
}
_OPTIONS_BY_FIRST_PART = {
    "day": "--dayfirst (dayfirst=True in Python)",
    "month": "--monthfirst (dayfirst=False in Python)",
    "year": "--yearfirst (yearfirst=True in Python)",
}
_MIN_SORTED_STEPS = 6  # this many changes of the day are not in order by chance
_MIN_SPAN_RATIO = 4  # fewer suffice if the wrong order spreads them over this many times the span


class ParsedDays(NamedTuple):
    """The distinct days of a column."""

    midnight: np.ndarray  # [num_days] Unix seconds
    spec: ColumnSpec  # "dayfirst" or "yearfirst", if a date depends on it


def parse_days(
    table: Table,
    column: str,
    day_texts: list[str],
    day_codes: np.ndarray,
    observation_index: np.ndarray,
    training_spec: ColumnSpec,
) -> ParsedDays:
    """Parse `day_texts`, of which row `i` of `table` has `day_texts[day_codes[i]]`."""
    context = table.context
    days = [_normalize_day(day) for day in day_texts]
    has_short_dates = any(map(_SHORT_DATE_REGEX.fullmatch, days))
    if has_short_dates and context.schema.options.get("yearfirst"):
        first_part = "year"
        spec = {"yearfirst": True}
    else:
        dayfirst = _resolve_dayfirst(table, column, days, day_codes, training_spec)
        first_part = "month" if dayfirst is False else "day"
        spec = {} if dayfirst is None else {"dayfirst": dayfirst}
    midnight = _parse_in_order(days, first_part)
    other_parts = [
        part for part in _FORMATS_BY_FIRST_PART if part != first_part and (has_short_dates or part != "year")
    ]
    if np.isnan(midnight).any():
        is_numeric = np.array([_is_order_dependent(day) for day in days])
        other_options = " or ".join(_OPTIONS_BY_FIRST_PART[part] for part in other_parts)
        message = f"{{}} is not a date with the {first_part} first. Correct it, or pass {other_options}."
        table.reject_rows((np.isnan(midnight) & is_numeric)[day_codes], column, message)
        table.reject_rows(np.isnan(midnight)[day_codes], column, INVALID_TIME_MESSAGE)
    if spec and any(map(_has_ambiguous_order, days)):
        alternatives = {part: _parse_in_order(days, part) for part in other_parts}
        _reject_scrambled_order(table, column, midnight, alternatives, day_codes, observation_index)
    return ParsedDays(midnight, spec)


def _normalize_day(day: str) -> str:
    """Separate the parts of `day` by single spaces. A quarter or an ISO week becomes its first day."""
    day = re.sub(r"[-/.,\s]+", " ", day).strip()
    if compact_match := re.fullmatch(r"(\d{4})(?:(\d\d)(\d\d)|M(\d\d))", day):
        return " ".join(filter(None, compact_match.groups()))
    year_first = re.sub(r"^(Q\d) (\d+)$", r"\2\1", day)
    if quarter_match := re.fullmatch(r"(\d{4}) ?Q([1-4])", year_first):
        year, quarter = quarter_match.groups()
        return f"{year} {3 * int(quarter) - 2} 1"
    if week_match := re.fullmatch(r"(\d{4}) ?W(\d\d)", day):
        year, week = week_match.groups()
        with suppress(ValueError):
            return date.fromisocalendar(int(year), int(week), 1).strftime("%Y %m %d")
    return day


def _resolve_dayfirst(
    table: Table, column: str, days: list[str], day_codes: np.ndarray, training_spec: ColumnSpec
) -> bool | None:
    """Return whether the day precedes the month, or None if no date depends on it.

    Row `i` has the normalized day `days[day_codes[i]]`.
    """
    context = table.context
    if context.dayfirst is not None:
        return bool(context.dayfirst)
    inferred_dayfirst = _infer_dayfirst(days)
    training_dayfirst = training_spec.get("dayfirst", context.training_schema.options.get("dayfirst"))
    # If neither is known, or they disagree, a row could parse differently in isolation than in the table.
    if len({inferred_dayfirst, training_dayfirst} - {None}) != 1:
        message = (
            "{} may start with the day or with the month. Specify which with --dayfirst or --monthfirst "
            "(dayfirst=True or False in Python), or format dates as 2024-01-31."
        )
        if any(map(_SHORT_DATE_REGEX.fullmatch, days)):
            message += f" If it starts with the year, pass {_OPTIONS_BY_FIRST_PART['year']}."
        is_ambiguous = np.array([_has_ambiguous_order(day) for day in days])
        table.reject_rows(is_ambiguous[day_codes], column, message)
    return training_dayfirst if inferred_dayfirst is None else inferred_dayfirst


def _infer_dayfirst(days: Iterable[str]) -> bool | None:
    """Return whether dates such as "31 01 2024" start with the day, or None if they do not determine it."""
    dates = [match.groups() for match in map(_YEAR_LAST_REGEX.fullmatch, days) if match]
    if any(len(year) == 2 for _, _, year in dates):  # 24/01/31 could also start with the year
        return None
    for first, second, _ in dates:
        if (int(first) > 12) != (int(second) > 12):
            return int(first) > 12
    return None


def _has_ambiguous_order(day: str) -> bool:
    """Return whether `day` is a different valid date depending on the order of day and month."""
    match = _YEAR_LAST_REGEX.fullmatch(day)
    if not match:
        return bool(_SHORT_DATE_REGEX.fullmatch(day))
    first = int(match["first"])
    second = int(match["second"])
    return len(match["year"]) == 2 or (first != second and max(first, second) <= 12)


def _is_order_dependent(day: str) -> bool:
    return bool(_YEAR_LAST_REGEX.fullmatch(day) or _SHORT_DATE_REGEX.fullmatch(day))


def _parse_in_order(days: list[str], first_part: str) -> np.ndarray:
    """Return the Unix time of midnight on each of the normalized `days`, or NaN if it is invalid."""
    day_series = pd.Series(days, dtype=object)
    seconds = np.full(len(days), np.nan)
    for date_format in (*_FORMATS_BY_FIRST_PART[first_part], *_DAY_FORMATS, *_MONTH_FORMATS):
        unparsed_mask = np.isnan(seconds)
        if not unparsed_mask.any():
            break
        dates = pd.to_datetime(day_series[unparsed_mask], format=date_format, errors="coerce")
        seconds[unparsed_mask] = (dates.to_numpy("M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds


def _reject_scrambled_order(
    table: Table,
    column: str,
    midnight: np.ndarray,
    alternatives: dict[str, np.ndarray],
    day_codes: np.ndarray,
    observation_index: np.ndarray,
) -> None:
    """Raise `InputError` if each series is sorted with another part of the date first, and not as parsed.

    `alternatives` holds the `[num_days]` result of each other order, by its first part.
    """
    alternatives = {part: days for part, days in alternatives.items() if not np.isnan(days).any()}
    if not alternatives:
        return
    rows = np.flatnonzero(
        (np.diff(day_codes, prepend=-1) != 0) | (np.diff(observation_index, prepend=-1) != 0)
    )
    keys = [observation_index[rows]]
    if variate_column := table.find_role_column("variate"):
        keys.append(read_names(table, variate_column).codes[rows])

    def compute_steps(days: np.ndarray) -> np.ndarray:
        return pd.Series(days[day_codes[rows]]).groupby(keys).diff().to_numpy()

    steps = compute_steps(midnight)
    unsorted_mask = min(steps < 0, steps > 0, key=np.sum)  # the rows may be in descending order
    if not unsorted_mask.any():
        return
    for part, days in alternatives.items():
        other_steps = compute_steps(days)
        is_sorted = not ((other_steps < 0).any() and (other_steps > 0).any())
        has_many_steps = (np.abs(other_steps) > 0).sum() >= _MIN_SORTED_STEPS
        if is_sorted and (has_many_steps or np.ptp(midnight) > _MIN_SPAN_RATIO * np.ptp(days)):
            first_date, last_date = np.array([midnight.min(), midnight.max()]).astype("M8[s]").astype("M8[D]")
            message = (
                f"with this order of day, month and year, {{}} is out of sequence, and the dates run from "
                f"{first_date} to {last_date}. With the {part} first, the rows are sorted. Pass "
                f"{_OPTIONS_BY_FIRST_PART[part]}, or format dates as 2024-01-31."
            )
            table.raise_cell_error(int(rows[unsorted_mask.argmax()]), column, message)
