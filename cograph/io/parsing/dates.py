"""Parsing of elapsed times, and of dates that are not ISO 8601.

Each cell is split at its first colon into a prefix, such as "31/01/2024 10", and a suffix, such as
"30:15 PM". Millions of times have few distinct prefixes and suffixes, and only those are parsed.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cograph.io.arrays import ArrowColumn, factorize_column, to_mask
from cograph.io.parsing.days import INVALID_TIME_MESSAGE, parse_days
from cograph.io.parsing.missing import get_head_values, replace_na_with_null
from cograph.io.schema import ColumnSpec
from cograph.io.table import Table

_PREFIX_PATTERN = r"^(?:(?P<day>.*?)[\sT,]+)?(?P<sign>[-+]?)(?P<hour>\d{1,9})$"
_SUFFIX_PATTERN = (
    r"(?i)^(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?\pZ*(?P<meridiem>[AP]M)?\s*"
    r"(?P<zone>Z|(?:UTC|GMT)?"
    r"(?:(?P<offset_sign>[-+])(?P<offset_hours>[01]\d):?(?P<offset_minutes>[0-5]\d)?)?)$"
)
_DAY_COUNT_REGEX = re.compile(r"(?P<count>-?\d+) days?")  # as pandas formats a duration
_DOTTED_TIME_PATTERN = r"(^|[ T])(\d\d?)\.([0-5]\d)\.([0-5]\d)$"  # 18.00.00
_UNAMBIGUOUS_DOTTED_TIME_REGEX = re.compile(
    r".*[ T]\d\d?\.\d\d\.\d\d|0?0\.\d\d\.\d\d|\d\d?\.(00|3[2-9]|[45]\d)\.\d\d"
)


class ParsedTimes(NamedTuple):
    """A column parsed as times."""

    time: np.ndarray  # [num_rows] float64, NaN for a missing value
    spec: ColumnSpec
    has_zone: np.ndarray | bool = False  # for all rows or for each, whether the cell states a time zone


def parse_time_strings(
    table: Table, column: str, observation_index: np.ndarray, training_spec: ColumnSpec
) -> ParsedTimes:
    """Parse a text column of dates or elapsed times as seconds. The first row determines which it holds."""
    text = replace_na_with_null(table[column]).cast(pa.string())
    text = _convert_dotted_times(text, training_spec)
    present_mask = to_mask(pc.is_valid(text))
    table = table.filter_rows(present_mask)
    text = text.drop_null()
    observation_index = observation_index[present_mask]
    has_colon = pc.match_substring(text, ":")
    if not pc.all(has_colon).as_py():
        text = pc.if_else(has_colon, text, pc.binary_join_element_wise(text, "0:00", " "))

    # `prefixes` and `suffixes` hold the regex groups of each distinct half, and the codes index them by row.
    halves = pc.split_pattern(text, ":", max_splits=1)
    prefix_codes, unique_prefixes = factorize_column(pc.list_element(halves, 0))
    suffix_codes, unique_suffixes = factorize_column(pc.list_element(halves, 1))
    prefixes = pc.extract_regex(unique_prefixes, _PREFIX_PATTERN)
    suffixes = pc.extract_regex(unique_suffixes, _SUFFIX_PATTERN)
    invalid_mask = to_mask(prefixes.is_null())[prefix_codes] | to_mask(suffixes.is_null())[suffix_codes]
    table.reject_rows(invalid_mask, column, INVALID_TIME_MESSAGE)

    prefix_day_codes, days = factorize_column(prefixes.field("day"))
    day_codes = prefix_day_codes[prefix_codes]
    hour = _parse_group_number(prefixes, "hour")[prefix_codes]
    if _has_group(suffixes, "meridiem").any():
        has_meridiem = _has_group(suffixes, "meridiem")[suffix_codes]
        table.reject_rows(has_meridiem & (hour > 12), column, INVALID_TIME_MESSAGE)
        is_pm = to_mask(pc.equal(pc.ascii_upper(suffixes.field("meridiem")), "PM"))[suffix_codes]
        hour = np.where(has_meridiem, hour % 12 + 12 * is_pm, hour)
    utc_offset = _parse_utc_offset(suffixes)
    suffix_seconds = _parse_group_number(suffixes, "minute") * 60 + _parse_group_number(suffixes, "second")
    time_of_day = hour * 3600 + (suffix_seconds - utc_offset)[suffix_codes]

    day_count_matches = [_DAY_COUNT_REGEX.fullmatch(day or "0 days") for day in days.to_pylist()]
    time = np.full(len(present_mask), np.nan)
    suffix_has_zone = _has_group(suffixes, "zone")
    has_zone: np.ndarray | bool = bool(suffix_has_zone.all())
    if suffix_has_zone.any() and not has_zone:
        has_zone = np.zeros(len(present_mask), bool)
        has_zone[present_mask] = suffix_has_zone[suffix_codes]
    if day_count_matches[0]:  # the first row has no date, so all rows must be elapsed times
        is_date = np.array([match is None for match in day_count_matches])
        table.reject_rows(is_date[day_codes], column, INVALID_TIME_MESSAGE)
        day_counts = np.array([int(match["count"]) for match in day_count_matches if match])
        sign = _parse_group_sign(prefixes, "sign")
        time[present_mask] = day_counts[day_codes] * 86400.0 + sign[prefix_codes] * time_of_day
        return ParsedTimes(time, {"kind": "elapsed"}, has_zone)

    table.reject_rows((hour > 24) | _has_group(prefixes, "sign")[prefix_codes], column, INVALID_TIME_MESSAGE)
    midnight, order_spec = parse_days(
        table, column, days.to_pylist(), day_codes, observation_index, training_spec
    )
    time[present_mask] = midnight[day_codes] + time_of_day
    return ParsedTimes(time, make_date_spec(is_zoned=bool(np.any(has_zone))) | order_spec, has_zone)


def make_date_spec(is_zoned: bool) -> ColumnSpec:
    """Return the spec of a column of dates."""
    return {"kind": "date", "zoned": True} if is_zoned else {"kind": "date"}


def _convert_dotted_times(text: ArrowColumn, training_spec: ColumnSpec) -> ArrowColumn:
    """Rewrite 18.00.00 as 18:00:00, unless all such cells could be dates, as 10.03.04 could."""
    dotted_cells = [cell for cell in get_head_values(text) if re.search(_DOTTED_TIME_PATTERN, cell)]
    was_elapsed = training_spec.get("kind") == "elapsed"
    if dotted_cells and (was_elapsed or any(map(_UNAMBIGUOUS_DOTTED_TIME_REGEX.fullmatch, dotted_cells))):
        return pc.replace_substring_regex(text, _DOTTED_TIME_PATTERN, r"\1\2:\3:\4")
    return text


def _parse_utc_offset(suffixes: pa.StructArray) -> np.ndarray:
    """Return the UTC offset of each suffix in seconds, or 0 if it has none."""
    hours = _parse_group_number(suffixes, "offset_hours")
    minutes = _parse_group_number(suffixes, "offset_minutes")
    return _parse_group_sign(suffixes, "offset_sign") * (hours * 3600 + minutes * 60)


def _has_group(matches: pa.StructArray, group: str) -> np.ndarray:
    return to_mask(pc.not_equal(matches.field(group), ""))


def _parse_group_sign(matches: pa.StructArray, group: str) -> np.ndarray:
    return np.where(to_mask(pc.equal(matches.field(group), "-")), -1, 1)


def _parse_group_number(matches: pa.StructArray, group: str) -> np.ndarray:
    """Parse the regex `group` as float64. An empty group is 0."""
    digits = pc.utf8_lpad(matches.field(group), 1, "0")
    return np.asarray(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
