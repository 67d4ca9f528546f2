"""Conversion of the rows of a long table, or the columns of a wide one, to unsorted points."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.data.limits import MAX_VARIATES, check_limit
from cograph.data.points import Points, sizes_to_ptr
from cograph.io.arrays import is_blank, is_text, take_with_fill
from cograph.io.context import ReadContext
from cograph.io.identifiers import detect_identifier
from cograph.io.layout import detect_row_counter, detect_unused_column, reject_long_layout
from cograph.io.mixed_variates import ParsedRows, split_mixed_variates
from cograph.io.parsing.missing import replace_na_with_null
from cograph.io.parsing.units import record_units
from cograph.io.point_features import PointFeatures, read_point_features
from cograph.io.schema import CATEGORY, EVENT
from cograph.io.sources.meds import (
    BIRTH_CODE,
    DEATH_CODE,
    is_format_1_model,
    is_meds,
    match_meds_code,
    pivot_untimed_points,
)
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option
from cograph.io.values import UNKNOWN_KIND, ValueParser

TEXT_VALUE_COLUMN = "text_value"
_MISSING_TIME_MESSAGE = (
    "the time is missing. Fill it in, or remove the row. Values with no time belong in the static table."
)


class EventRows(NamedTuple):
    """An events table whose ids and times are parsed."""

    table: Table
    observation_index: np.ndarray  # [num_rows] indices into `ids`
    ids: np.ndarray
    time: np.ndarray  # [num_rows]
    time_column: str
    unit_column: str | None
    feature_columns: list[str]

    def filter_rows(self, mask: np.ndarray) -> "EventRows":
        """Return the rows that `mask` selects."""
        if mask.all():
            return self
        return self._replace(
            table=self.table.filter_rows(mask),
            observation_index=self.observation_index[mask],
            time=self.time[mask],
        )

    def read_features(self, mask: np.ndarray) -> PointFeatures | None:
        """Parse the point features of the rows that `mask` selects, or return None if there are none."""
        if not self.feature_columns:
            return None
        return read_point_features(self.table.filter_rows(mask), self.feature_columns)

    def reject_infinite_values(self, column: str, values: np.ndarray) -> None:
        """Raise `InputError` if the parsed `values` of `column` include an infinity."""
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            observation_id = self.ids[self.observation_index[row]]
            message = f"observation {observation_id!r} has an infinite value. Correct it or leave it empty."
            self.table.raise_cell_error(row, column, message)


class TimedTable(NamedTuple):
    """A table of events with the parsed time of each row."""

    table: Table
    time: np.ndarray  # [num_rows]


@dataclass
class UnsortedPoints:
    """Points in the order of the table's rows, and the data that the rows hold besides them."""

    observation_index: np.ndarray  # [num_points]
    time: np.ndarray  # [num_points]
    variate: np.ndarray  # [num_points] indices into `variate_names`
    value: np.ndarray  # [num_points]
    variate_names: np.ndarray
    states: dict[str, list[str]]
    features: PointFeatures | None  # with one row for each point
    untimed_columns: dict[str, np.ndarray] = field(default_factory=dict)  # static features from MEDS
    birth_times: np.ndarray | None = None  # [num_observations]
    # For each excluded variate, a table whose last column is named after it and holds its values.
    excluded_variates: list[TimedTable] = field(default_factory=list)


class _SparseColumn(NamedTuple):
    rows: np.ndarray  # the indices of the non-missing cells
    values: np.ndarray


