"""Events with no header row: the `header` and `names` options, and detection of a missing header."""

import re
from collections.abc import Sequence
from dataclasses import replace

from cograph.errors import InputError, format_names
from cograph.io.arrays import is_blank
from cograph.io.context import ReadContext
from cograph.io.parsing.missing import DEFAULT_NA_VALUES, get_head_values
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option

_DATA_CELL_REGEX = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?|\d{1,4}[-/.:]\d\d?([-/.:]\d.*)?")
_MAX_SAMPLED_CELLS = 5


def lacks_header(context: ReadContext, role: str, rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the options declare that a file with these first `rows` has no header.

    A file that does have a row with most of `names` keeps its header, since new data may have one.
    """
    options = context.schema.options
    if role != "events" or options.get("header", "names" not in options):
        return False
    names = {fold_name(name) for name in options.get("names", []) if not name.isdigit()}
    return not any(2 * len(names.intersection(map(fold_name, row))) > len(names) for row in rows)


def number_columns(column_count: int) -> list[str]:
    """Return the names of the columns of a file with no header."""
    return [str(index) for index in range(column_count)]


def apply_names(table: Table) -> Table:
    """Rename the numbered columns of an events table to the `names` option, or all with `header=True`."""
    options = table.context.schema.options
    names = options.get("names")
    columns = table.columns
    if not (names and columns) or not (options.get("header") or columns == number_columns(len(columns))):
        return table
    if len(columns) > len(names) and all(
        is_blank(cells).all() for cells in table.arrow.columns[len(names) :]
    ):
        names = [*names, *[""] * (len(columns) - len(names))]  # each row ends in a separator
    if len(names) != len(columns):
        raise InputError(
            f"{table.name} has {len(columns)} columns, but {format_option('names')} lists {len(names)}: "
            f"{format_names(names)}. Name every column."
        )
    return replace(table, arrow=table.arrow.rename_columns(names))


def reject_missing_header(table: Table) -> None:
    """Raise `InputError` if each column of numbers or dates in a text file is also named by one."""
    context = table.context
    names = list(map(fold_name, table.columns))
    is_declared = context.schema.options.keys() & {"header", "names"}
    is_recognized = context.header_names.intersection(names) and len(set(names)) == len(names)
    if table.is_typed or is_declared or is_recognized or not names or not names[0]:
        return
    data_column_names = [
        name
        for name, cells in zip(table.columns, table.arrow.itercolumns(), strict=True)
        if fold_name(name) not in DEFAULT_NA_VALUES
        and _are_data_cells(get_head_values(cells, _MAX_SAMPLED_CELLS))
    ]
    if _are_data_cells(data_column_names):
        raise InputError(
            f"{table.name} has no header: its first row is data ({format_names(table.columns, 4)}). Name its "
            f"{len(names)} columns with {format_option('names')}, or number them from 0 with --no-header "
            "(header=False in Python). If that row is the header, pass --header (header=True)."
        )


def _are_data_cells(cells: list[str]) -> bool:
    return bool(cells) and all(_DATA_CELL_REGEX.fullmatch(cell.strip()) for cell in cells)
