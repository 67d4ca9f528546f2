"""Names of time zones, in the `timezone` option and in the name of a time column."""

import re
from contextlib import suppress
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cograph.data.zones import format_utc_offset

_OFFSET_PATTERN = r"(?P<sign>[-+−])\s?(?P<hours>1[0-4]|0?\d)(?::?(?P<minutes>[0-5]\d))?(?!\d)"
_OFFSET_REGEX = re.compile(rf"(?i)(?:UTC|GMT)?\s?{_OFFSET_PATTERN}")
_HEADER_ZONE_REGEX = re.compile(
    r"(?:(?<![A-Za-z])(?i:UTC|GMT)|(?<=[a-z])(?:UTC|Utc|GMT))(?![A-Za-z])(?:\s?[-+−]\s?[\d:]+)?"
    r"|[-+]\d\d:\d\d"
    r"|[A-Z][a-z]+(?:/[A-Z][A-Za-z_-]+){1,2}"
)
# These do not say whether the clocks change, and several denote more than one zone.
_ABBREVIATION_REGEX = re.compile(r"(?<![A-Za-z])(?:[A-Z]{1,2}[SD]T|[CEW]ET|MES?Z)(?![A-Za-z])")


def try_parse_zone(text: str) -> str | None:
    """Return the name that pandas accepts for a zone such as Europe/Berlin or +02:00, or else None."""
    text = text.strip()
    if text.upper() in ("UTC", "GMT", "Z"):
        return "UTC"
    if match := _OFFSET_REGEX.fullmatch(text):
        seconds = 3600 * int(match["hours"]) + 60 * int(match["minutes"] or 0)
        return format_utc_offset(seconds if match["sign"] == "+" else -seconds)
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(text).key
    return None


def find_header_zone(column: str) -> str | None:
    """Return the zone that a column name such as "Date Time, GMT+02:00" or "time_utc" states, or None."""
    zones = (try_parse_zone(match[0]) for match in _HEADER_ZONE_REGEX.finditer(column))
    return next(filter(None, zones), None)


def has_zone_abbreviation(column: str) -> bool:
    """Return whether a column name contains an abbreviation such as CET or PST."""
    return bool(_ABBREVIATION_REGEX.search(column))
