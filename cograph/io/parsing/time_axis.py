"""The time axis that the events, labels and queries share.

The dates of one data set either all have a time zone, and are stored as Unix seconds, or none has, and they
are stored as the clock shows them. A date gets its zone from its cell, or else from the name of its column,
or else from the `timezone` option.
"""

import numpy as np

from cograph.io.parsing.dates import ParsedTimes
from cograph.io.parsing.local_times import localize_times, reject_clock_changes
from cograph.io.parsing.time_units import convert_numeric_times, guess_time_unit
from cograph.io.parsing.times import parse_times
from cograph.io.parsing.zone_names import find_header_zone, has_zone_abbreviation
from cograph.io.schema import ColumnSpec
from cograph.io.table import Table
from cograph.io.text import format_option

_ZONE_HINT = (
    f"Name the zone of the dates that have none, such as Europe/Berlin, with {format_option('timezone')}, "
    "when you read the events. Or add the UTC offset to them."
)


def parse_axis_times(
    table: Table, column: str, observation_index: np.ndarray, training_spec: ColumnSpec
) -> ParsedTimes:
    """Call `parse_times`, and convert numbers by the `time_unit` option."""
    unit = table.context.time_unit
    if unit is None:
        return parse_times(table, column, observation_index, training_spec)
    parsed = parse_times(table, column, observation_index, training_spec, allow_compact_dates=False)
    is_numeric = parsed.spec["kind"] == "number"
    return convert_numeric_times(table, column, parsed.time, unit) if is_numeric else parsed


def apply_time_zone(
    table: Table, columns: list[str], parsed: ParsedTimes, observation_index: np.ndarray
) -> ParsedTimes:
    """Convert the dates that have no zone of their own. `columns` are the sources of `parsed`.

    Raises:
        InputError: If only some dates have a zone, and nothing states that of the others.
    """
    if parsed.spec["kind"] != "date":
        return parsed
    has_zone = np.asarray(parsed.has_zone)
    if has_zone.all():
        return parsed._replace(spec=parsed.spec | {"zoned": True})
    header_zone = next(filter(None, map(find_header_zone, columns)), None)
    zone = header_zone or table.context.timezone
    if zone is None:
        if has_zone.any():
            message = f"{{}} has no time zone, but other times of its column have one. {_ZONE_HINT}"
            table.reject_rows(~has_zone & ~np.isnan(parsed.time), columns[-1], message)
        return parsed
    local_time = np.where(has_zone, np.nan, parsed.time)
    time = localize_times(table, columns[-1], local_time, observation_index, zone)
    spec = parsed.spec | {"zoned": True} | ({"zone": header_zone} if header_zone else {})
    return ParsedTimes(np.where(has_zone, parsed.time, time), spec, has_zone=True)


def check_event_axis(
    table: Table, column: str, time: np.ndarray, spec: ColumnSpec, observation_index: np.ndarray
) -> None:
    """Report the signs that the events' times need the `timezone` or the `time_unit` option."""
    context = table.context
    if spec["kind"] == "date" and not spec.get("zoned"):
        reject_clock_changes(table, column, time, observation_index)
        if has_zone_abbreviation(column):
            reason = (
                f"time columns that abbreviate a zone, read without one; {format_option('timezone')} sets it"
            )
            context.add_named_count(reason, [column])
    elif spec["kind"] == "number" and not context.from_training and (unit := guess_time_unit(column, time)):
        reason = (
            f"time columns read as plain numbers, which --time-unit {unit} (time_unit={unit!r} in Python) "
            "reads as dates"
        )
        context.add_named_count(reason, [column])


def reject_mixed_zones(table: Table, column: str, time: np.ndarray, spec: ColumnSpec) -> None:
    """Raise `InputError` unless the dates of labels or queries and of the events agree in having a zone."""
    context = table.context
    events_spec = context.schema.times.get("events") or context.training_schema.times.get("events", {})
    if spec["kind"] != "date" or events_spec.get("kind") != "date":
        return
    if spec.get("zoned") and not events_spec.get("zoned"):
        message = f"{{}} has a time zone, but the events' times have none. {_ZONE_HINT}"
        table.reject_rows(~np.isnan(time), column, message)
    elif events_spec.get("zoned") and not spec.get("zoned"):
        message = f"{{}} has no time zone, but the events' times have one. {_ZONE_HINT}"
        table.reject_rows(~np.isnan(time), column, message)
