"""Extraction of the time zone or the UTC offsets of a date column."""

import re

import numpy as np
import pyarrow.compute as pc

from cograph.data.zones import TimeZones
from cograph.io.arrays import factorize_column, is_text, to_mask
from cograph.io.parsing.event_times import EventTimes
from cograph.io.table import Table

_UTC_OFFSET_REGEX = re.compile(r"([-+])([01]\d):?([0-5]\d)?$")
_MAX_OFFSET_LENGTH = len("+01:00")


def read_zones(table: Table, times: EventTimes, observation_index: np.ndarray) -> TimeZones | None:
    """Return the zones that give the local time of the events, or None if that is the stored time."""
    if not times.spec.get("zoned"):
        return None
    timezone = table.context.timezone
    if timezone not in (None, "UTC"):  # UTC says nothing about local time, so the cells' zones stay
        return TimeZones(timezone)
    if "zone" in times.spec:
        return TimeZones(times.spec["zone"])
    cells = table[times.columns[-1]]
    if not is_text(cells):
        zone = getattr(cells.type, "tz", None)
        return TimeZones(zone) if zone else None
    suffix_codes, suffixes = factorize_column(
        pc.utf8_slice_codeunits(pc.utf8_rtrim_whitespace(cells), -_MAX_OFFSET_LENGTH)
    )
    suffix_offsets = np.array([_parse_utc_offset(suffix or "") for suffix in suffixes.to_pylist()], float)
    has_time_of_day = to_mask(pc.match_substring(cells, ":"))  # otherwise a suffix such as -05 is a day
    return TimeZones.from_rows(observation_index, times.time, suffix_offsets[suffix_codes] * has_time_of_day)


def _parse_utc_offset(suffix: str) -> int:
    """Return the offset at the end of `suffix` in seconds, or 0 if there is none."""
    match = _UTC_OFFSET_REGEX.search(suffix)
    if not match:
        return 0
    sign, hours, minutes = match.groups()
    seconds = 3600 * int(hours) + 60 * int(minutes or 0)
    return -seconds if sign == "-" else seconds
