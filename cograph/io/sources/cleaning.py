"""Removal of blank rows, unit rows and unnamed columns from a loaded table."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.errors import InputError, format_names
from cograph.io.arrays import is_blank, is_numeric, is_text
from cograph.io.parsing.missing import DEFAULT_NA_VALUES, get_head_values
from cograph.io.parsing.time_units import guess_time_unit
from cograph.io.parsing.times import is_date_like
from cograph.io.sources.headers import apply_names, reject_missing_header
from cograph.io.table import Table
from cograph.io.text import fold_name, normalize_text

_MAX_UNIT_ROWS = 4
_UNNAMED_COLUMN_REGEX = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # the names of an exported index
_NUMBER_REGEX = re.compile(r"\s*[-+]?[\d.,]*\d\s*")
# The time cell of a unit row: a format such as "TS" or "yyyy-mm-dd", a field width, or an origin.
_UNIT_ROW_TIME_REGEX = re.compile(r"\D+|\d+[sdn]|\D+ since .*")
_UNIT_ROW_ID_REGEX = re.compile(r"\W*|[(\[].*[)\]]|(?i:units?|text|string|int(eger)?)")
# Months, quarters and weeks, which could be codes, and then dates of digits alone, which could be numbers.
_PERIOD_REGEX = re.compile(
    r"(19|20)\d\d[-/ ]?([QWM]\d\d?|(?<=[-/])(0[1-9]|1[0-2]))|(Q\d|[A-Za-z]{3,9})[- ](19|20)\d\d"
)
_DIGITS_REGEX = re.compile(r"\d\d?[-.]\d\d?[-.]\d\d|(19|20)\d{6}")
_TIME_NAME_REGEX = re.compile(r"(?<![a-z])(date|day|time|datetime|timestamp|stamp|ts|epoch)(?![a-z])")


def clean_table(table: Table, role: str) -> Table:
    """Normalize the column names, and drop unnamed columns, blank rows and unit rows under the header."""
    if role == "events":
        table = apply_names(table)
        reject_missing_header(table)
    table = _drop_blank_rows(_clean_columns(table, role))
    if role == "events" and not (table.context.column_names["time"] or table.find_role_column("time")):
        table = replace(table, inferred_time_column=_find_only_date_column(table))
    max_unit_rows = min(_MAX_UNIT_ROWS, len(table) - 1)
    unit_row_count = 0
    while unit_row_count < max_unit_rows and _is_unit_row(table, unit_row_count, role):
        unit_row_count += 1
    table.context.add_count("rows of units or formats under the header, left out", unit_row_count)
    return table.filter_rows(np.arange(len(table)) >= unit_row_count) if unit_row_count else table


def _clean_columns(table: Table, role: str) -> Table:
    names = [normalize_text(name) for name in table.columns]
    may_have_time_index = role == "events" and names[:1] == [""] and not table.find_role_column("time")
    if may_have_time_index and is_date_like(table.arrow.column(0)):
        names[0] = "time"  # pandas writes a DatetimeIndex with no name
    named_indices = [index for index, name in enumerate(names) if not _UNNAMED_COLUMN_REGEX.fullmatch(name)]
    if not named_indices:
        raise InputError(f"{table.name} is empty. It needs a row of column names, followed by the data.")
    name_counts = Counter(names[index] for index in named_indices)
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        raise InputError(
            f"{table.name} has more than one column named {format_names(duplicates)}. Rename them."
        )
    for index in set(range(len(names))).difference(named_indices):
        if not names[index].startswith("__") and not is_blank(table.arrow.column(index)).all():
            table.context.add_count("columns with no name, left out", 1)
    if names == table.columns and len(named_indices) == len(names):
        return table
    return replace(table, arrow=table.arrow.rename_columns(names).select(named_indices))


def _find_only_date_column(table: Table) -> str | None:
    """Return the column of dates, if there is exactly one that no option gives another use."""
    reserved_names = table.context.get_folded_names("ignore", "target", "group")
    id_column = table.find_role_column("id")
    columns = [
        name
        for name in table.columns
        if name != id_column
        and fold_name(name) not in reserved_names
        and not fold_name(name).startswith("prediction")
        and _has_dates(table, name)
    ]
    return columns[0] if len(columns) == 1 else None


def _has_dates(table: Table, column: str) -> bool:
    """Return whether `column` starts with dates. If they are numbers, its name must mention a time too."""
    cells = table[column]
    if is_date_like(cells):
        return True
    has_time_name = bool(_TIME_NAME_REGEX.search(fold_name(column)))
    if not (is_text(cells) or is_numeric(cells)):
        return False
    head = get_head_values(cells[:7].cast(pa.string()))
    if has_time_name and guess_time_unit(column, pd.to_numeric(head, errors="coerce").astype(float)):
        return True
    regex = _DIGITS_REGEX if has_time_name and head and _DIGITS_REGEX.fullmatch(head[-1]) else _PERIOD_REGEX
    return bool(head) and all(map(regex.fullmatch, head))


def _drop_blank_rows(table: Table) -> Table:
    blank_mask = np.ones(len(table), bool)
    for cells in table.arrow.itercolumns():
        blank_mask &= is_blank(cells)
        if not blank_mask.any():
            break
    return table.filter_rows(~blank_mask)


def _is_unit_row(table: Table, row: int, role: str) -> bool:
    """Return whether `row` has no number, and neither a time nor an id that a data row could have."""

    def get_cell(column: str | None) -> str:
        return "" if column is None else str(table[column][row].as_py() or "").strip()

    time_column = table.find_role_column("time") if role == "events" else None
    id_column = table.find_role_column("id")
    key_column = time_column or id_column
    if not key_column or not is_text(table[key_column]):
        return False
    if get_cell(time_column).lower() in DEFAULT_NA_VALUES:
        # The static rows of MEDS have no time either, but they have an id.
        if not _UNIT_ROW_ID_REGEX.fullmatch(get_cell(id_column)):
            return False
    elif not _UNIT_ROW_TIME_REGEX.fullmatch(get_cell(time_column)):
        return False
    head = table.arrow.slice(row, 100)
    if not all(is_text(cells) for cells in head.itercolumns()):
        return False
    columns = [cells.to_pylist() for cells in head.itercolumns()]
    for cell, *cells_below in columns:
        # Text that recurs further down is data, in a row that lacks its time or id.
        recurs = cell and cell in cells_below[_MAX_UNIT_ROWS:] and cell.lower() not in DEFAULT_NA_VALUES
        if recurs or _NUMBER_REGEX.fullmatch(cell or ""):
            return False
    return any(re.search(r"\d", cell or "") for _, *cells_below in columns for cell in cells_below)
