"""Conversion of a long or wide events table to packed points."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cograph.data.limits import MAX_POINTS_PER_OBSERVATION, check_limit
from cograph.data.point_features import FeatureColumn
from cograph.data.points import Points, split_into_chunks
from cograph.data.queries import BirthTimes, QueryTimes, get_age_unit
from cograph.data.store import TimeKind
from cograph.data.zones import TimeZones
from cograph.errors import format_names
from cograph.io.arrays import find_used_codes
from cograph.io.context import ReadContext
from cograph.io.duplicates import merge_duplicates
from cograph.io.layout import can_be_value_column, can_be_variate_column, reject_multiple_recordings
from cograph.io.parsing.event_times import read_event_times, reject_midnight_rollover
from cograph.io.parsing.names import decode_keys, find_similar_names, is_declared_text, read_ids, read_names
from cograph.io.parsing.time_axis import check_event_axis
from cograph.io.parsing.units import UNIT_COLUMN_NAMES
from cograph.io.parsing.zones import read_zones
from cograph.io.point_features import find_feature_columns
from cograph.io.sources.meds import build_untimed_table, is_meds
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option
from cograph.io.untimed_rows import drop_leading_untimed_rows
from cograph.io.variates import (
    TEXT_VALUE_COLUMN,
    EventRows,
    TimedTable,
    UnsortedPoints,
    read_long_table,
    read_wide_table,
)

_MAX_CHUNK_POINTS = 1 << 20
_MIN_DISTINCT_FRACTION = 0.75  # of the points, that an inferred time column must keep apart


@dataclass
class Events:
    """The parsed events, before labels and static features are joined to them.

    The fields that are not described here become the arguments of `Observations` with the same names.
    `queries`, `y` and `groups` are set only for a prepared data set.

    Attributes:
        name: The path or description of the source, for messages.
        ids: The key of each observation of `points`.
        has_text_ids: Whether the ids stay strings even if they consist of digits.
        columns: The names of the id, time, variate and value columns.
        tables: The events table and each excluded variate, which may hold a target or a group.
        excluded_names: The variates that are the target, the group or ignored.
    """

    name: str
    points: Points
    ids: np.ndarray
    has_text_ids: bool
    variates: list[Any]
    time_kind: TimeKind
    columns: dict[str, Any]
    static: pd.DataFrame | None = None
    tables: list[TimedTable] = field(default_factory=list)
    queries: QueryTimes | None = None
    y: np.ndarray | None = None
    groups: np.ndarray | None = None
    states: dict[Any, list[str]] = field(default_factory=dict)
    feature_columns: list[FeatureColumn] = field(default_factory=list)
    births: BirthTimes | None = None
    zones: TimeZones | None = None
    excluded_names: list[Any] = field(default_factory=list)


def read_events(source: Table, requires_id: bool) -> Events:
    """Parse an events table. `requires_id` is True if other tables are to be joined to it by id."""
    context = source.context
    source = drop_leading_untimed_rows(source)
    id_column = source.find_role_column("id")
    table = source if id_column else _add_recording_id(source, requires_id)
    role_columns: dict[str, Any] = {"id": id_column or "id"}
    observation_index, ids = read_ids(table, role_columns["id"])
    times = read_event_times(table, observation_index)
    time_kind = times.spec["kind"]
    context.schema.times["events"] = times.spec
    role_columns["time"] = times.columns[0] if len(times.columns) == 1 else times.columns
    for role in ("variate", "value"):
        if column := table.find_role_column(role):
            role_columns[role] = column

    reserved_columns = (*role_columns.values(), *times.columns)
    other_columns = [name for name in table.columns if name not in reserved_columns]
    excluded_names = context.select_excluded("columns", other_columns)
    feature_columns = find_feature_columns(table, reserved_columns)
    other_columns = [name for name in other_columns if name not in excluded_names]
    unit_column = None
    if "value" in role_columns:
        unit_column = next((name for name in other_columns if fold_name(name) in UNIT_COLUMN_NAMES), None)
    text_column = None
    if "variate" in role_columns and table.find_column(TEXT_VALUE_COLUMN) in other_columns:
        text_column = table.find_column(TEXT_VALUE_COLUMN)
    other_columns = [
        name for name in other_columns if name not in (unit_column, text_column, *feature_columns)
    ]
    _check_role_columns(source, role_columns, other_columns)

    variate = None
    if "variate" in role_columns:
        variate, variate_names = read_names(table, role_columns["variate"])
    elif "value" in role_columns:  # in a wide table, it is a variate with that name
        other_columns.append(role_columns.pop("value"))
    if not (id_column or context.schema.options.get("single")):
        reject_multiple_recordings(source, other_columns, times.time, variate)
    reject_midnight_rollover(table, times, observation_index, variate)
    check_event_axis(table, times.columns[-1], times.time, times.spec, observation_index)

    rows = EventRows(
        table, observation_index, ids, times.time, times.columns[-1], unit_column, feature_columns
    )
    if variate is None:
        unsorted = read_wide_table(rows, other_columns)
        has_text_names = False
    else:
        context.add_named_count("columns of the events, not used", other_columns)
        unsorted = read_long_table(rows, role_columns, variate, variate_names, text_column)
        has_text_names = is_declared_text(table, role_columns["variate"])
        excluded_names = [excluded.table.columns[-1] for excluded in unsorted.excluded_variates]
    points, variates, states = _pack_points(unsorted, len(ids), has_text_names, variate is None, context)
    if times.columns == [table.inferred_time_column]:
        _check_inferred_time(source, len(unsorted.time), len(points.time))
    births = (
        None
        if unsorted.birth_times is None
        else BirthTimes("age", unsorted.birth_times, get_age_unit(time_kind))
    )
    return Events(
        name=table.name,
        points=points,
        ids=ids,
        has_text_ids=id_column is None or is_declared_text(table, id_column),
        variates=variates,
        time_kind=time_kind,
        columns={role: name for role, name in role_columns.items() if id_column or role != "id"},
        static=build_untimed_table(unsorted.untimed_columns, len(ids), context),
        tables=[TimedTable(table, times.time), *unsorted.excluded_variates],
        states=states,
        feature_columns=[] if unsorted.features is None else unsorted.features.columns,
        zones=read_zones(table, times, observation_index),
        births=births,
        excluded_names=excluded_names,
    )


def _check_inferred_time(table: Table, row_point_count: int, merged_point_count: int) -> None:
    """Raise `InputError` if the only column of dates is too coarse to be the time, as a birth date is."""
    if merged_point_count < _MIN_DISTINCT_FRACTION * row_point_count:
        hint = (
            f" Its only column of dates, {table.inferred_time_column!r}, gives many readings the same time. "
            "To average those, name that column."
        )
        table.raise_missing_column("time", "time", hint)


def _add_recording_id(table: Table, requires_id: bool) -> Table:
    """Treat a table with no id column as one recording, or raise `InputError` if it needs that column."""
    context = table.context
    if not (context.schema.options.get("single") or context.training_schema.recording):
        if requires_id or (context.column_names["id"] and not context.from_training):
            table.raise_missing_column("id")
        if not table.find_role_column("time"):
            hint = (
                f" One recording needs no id column. Also name the time column with {format_option('time')}."
            )
            table.raise_missing_column("id", hint=hint)
    context.schema.recording = table.default_id
    return table.add_id_column(table.default_id)


def _pack_points(
    unsorted: UnsortedPoints,
    observation_count: int,
    has_text_names: bool,
    is_wide: bool,
    context: ReadContext,
) -> tuple[Points, list[Any], dict[Any, list[str]]]:
    """Return the packed and deduplicated points, the sorted variates that have points, and their states."""
    observation_index = unsorted.observation_index
    if len(observation_index) > MAX_POINTS_PER_OBSERVATION:
        max_size = int(np.bincount(observation_index).max())
        check_limit(MAX_POINTS_PER_OBSERVATION, max_size, "points in one observation", "Check the id column.")
    used_codes = np.flatnonzero(find_used_codes(unsorted.variate, len(unsorted.variate_names)))
    used_keys = unsorted.variate_names[used_codes]
    context.add_named_count("variates with names that look alike, kept apart", find_similar_names(used_keys))
    names = decode_keys(used_keys, has_text_names)
    order = np.argsort(names, kind="stable")
    variates = names[order].tolist()
    state_lists = [unsorted.states.get(key) for key in used_keys[order]]
    new_codes = np.zeros(len(unsorted.variate_names), np.int32)
    new_codes[used_codes[order]] = np.arange(len(used_codes))
    unsorted.variate = new_codes[unsorted.variate]

    feature_columns, features = unsorted.features or ([], None)
    # The arrays of a long table may share memory with the caller's data frame, so they are never modified.
    if is_wide and features is None and (observation_index[1:] >= observation_index[:-1]).all():
        points = _pack_in_place(unsorted, observation_count)
    else:
        points = Points.pack(
            observation_index, unsorted.time, unsorted.variate, unsorted.value, observation_count, features
        )
    states = {name: state_list for name, state_list in zip(variates, state_lists, strict=True) if state_list}
    if context.keeps_duplicates:
        return points, variates, states
    is_state = np.array(list(map(bool, state_lists)), bool)
    merged = merge_duplicates(points, is_state, feature_columns)
    reason = "repeated readings, averaged with another at the same time"
    context.add_count(reason, merged.numeric_duplicate_count)
    context.add_count("repeats of a state at the same time, left out", merged.state_duplicate_count)
    return merged.points, variates, states


def _pack_in_place(unsorted: UnsortedPoints, observation_count: int) -> Points:
    """Do `Points.pack` in chunks, without a second copy, for points that are grouped by observation."""
    observation_index = unsorted.observation_index
    ptr = np.searchsorted(observation_index, np.arange(observation_count + 1, dtype=observation_index.dtype))
    points = Points(ptr, unsorted.time, unsorted.variate, unsorted.value)
    for chunk in split_into_chunks(points.sizes, _MAX_CHUNK_POINTS):
        span = slice(ptr[chunk[0]], ptr[chunk[-1] + 1])
        packed = Points.pack(
            observation_index[span] - chunk[0],
            points.time[span],
            points.variate[span],
            points.value[span],
            len(chunk),
        )
        points.time[span] = packed.time
        points.variate[span] = packed.variate
        points.value[span] = packed.value
    return points


def _check_role_columns(table: Table, role_columns: dict[str, Any], other_columns: list[str]) -> None:
    """Raise `InputError` if the variate or value column is absent but may exist under another name.

    Otherwise, a variate column alone holds events, and a value column alone is one variate.
    """
    context = table.context
    has_variate = "variate" in role_columns
    has_value = "value" in role_columns

    def is_requested(role: str) -> bool:
        return bool(context.column_names[role]) and not context.from_training

    if has_variate and not has_value:
        was_absent_in_training = (
            context.training_schema.describes_events and not context.column_names["value"]
        )
        candidates = [
            name for name in other_columns if not is_meds(role_columns) or can_be_value_column(table, name)
        ]
        if is_requested("value") or (candidates and not was_absent_in_training):
            hint = " If there are no values, exclude the other columns with --ignore."
            table.raise_missing_column("value", hint=hint)
    elif has_value and not has_variate:
        candidates = [name for name in other_columns if can_be_variate_column(table, name)]
        if is_requested("variate") or candidates:
            hint = (
                f" If {format_names(candidates)} is a state, use {format_option('categories')}, or else "
                f"{format_option('ignore')}."
            )
            table.raise_missing_column("variate", hint=hint if candidates else "")
    elif not has_variate and not other_columns:
        hint = " If each row is an event with only features, add a column 'variate' with the event's name."
        table.raise_missing_column("value", hint=hint if context.options.get("features") else "")
