"""Conversion of numeric times with a declared unit: Unix times and spreadsheet serial numbers."""

import numpy as np

from cograph.io.parsing.dates import ParsedTimes, make_date_spec
from cograph.io.schema import SPREADSHEET_UNIT, TICKS_PER_SECOND
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option

_SERIAL_OF_UNIX_EPOCH = 25_569  # days from 30 December 1899 to 1 January 1970
_SECONDS_PER_DAY = 86_400
_MIN_TYPICAL_SECONDS = 631_152_000  # 1990
_MAX_TYPICAL_SECONDS = 2_840_140_800  # 2060
_MAX_DATE_SECONDS = 32_503_680_000  # the year 3000
_MAX_ELAPSED_SECONDS = 100_000_000  # about three years; smaller times count from the start of a recording


def convert_numeric_times(table: Table, column: str, numbers: np.ndarray, unit: str) -> ParsedTimes:
    """Convert `numbers` in `unit` to dates or, if they are too small for Unix times, to elapsed seconds.

    Raises:
        InputError: If the numbers are evidently in another unit.
    """
    seconds = _to_seconds(numbers, unit)
    likely_unit = _find_unix_unit(numbers)
    hint = f" It looks like a Unix time in {likely_unit!r}." if likely_unit else ""
    message = f"{{}} is not a plausible time in the unit {unit!r}.{hint} Check {format_option('time_unit')}."
    is_other_unit = likely_unit not in (None, unit)
    table.reject_rows(np.abs(seconds) >= (0 if is_other_unit else _MAX_DATE_SECONDS), column, message)
    if unit == SPREADSHEET_UNIT:
        return ParsedTimes(seconds, make_date_spec(is_zoned=False))
    if np.nanmax(np.abs(seconds), initial=0) < _MAX_ELAPSED_SECONDS:
        return ParsedTimes(seconds, {"kind": "elapsed"})
    return ParsedTimes(seconds, make_date_spec(is_zoned=True), has_zone=True)


def guess_time_unit(column: str, numbers: np.ndarray) -> str | None:
    """Return the unit in which all `numbers` are dates from 1990 to 2060, or None.

    Serial numbers are small enough to be other quantities, so the name of `column` must mention a date.
    """
    has_date_name = any(word in fold_name(column) for word in ("date", "time", "day", "serial"))
    if has_date_name and _are_typical_dates(numbers, SPREADSHEET_UNIT):
        return SPREADSHEET_UNIT
    return _find_unix_unit(numbers)


def _find_unix_unit(numbers: np.ndarray) -> str | None:
    return next((unit for unit in TICKS_PER_SECOND if _are_typical_dates(numbers, unit)), None)


def _are_typical_dates(numbers: np.ndarray, unit: str) -> bool:
    subsample = numbers[:: len(numbers) // 1000 + 1]
    seconds = _to_seconds(subsample[~np.isnan(subsample)], unit)
    return len(seconds) > 0 and seconds.min() >= _MIN_TYPICAL_SECONDS and seconds.max() < _MAX_TYPICAL_SECONDS


def _to_seconds(numbers: np.ndarray, unit: str) -> np.ndarray:
    """Convert to seconds, rounded so that a time equals the same one written as a date."""
    with np.errstate(over="ignore", invalid="ignore"):
        if unit == SPREADSHEET_UNIT:
            return np.round((numbers - _SERIAL_OF_UNIX_EPOCH) * _SECONDS_PER_DAY, 3)
        return np.round(numbers * (10**6 / TICKS_PER_SECOND[unit])) / 10**6
