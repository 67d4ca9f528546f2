"""Parsing of a duration parameter, such as a horizon, into the unit of the stored times."""

import math
import re
import warnings
from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from cograph.data.store import TIME_KIND_DESCRIPTIONS
from cograph.errors import InputError

Duration = float | str | timedelta | np.timedelta64

_MONTHS_PATTERN = re.compile(r"(\d+\.?\d*)\s*(?:(mo|mon|month)|(q|quarter)|(y|yr|year))s?", re.IGNORECASE)
_WEEKS_PATTERN = re.compile(r"(?<![a-z])(week|wk)s?\b", re.IGNORECASE)
_MAX_MONTHS = 120_000


def parse_duration(duration: Any, time_kind: str, name: str) -> float:
    """Return `duration` in the data's unit if `time_kind` is `"number"`, and else in seconds.

    Args:
        duration: A positive number for numeric times. For dates and elapsed times, a timedelta or a string
            with a unit, such as `"24h"`. Months, quarters and years need dates, and give the greatest
            length that they can have.
        time_kind: The `time_kind` of the data.
        name: The name of the parameter, for error messages.

    Raises:
        InputError: If `duration` is not positive and finite, or does not fit `time_kind`.
    """
    value, has_unit = _try_parse_duration(duration)
    if not 0 < value < math.inf:
        raise InputError(
            f"The {name} is a length of time. It must be a number above 0 in the data's unit of time or, "
            f"for dates, a duration such as '24h', '7 days' or '12 months'; got {duration!r}."
        )
    if has_unit and time_kind == "number":
        raise InputError(
            f"The {name} {duration!r} is a duration, but the times are plain numbers. Pass a number in "
            "their unit, or declare that unit with --time-unit (time_unit= in Python)."
        )
    if parse_month_count(duration) and time_kind != "date":
        raise InputError(
            f"The {name} {duration!r} needs dates, but the times are {TIME_KIND_DESCRIPTIONS[time_kind]}. "
            "Pass it in days."
        )
    if not has_unit and time_kind != "number":
        raise InputError(
            f"The times are {TIME_KIND_DESCRIPTIONS[time_kind]}, so the {name} {duration!r} needs a unit, "
            f"as in '{value:g}h' or '{value:g} days'."
        )
    return value


def parse_month_count(duration: Any) -> int:
    """Return the number of months in a duration such as `"3 months"` or `"1y"`, or 0 for any other value."""
    match = _MONTHS_PATTERN.fullmatch(duration.strip()) if isinstance(duration, str) else None
    if match is None:
        return 0
    number, months, quarters, _ = match.groups()
    month_count = float(number) * (1 if months else 3 if quarters else 12)
    return int(month_count) if month_count.is_integer() and month_count <= _MAX_MONTHS else 0


def serialize_duration(value: Any) -> Any:
    """Convert a timedelta to a string for a model file, and return any other `value` unchanged."""
    return str(pd.Timedelta(value)) if isinstance(value, timedelta | np.timedelta64) else value


def _try_parse_duration(duration: Any) -> tuple[float, bool]:
    """Return the value, or NaN if it is invalid, and whether it has a unit and so is in seconds."""
    if isinstance(duration, str | Real) and not isinstance(duration, bool | np.timedelta64):
        with suppress(ValueError):
            return float(duration), False
    if month_count := parse_month_count(duration):
        first_months = np.arange(48).astype("M8[M]")  # a cycle of leap years
        last_months = first_months + np.timedelta64(month_count, "M")
        return float((last_months.astype("M8[s]") - first_months.astype("M8[s]")).max().astype(int)), True
    if isinstance(duration, str):
        duration = _WEEKS_PATTERN.sub("W", duration)
    if isinstance(duration, str | timedelta | np.timedelta64):
        # pandas deprecates spellings such as "7d", but still parses them.
        with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            return pd.Timedelta(duration).total_seconds(), True
    return math.nan, False
