"""The missing cells of an events table, and the output tables of an imputer."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cograph.data import Observations, QueryTimes
from cograph.errors import InputError, format_names
from cograph.io.arrays import take_with_fill
from cograph.io.cell_formats import ObservedCells, format_numbers, format_plain_numbers, format_states
from cograph.io.context import DEFAULT_COLUMN_NAMES, ReadContext
from cograph.io.editing import EditableTable, TableEdits
from cograph.io.parsing.event_times import read_event_times
from cograph.io.parsing.names import match_keys, match_names, read_ids, read_names, to_keys
from cograph.io.queries import localize_time_columns
from cograph.io.schema import CATEGORY, QUANTITY, Schema
from cograph.io.table import Table
from cograph.io.values import ValueParser
from cograph.io.variates import TEXT_VALUE_COLUMN

# The name, or in a wide table the suffix, of the column that flags imputed cells.
IMPUTED_FLAG_COLUMN = "filled"


class VariateCells(NamedTuple):
    """The cells of one variate in an events table."""

    name: Any
    column: str
    rows: np.ndarray
    values: np.ndarray  # [len(rows)] a number, an index into `states`, or NaN for a missing cell
    states: list[str]


class MissingCells(NamedTuple):
    """The missing cells of some variates in an events table, sorted by variate."""

    row: np.ndarray  # [num_cells]
    variate_index: np.ndarray  # [num_cells] indices into the requested variate names
    observation_index: np.ndarray  # [num_cells] indices into the data set
    time: np.ndarray  # [num_cells]
    variates: dict[int, VariateCells]  # by that index, for the variates that the table has


def find_missing_cells(table: Table, data: Observations, variate_names: list[Any]) -> MissingCells:
    """Find the missing cells of `variate_names` in the `table` from which `data` was read.

    Rows with no time, or with an id that is not in `data`, are skipped.
    """
    table = replace(table, context=ReadContext(**data.columns))
    observation_index = np.zeros(len(table), np.int64)
    if id_column := table.find_role_column("id"):
        id_codes, ids = read_ids(table, id_column)
        observation_index = match_keys(ids, to_keys(data.ids))[id_codes]
    time = read_event_times(table, observation_index).time
    is_valid = ~np.isnan(time) & (observation_index >= 0)
    parse_variates = _parse_long_variates if "variate" in data.columns else _parse_wide_variates
    variates = parse_variates(table, variate_names)
    row_blocks = [cells.rows[np.isnan(cells.values) & is_valid[cells.rows]] for cells in variates.values()]
    rows = np.concatenate([np.zeros(0, np.int64), *row_blocks])
    variate_index = np.array(list(variates), np.int64).repeat(list(map(len, row_blocks)))
    return MissingCells(rows, variate_index, observation_index[rows], time[rows], variates)


def build_fill_edits(
    source: EditableTable, data: Observations, missing_cells: MissingCells, predictions: pd.DataFrame
) -> TableEdits:
    """Return the edits that impute the `missing_cells` of `source`, and add flag and quantile columns.

    `predictions` has one row for each missing cell, with its `value` and any quantiles.

    Raises:
        InputError: If the table already has one of the added columns.
    """
    table = source.table
    is_long = "variate" in data.columns
    schema = Schema.from_dict(data.columns.get("schema"))
    decimal_mark = schema.get_decimal_mark(table.separator) or "."
    has_decimal_comma = not table.is_typed and decimal_mark == ","
    cell_blocks: dict[str, list[pd.Series]] = {}
    added_columns: dict[str, np.ndarray] = {}
    for variate_index, variate in missing_cells.variates.items():
        span = slice(*missing_cells.variate_index.searchsorted([variate_index, variate_index + 1]))
        rows = missing_cells.row[span]
        prefix = "" if is_long else f"{variate.column}_"
        added_columns.setdefault(prefix + IMPUTED_FLAG_COLUMN, np.zeros(len(table), bool))[rows] = True
        for name in predictions.columns.drop("value"):
            if prefix + name not in added_columns:
                added_columns[prefix + name] = np.full(len(table), np.nan)
            added_columns[prefix + name][rows] = predictions[name].to_numpy()[span]
        if len(rows):
            # The unit of a long table may be in a column of its own.
            spec = schema.variates.get(str(variate.name), {})
            unit = spec.get("unit", "") if spec.get("kind") == QUANTITY else ""
            values = predictions["value"].to_numpy()[span]
            cells = _format_values(source, variate, values, decimal_mark, unit)
            cell_blocks.setdefault(variate.column, []).append(pd.Series(cells, rows, dtype=object))
    if conflicts := [name for name in added_columns if name in table.columns]:
        raise InputError(
            f"{table.name} has the columns {format_names(conflicts)}, which the filled table adds. Rename "
            "them."
        )
    added_frame = pd.DataFrame(added_columns, range(len(table)))
    for name in added_frame.select_dtypes(float) if has_decimal_comma else ():
        quantiles = added_frame[name].dropna()
        added_frame[name] = pd.Series(format_plain_numbers(quantiles.to_numpy(), ","), quantiles.index)
    return TableEdits({column: pd.concat(blocks) for column, blocks in cell_blocks.items()}, added_frame)


def build_resampled_table(
    data: Observations, queries: QueryTimes, variate_names: pd.Index, predictions: pd.DataFrame
) -> pd.DataFrame:
    """Format `predictions` as a long or wide table, like the one from which `data` was read.

    `predictions` has one row for each pair of a query and a variate. The variate varies fastest.
    """
    source_names = {
        role: name
        for role, name in data.columns.items()
        if role in DEFAULT_COLUMN_NAMES and isinstance(name, str)
    }
    table = localize_time_columns(data.make_query_table(queries), data)
    is_from_tables = "schema" in data.columns  # as opposed to arrays
    if is_from_tables and "id" not in data.columns:
        del table["id"]
    variate_count = len(variate_names)
    if "variate" in data.columns or not is_from_tables:
        table = table.take(np.arange(len(table)).repeat(variate_count)).reset_index(drop=True)
        table["variate"] = np.resize(variate_names, len(table))
        return pd.concat([table, predictions], axis="columns").rename(columns=source_names)
    wide_columns = {
        name if field == "value" else f"{name}_{field}": values.to_numpy()[variate_index::variate_count]
        for field, values in predictions.items()
        for variate_index, name in enumerate(variate_names)
    }
    wide_table = pd.DataFrame(wide_columns).infer_objects()
    return pd.concat([table.rename(columns=source_names), wide_table], axis="columns")


def _parse_wide_variates(table: Table, variate_names: list[Any]) -> dict[int, VariateCells]:
    rows = np.arange(len(table))
    variates = {}
    for variate_index, name in enumerate(variate_names):
        if column := table.find_column(str(name)):
            parser = ValueParser.from_wide_column(table, column)
            values = parser.parse_column(blanks_are_events=False)
            variates[variate_index] = VariateCells(name, column, rows, values, parser.states.get(column, []))
    return variates


def _parse_long_variates(table: Table, variate_names: list[Any]) -> dict[int, VariateCells]:
    value_column = table.find_role_column("value")
    if not value_column:
        return {}
    codes, table_variates = read_names(table, table.require_role_column("variate"))
    row_variates = take_with_fill(match_names(table_variates, variate_names), codes, -1)
    text_column = table.find_column(TEXT_VALUE_COLUMN)
    row_mask = row_variates >= 0
    rows = np.flatnonzero(row_mask)
    parser = ValueParser(table.filter_rows(row_mask), value_column, codes[rows], table_variates, text_column)
    values = parser.parse_column(blanks_are_events=False)
    variates = {}
    for variate_index, positions in sorted(pd.Series(rows).groupby(row_variates[rows]).indices.items()):
        code = codes[rows[positions[0]]]
        column = text_column if text_column and parser.kinds[code] == CATEGORY else value_column
        states = parser.states.get(table_variates[code], [])
        variates[variate_index] = VariateCells(
            variate_names[variate_index], column, rows[positions], values[positions], states
        )
    return variates


def _format_values(
    source: EditableTable, variate: VariateCells, values: np.ndarray, decimal_mark: str, unit: str
) -> list[Any]:
    """Return the imputed `values`, which are numbers or names of states, as cells of `variate`."""
    is_observed = np.isfinite(variate.values)
    cells = source.get_cells(variate.column, variate.rows[is_observed])
    observed = ObservedCells(cells, variate.values[is_observed], variate.states)
    if isinstance(values[0], str):
        return format_states(values.tolist(), observed)
    return format_numbers(values.astype(float), observed, decimal_mark, unit)