def read_wide_table(rows: EventRows, columns: list[str]) -> UnsortedPoints:
    """Convert a table in which each of `columns` is a variate."""
    table = rows.table
    context = table.context
    check_limit(MAX_VARIATES, len(columns), f"variate columns in {table.name}", "Use fewer columns.")
    training_names = {name: context.get_training_name("variates", name) for name in columns}
    renames = {name: new_name for name, new_name in training_names.items() if new_name not in training_names}
    if renames:
        table = replace(table, arrow=table.arrow.rename_columns(renames))
        rows = rows._replace(table=table)
        columns = [renames.get(name, name) for name in columns]
    is_death = _find_death_variates(np.array(columns, object), context)
    columns = [name for name in compress(columns, ~is_death) if not detect_unused_column(table, name)]
    if not columns:
        table.raise_missing_column("value")

    states: dict[str, list[str]] = {}
    sparse_columns: dict[str, _SparseColumn] = {}
    for name in columns:
        parser = ValueParser.from_wide_column(table, name)
        values = parser.parse_column(blanks_are_events=False)
        rows.reject_infinite_values(name, values)
        is_only_variate = not sparse_columns and name == columns[-1]
        if parser.states and not is_only_variate:
            present_mask = ~np.isnan(values)
            observation_index = rows.observation_index[present_mask]
            if detect_identifier("variates", name, values[present_mask], observation_index, context):
                continue
        if is_only_variate or not detect_row_counter(table, name, values, rows.observation_index):
            index_dtype = np.min_scalar_type(-len(values))
            present_rows = np.flatnonzero(~np.isnan(values)).astype(index_dtype)
            sparse_columns[name] = _SparseColumn(present_rows, values[present_rows])
            states |= parser.states
    reject_long_layout(table, list(sparse_columns), rows.observation_index, rows.time)
    value_column = columns[-1]  # a unit column describes the column named value, which comes last
    if rows.unit_column and value_column in sparse_columns and len(sparse_columns[value_column].rows):
        record_units(
            table, rows.unit_column, np.zeros(len(table), np.int32), np.array([value_column], object)
        )

    variate_names = np.array(list(sparse_columns), object)
    column_sizes = [len(column.rows) for column in sparse_columns.values()]
    row_sizes, variate, values = _flatten_row_major(sparse_columns, len(table))
    context.add_count("empty values, left out", len(table) * len(variate_names) - len(values))
    inferred_categorical_names = [name for name in states if not context.get_spec("variates", name)]
    context.add_named_count("columns of text, read as states", inferred_categorical_names)
    context.add_named_count("columns with no values, left out", variate_names[np.equal(column_sizes, 0)])
    table.reject_rows(np.isnan(rows.time) & (row_sizes > 0), rows.time_column, _MISSING_TIME_MESSAGE)
    features = rows.read_features(row_sizes > 0)
    if features is not None:  # all points of a row share its features
        features = features._replace(matrix=features.matrix.repeat(row_sizes[row_sizes > 0], axis=0))
    return UnsortedPoints(
        rows.observation_index.repeat(row_sizes),
        rows.time.repeat(row_sizes),
        variate,
        values,
        variate_names,
        states,
        features,
    )


