"""Removal of the rows with no time, such as a device's settings, that precede the readings of a file."""

import numpy as np
import pyarrow.compute as pc

from cograph.io.arrays import ArrowColumn, is_blank, is_text, to_mask
from cograph.io.parsing.missing import replace_na_with_null
from cograph.io.parsing.names import read_names
from cograph.io.sources.meds import is_meds
from cograph.io.table import Table
from cograph.io.text import fold_name


def drop_leading_untimed_rows(table: Table) -> Table:
    """Drop and count the rows above the first time of each file.

    They stay if they may be static data: in MEDS, if they have several ids, or if they hold a label.
    """
    time_column = table.find_role_column("time")
    role_columns = {role: name for role in ("variate", "value") if (name := table.find_role_column(role))}
    if not (time_column and len(table)) or is_meds(role_columns):
        return table
    file_starts = np.zeros(1, np.int64)
    if table.file_index is not None:
        file_starts = np.flatnonzero(np.diff(table.file_index, prepend=-1))
    cells = table[time_column]
    if not _is_missing(cells[:1] if len(file_starts) == 1 else cells.take(file_starts)).any():
        return table

    timed_rows = np.append(np.flatnonzero(~_is_missing(cells)), len(table))
    first_timed_rows = timed_rows[timed_rows.searchsorted(file_starts)]
    file_stops = np.append(file_starts[1:], len(table))
    first_timed_rows = np.where(first_timed_rows < file_stops, first_timed_rows, file_starts)
    first_timed_row = first_timed_rows.repeat(file_stops - file_starts)  # [num_rows]
    leading_mask = np.arange(len(table)) < first_timed_row
    if id_column := table.find_role_column("id"):
        id_codes = read_names(table, id_column).codes
        if (leading_mask & (id_codes >= 0) & (id_codes != id_codes[first_timed_row])).any():
            return table
    if _has_labels(table.filter_rows(leading_mask), role_columns.get("variate")):
        return table
    table.context.add_count("rows with no time above the readings, left out", leading_mask.sum())
    return table.filter_rows(~leading_mask)


def _is_missing(cells: ArrowColumn) -> np.ndarray:
    return to_mask(pc.is_null(replace_na_with_null(cells))) if is_text(cells) else is_blank(cells)


def _has_labels(table: Table, variate_column: str | None) -> bool:
    """Return whether the rows of `table` have a target, a group or a prediction time."""
    context = table.context
    label_names = context.excluded_names - context.get_folded_names("ignore")
    names = [name for name in table.columns if not is_blank(table[name]).all()]
    if variate_column:
        names += list(read_names(table, variate_column).uniques)
    return not label_names.isdisjoint(map(fold_name, names))
