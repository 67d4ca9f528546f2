"""Detection and parsing of the time columns in a table of labels or queries."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from cograph.data.store import TIME_KIND_DESCRIPTIONS, TimeKind
from cograph.errors import InputError, format_names
from cograph.io.parsing.event_times import read_event_times
from cograph.io.parsing.names import read_names
from cograph.io.parsing.time_axis import apply_time_zone, parse_axis_times, reject_mixed_zones
from cograph.io.schema import ColumnSpec
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option

_WORD_SEPARATORS = ("_", " ", "", "-", ".")
PREDICTION_TIME_NAMES = tuple(f"prediction{separator}time" for separator in _WORD_SEPARATORS)
_START_TIME_NAMES = tuple(f"start{separator}time" for separator in _WORD_SEPARATORS)
_BOUND_NAME_TEMPLATE = r"(time[\W_]?)?({})([\W_]?(time|date|datetime|timestamp))?"
_START_NAME_REGEX = re.compile(_BOUND_NAME_TEMPLATE.format("start|begin"))
_END_NAME_REGEX = re.compile(_BOUND_NAME_TEMPLATE.format("end|stop|finish"))
MISSING_TIME_MESSAGE = "the time is missing. Fill it in or remove the row."


class QueryColumns(NamedTuple):
    """The names of the columns that hold the query time and, for intervals, the start."""

    time: str
    start: str | None = None


class RowTimes(NamedTuple):
    """The parsed query time of each row."""

    time: np.ndarray  # [num_rows] NaN for a missing value
    columns: list[str]  # the source columns of `time`
    start: np.ndarray | None = None  # [num_rows] for intervals


def find_query_columns(table: Table, required: bool = False) -> QueryColumns | None:
    """Return the time columns of `table`, or None for labels of whole observations.

    Unless times are `required`, a column with the name of the events' time counts only if an id has several
    times, because it may be an outcome such as a survival time.
    """
    start_columns = _find_bound_columns(table, _START_NAME_REGEX)
    end_columns = _find_bound_columns(table, _END_NAME_REGEX)
    prediction_column = table.find_column(*PREDICTION_TIME_NAMES)
    default_column = table.find_role_column("time")
    if start_columns and end_columns and not prediction_column:
        if len(start_columns) + len(end_columns) > 2:
            raise InputError(
                f"{table.name} has the columns {format_names(start_columns + end_columns)}. "
                "Write each interval in two columns, start_time and end_time, or exclude the others with "
                f"{format_option('ignore')}."
            )
        return QueryColumns(time=end_columns[0], start=start_columns[0])
    time_column = prediction_column or (table.require_role_column("time") if required else default_column)
    if not time_column:
        return None
    # Next to a prediction time, `start` and `end` more likely bound a hospital stay or the outcome.
    start_column = table.find_column(*_START_TIME_NAMES, *([] if end_columns else ["start"]))
    if start_column not in start_columns or start_column == time_column:
        start_column = None
    if prediction_column or required or start_column or _has_multiple_times(table, time_column):
        return QueryColumns(time_column, start_column)
    return None


def list_time_columns(table: Table, query_columns: QueryColumns | None) -> list[str]:
    """Return the columns of a labels table that hold times, and so cannot be the default target."""
    if query_columns is None:
        start_columns = _find_bound_columns(table, _START_NAME_REGEX)
        return [name for name in start_columns if fold_name(name) in _START_TIME_NAMES]
    candidate_names = list(PREDICTION_TIME_NAMES)
    if query_columns.time == table.find_role_column("time"):
        candidate_names += [*table.context.column_names["time"], "date"]
    return [
        *filter(None, [*query_columns, *map(table.find_column, candidate_names)]),
        *_find_bound_columns(table, _START_NAME_REGEX),
        *_find_bound_columns(table, _END_NAME_REGEX),
    ]


def read_row_times(
    table: Table, observation_index: np.ndarray, query_columns: QueryColumns, time_kind: TimeKind | None
) -> RowTimes:
    """Parse `query_columns`. `time_kind` is that of the events, or None if there are no points."""
    context = table.context
    training_specs = context.training_schema.times
    expected_spec = training_specs.get("events", {}) | training_specs.get("prediction_time", {})
    if time_kind:
        expected_spec["kind"] = time_kind
    if query_columns.time == table.find_role_column(
        "time"
    ):  # it may be a day and a time of day, as in the events
        time, spec, columns = read_event_times(table, observation_index, expected_spec)
    else:
        time, spec = parse_time_column(table, query_columns.time, observation_index, expected_spec)
        columns = [query_columns.time]
    time_column = columns[-1]
    start_column = query_columns.start
    hint = ""
    if start_column:
        hint = f" If the rows are not intervals, exclude {start_column!r} with {format_option('ignore')}."
    check_time_kind(table, time_column, time, spec, time_kind, hint)
    context.schema.times["prediction_time"] = spec
    if start_column is None:
        return RowTimes(time, columns)

    start, start_spec = parse_time_column(table, start_column, observation_index, expected_spec | spec)
    check_time_kind(table, start_column, start, start_spec, time_kind or spec["kind"], hint)
    context.schema.times["start_time"] = start_spec
    table.reject_rows(np.isnan(time), time_column, MISSING_TIME_MESSAGE + hint)
    table.reject_rows(np.isnan(start), start_column, MISSING_TIME_MESSAGE + hint)
    message = f"the start {{}} is after the row's {time_column!r}. Correct it.{hint}"
    table.reject_rows(start > time, start_column, message)
    return RowTimes(time, columns, start)


def parse_time_column(
    table: Table, column: str, observation_index: np.ndarray, expected_spec: ColumnSpec
) -> tuple[np.ndarray, ColumnSpec]:
    """Return the `[num_rows]` times of `column` on the axis of the events, and its spec."""
    parsed = parse_axis_times(table, column, observation_index, expected_spec)
    time, spec, _ = apply_time_zone(table, [column], parsed, observation_index)
    return time, spec


def check_time_kind(
    table: Table, column: str, time: np.ndarray, spec: ColumnSpec, expected_kind: TimeKind | None, hint: str
) -> None:
    """Raise `InputError` if the times of `column` are of another kind or zone than those of the events."""
    if expected_kind and spec["kind"] != expected_kind:
        description = TIME_KIND_DESCRIPTIONS[expected_kind]
        if {expected_kind, spec["kind"]} == {"number", "date"}:
            hint += f" If the numbers are Unix times or serial dates, set {format_option('time_unit')}."
        message = f"write {{}} as the events' times are written, which are {description}.{hint}"
        table.reject_rows(~np.isnan(time), column, message)
    if expected_kind:
        reject_mixed_zones(table, column, time, spec)


def _find_bound_columns(table: Table, name_regex: re.Pattern[str]) -> list[str]:
    """Return the columns that match `name_regex` and are not the target, the group or ignored.

    If training used intervals, their columns are returned even if they are ignored.
    """
    context = table.context
    reserved_names = context.get_folded_names("target", "group", "event_time", "entry_time")
    if "start_time" not in context.training_schema.times:
        reserved_names |= context.get_folded_names("ignore")
    return [
        name
        for name in table.columns
        if name_regex.fullmatch(fold_name(name)) and fold_name(name) not in reserved_names
    ]


def _has_multiple_times(table: Table, time_column: str) -> bool:
    """Return whether some id has several times, as is assumed if it did in training or there are no ids."""
    if table.context.training_schema.varying_target == "labels":
        return True
    id_column = table.find_role_column("id")
    if not id_column:
        return True
    time_names = [time_column, *table.context.column_names["time"], "date"]
    columns = filter(None, [id_column, *map(table.find_column, time_names)])
    unique_rows = pd.DataFrame({name: read_names(table, name).codes for name in columns}).drop_duplicates()
    return not unique_rows[id_column].is_unique