def _flatten_row_major(
    columns: dict[str, _SparseColumn], row_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the number of cells in each row, and the column index and the value of each cell.

    The cells are in row-major order. `columns` is emptied to limit the peak memory.
    """
    row_sizes = np.zeros(row_count, np.int64)
    for rows, _ in columns.values():
        row_sizes[rows] += 1
    next_index = sizes_to_ptr(row_sizes)  # where the next cell of each row is written
    cell_count = next_index[-1]
    variate = np.empty(cell_count, np.int32)
    value = np.empty(cell_count)
    for column_index, name in enumerate(list(columns)):
        rows, values = columns.pop(name)
        cell_indices = next_index[rows]
        variate[cell_indices] = column_index
        value[cell_indices] = values
        next_index[rows] = cell_indices + 1
    return row_sizes, variate, value


def read_long_table(
    rows: EventRows,
    role_columns: dict[str, Any],
    variate: np.ndarray,
    variate_names: np.ndarray,
    text_column: str | None,
) -> UnsortedPoints:
    """Convert a table with one point in each row.

    Args:
        rows: The events.
        role_columns: The names of the id, time and variate columns, and of any value column.
        variate: `[num_rows]` indices into `variate_names`, or -1 for a blank name.
        variate_names: `[num_variates]` keys.
        text_column: The column with the states of categorical variates, if there is one.
    """
    context = rows.table.context
    value_column = role_columns.get("value", "value")
    if "value" not in role_columns:
        arrow = rows.table.arrow.append_column(value_column, pa.nulls(len(rows.table), pa.float64()))
        rows = rows._replace(table=replace(rows.table, arrow=arrow))
    is_excluded = np.isin(variate_names, context.select_excluded("variates", variate_names))
    excluded_variates = [
        _extract_variate(
            rows.filter_rows(variate == code),
            variate_names[code],
            role_columns["id"],
            value_column,
            text_column,
        )
        for code in np.flatnonzero(is_excluded)
    ]
    is_death = _find_death_variates(variate_names, context)
    is_birth = match_meds_code(BIRTH_CODE, variate_names, context) & ~is_excluded
    birth_times = _get_birth_times(rows, take_with_fill(is_birth, variate, False)) if is_birth.any() else None
    is_input = ~(is_excluded | is_death | is_birth)
    is_input &= _limit_variates(rows.table, role_columns["variate"], variate, variate_names, is_input)
    unnamed_mask = variate < 0
    if unnamed_mask.any():
        unnamed_count = (unnamed_mask & ~is_blank(rows.table[value_column])).sum()
        context.add_count("values with no variate name, left out", unnamed_count)
    if unnamed_mask.any() or not is_input.all():
        row_mask = take_with_fill(is_input, variate, False)
        new_codes = np.cumsum(is_input, dtype=np.int32) - 1
        rows = rows.filter_rows(row_mask)
        variate = new_codes[variate[row_mask]]
        variate_names = variate_names[is_input]

    is_format_1_meds = is_format_1_model(context) and is_meds(role_columns)
    parser = ValueParser(
        rows.table, value_column, variate, variate_names, None if is_format_1_meds else text_column
    )
    blanks_are_events = context.training_schema.describes_events or not context.from_training
    values = parser.parse_column(blanks_are_events)
    if is_format_1_meds:
        values = np.where(np.isnan(values), 1.0, values)
    rows.reject_infinite_values(value_column, values)
    present_mask = ~np.isnan(values)
    if rows.unit_column:
        is_numeric = ~np.isin(parser.kinds, (CATEGORY, EVENT)) & (parser.kinds != UNKNOWN_KIND)
        numeric_mask = present_mask & is_numeric[variate]
        record_units(rows.table, rows.unit_column, np.where(numeric_mask, variate, -1), variate_names)
    states = parser.states
    if not is_format_1_meds:
        variate, variate_names, values, states = split_mixed_variates(
            parser, rows.observation_index, rows.time, is_meds(role_columns)
        )
        present_mask = ~np.isnan(values)
    context.add_count("empty values, left out", len(values) - present_mask.sum())
    if states:
        present_mask &= ~_find_identifier_rows(rows, ParsedRows(variate, variate_names, values, states))

    untimed_columns = {}
    untimed_mask = present_mask & np.isnan(rows.time)
    if untimed_mask.any():
        if not is_meds(role_columns):
            rows.table.reject_rows(untimed_mask, rows.time_column, _MISSING_TIME_MESSAGE)
        untimed_points = Points.pack(
            rows.observation_index[untimed_mask],
            np.zeros(untimed_mask.sum()),
            variate[untimed_mask],
            values[untimed_mask],
            len(rows.ids),
        )
        untimed_columns = pivot_untimed_points(untimed_points, variate_names, states, context)
    timed_mask = present_mask & ~untimed_mask
    selection = slice(None) if timed_mask.all() else timed_mask  # a slice avoids the copies
    return UnsortedPoints(
        observation_index=rows.observation_index[selection],
        time=rows.time[selection],
        variate=variate[selection],
        value=values[selection],
        variate_names=variate_names,
        states=states,
        features=rows.read_features(timed_mask),
        untimed_columns=untimed_columns,
        birth_times=birth_times,
        excluded_variates=excluded_variates,
    )


def _find_identifier_rows(rows: EventRows, parsed: ParsedRows) -> np.ndarray:
    """Return a mask of the rows of the categorical variates that only identify observations."""
    is_state = np.array([name in parsed.states for name in parsed.variate_names])
    state_rows = pd.Series(np.flatnonzero(is_state[parsed.variate] & ~np.isnan(parsed.values)))
    identifier_mask = np.zeros(len(parsed.values), bool)
    for code, variate_rows in state_rows.groupby(parsed.variate[state_rows]):
        identifier_mask[variate_rows] = detect_identifier(
            "variates",
            parsed.variate_names[code],
            parsed.values[variate_rows],
            rows.observation_index[variate_rows],
            rows.table.context,
        )
    return identifier_mask


def _find_death_variates(variate_names: np.ndarray, context: ReadContext) -> np.ndarray:
    """Return a mask of the MEDS death codes among `variate_names`, and count them."""
    is_death = match_meds_code(DEATH_CODE, variate_names, context)
    context.add_named_count("deaths, not used as inputs unless --keep names them", variate_names[is_death])
    return is_death


def _get_birth_times(rows: EventRows, birth_mask: np.ndarray) -> np.ndarray:
    """Return the earliest time in `birth_mask` for each observation, or NaN."""
    birth_times = np.full(len(rows.ids), np.nan)
    np.fmin.at(birth_times, rows.observation_index[birth_mask], rows.time[birth_mask])
    rows.table.context.add_count("births, turned into the static feature age", birth_mask.sum())
    return birth_times


def _limit_variates(
    table: Table, variate_column: str, variate: np.ndarray, variate_names: np.ndarray, is_input: np.ndarray
) -> np.ndarray:
    """Return a mask of at most `MAX_VARIATES` variates: those of training, or else the most frequent."""
    context = table.context
    if is_input.sum() <= MAX_VARIATES:
        return is_input
    if context.training_schema.variates:
        in_training = np.array([name in context.training_schema.variates for name in variate_names])
        unseen_names = variate_names[is_input & ~in_training]
        context.add_named_count("variates not seen in training, left out", unseen_names)
        return in_training
    row_counts = np.bincount(variate + 1, minlength=len(variate_names) + 1)[1:] * is_input  # without code -1
    # All ties are dropped, so that the result does not depend on the row order.
    min_row_count = np.sort(row_counts)[-MAX_VARIATES - 1] + 1
    if row_counts.max() < min_row_count:
        hint = f"If {variate_column!r} is not the variate column, name that with {format_option('variate')}."
        check_limit(MAX_VARIATES, is_input.sum(), f"variates in {table.name}", hint)
    is_rare = row_counts < min_row_count
    context.schema.dropped_rare = True
    reason = f"rare variates with fewer than {min_row_count:,} rows, left out"
    context.add_count(reason, (is_input & is_rare).sum())
    context.add_count("rows of those rare variates", row_counts[is_rare].sum())
    return ~is_rare


def _extract_variate(
    rows: EventRows, name: str, id_column: str, value_column: str, text_column: str | None
) -> TimedTable:
    """Return the `rows` of one variate, with its values, or else its text, in a column called `name`."""
    table = rows.table
    values = (
        replace_na_with_null(table[value_column]) if is_text(table[value_column]) else table[value_column]
    )
    if text_column and is_blank(values).all() and not is_blank(table[text_column]).all():
        value_column = text_column
    key_columns = [id_column]
    if fold_name(name) != fold_name(rows.time_column):
        key_columns.append(rows.time_column)
    arrow = table.arrow.select([*key_columns, value_column]).rename_columns([*key_columns, name])
    return TimedTable(replace(table, arrow=arrow), rows.time)
