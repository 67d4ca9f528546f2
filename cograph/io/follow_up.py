"""The times of survival data, `event_time` and `entry_time`, and the detection of labels that need them."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.errors import InputError, format_names
from cograph.io.arrays import is_numeric
from cograph.io.context import ReadContext, to_name_list
from cograph.io.join import TableJoin
from cograph.io.parsing.names import read_names
from cograph.io.query_columns import check_time_kind, parse_time_column
from cograph.io.table import Table
from cograph.io.targets import Target
from cograph.io.text import fold_name, format_option

FOLLOW_UP_OPTIONS = ("event_time", "entry_time")  # in the order of their columns in `y`
MAX_FLAG_VALUES = 4  # censoring and a few causes

_UNIT = r"(hours?|days?|weeks?|months?|years?|yrs|cycles?)"
_DURATION_NAME_REGEX = re.compile(
    rf"((event|surv(ival)?|follow[\W_]?up|fu|failure|os|pfs|dfs|rfs)[\W_]?)?(time|duration|{_UNIT})"
    rf"([\W_]?{_UNIT})?([\W_]?(to|until)[\W_]?\w+)?|survival|follow[\W_]?up|tte|tenure|lifetime"
)
_FLAG_NAME_REGEX = re.compile(
    r"((is|has|vital|os|pfs|dfs|rfs|event|death)[\W_]?)?(event|status|died|dead|death|cens(or(ed|ing)?)?|"
    r"observed|occurred|failed|failure|churn(ed)?|relapsed?|arrest)|fustat"
)


def get_follow_up_columns(context: ReadContext, prepared_columns: dict[str, Any]) -> dict[str, str]:
    """Return the column name of each of `FOLLOW_UP_OPTIONS` that is set, or else that was prepared."""
    has_other_target = context.get_folded_names("target") - {fold_name(str(prepared_columns.get("target")))}
    options = context.options if has_other_target else prepared_columns | context.options
    columns = {}
    for option in FOLLOW_UP_OPTIONS:
        names = to_name_list(options.get(option))
        if len(names) > 1:
            raise InputError(f"{format_option(option)} takes one column; got {format_names(names)}.")
        if names:
            columns[option] = names[0]
    if columns and "event_time" not in columns:
        raise InputError(f"{format_option('entry_time')} also needs {format_option('event_time')}.")
    return columns


def append_follow_up_times(
    join: TableJoin, target_names: list[str], columns: dict[str, str]
) -> np.ndarray | None:
    """Return `join.y`, the event of each row, with a column for each time in `columns`."""
    events = join.y
    if events is None or not columns:
        return events
    if len(target_names) > 1 or fold_name(target_names[0]) in map(fold_name, columns.values()):
        raise InputError(
            f"With {format_option('event_time')}, {format_option('target')} must be the one column that "
            f"says whether the event happened, with 0 for censoring; got {format_names(target_names)}."
        )
    if join.context.schema.varying_target:
        raise InputError(
            f"With {format_option('event_time')}, each id needs one row with its last time and its event, "
            f"but {target_names[0]!r} has several times or values for an id. Put the changing inputs in the "
            "events."
        )
    ids = join.selected_ids if join.queries is None else join.all_ids[join.queries.observation]
    if events.ndim > 1:  # a prepared data set's, which has its times already
        prepared_columns = join.events.columns
        if all(prepared_columns.get(option) == name for option, name in columns.items()):
            return events
        events = events[:, 0]
    y = np.empty((len(events), 1 + len(columns)), object if events.dtype == object else np.float64)
    y[:, 0] = events
    for index, (option, name) in enumerate(columns.items(), start=1):
        reference = join.tables.find_column(name)
        if reference is None and join.context.from_training and join.tables.labels is None:
            return None  # new data may have no outcomes yet
        if reference is None:
            raise join.tables.make_missing_column_error(name, option)
        keyed_table, column = reference
        table = keyed_table.table
        expected_spec = join.context.schema.times.get("events", {}) | {"kind": join.events.time_kind}
        expected_spec |= join.context.training_schema.times.get(option, {})
        time, spec = parse_time_column(table, column, keyed_table.id_codes, expected_spec)
        hint = " It is a point on their time axis."
        check_time_kind(table, column, time, spec, join.events.time_kind, hint)
        join.context.schema.times[option] = spec
        rows = np.flatnonzero(~np.isnan(time))
        unique_ids, inverse_index = np.unique(ids, return_inverse=True)
        label_indices = Target(keyed_table, column, rows, time[rows]).match_ids(unique_ids, False)
        y[:, index] = time[rows][label_indices[inverse_index]]
    return y


def find_event_flag(tables: list[Table], target_names: list[str], context: ReadContext) -> list[str]:
    """Return a target that is plainly a duration and the column that flags its event, or an empty list."""
    ignored_names = context.get_folded_names("ignore", "keep", "group")
    for table in tables:
        durations = [
            column
            for column in filter(None, map(table.find_column, target_names))
            if _DURATION_NAME_REGEX.fullmatch(fold_name(column)) and _has_durations(table, column)
        ]
        flags = (
            column
            for column in table.columns
            if _FLAG_NAME_REGEX.fullmatch(fold_name(column))
            and fold_name(column) not in ignored_names
            and 2 <= len(read_names(table, column).uniques) <= MAX_FLAG_VALUES
        )
        if durations and (flag := next(flags, None)):
            return [durations[0], flag]
    prepared_flag = context.schema.event_flag
    has_prepared_target = prepared_flag and fold_name(prepared_flag[0]) in map(fold_name, target_names)
    return prepared_flag if has_prepared_target and not tables else []


def _has_durations(table: Table, column: str) -> bool:
    cells = table[column]
    if is_numeric(cells):
        values = pd.Series(np.asarray(cells.cast(pa.float64(), safe=False)))
    else:
        values = pd.to_numeric(pd.Series(read_names(table, column).uniques), errors="coerce")
    return values.nunique() > MAX_FLAG_VALUES and bool(values.min() >= 0)
