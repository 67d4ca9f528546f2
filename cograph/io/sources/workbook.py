"""Loading of one sheet of an xlsx workbook as string columns."""

import datetime
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from cograph.errors import InputError, format_names
from cograph.io.context import ReadContext
from cograph.io.parsing.decimal_marks import AMBIGUOUS_NUMBER_PATTERN
from cograph.io.sources.compression import check_expansion_ratio
from cograph.io.sources.dialect import MAX_HEADER_ROWS, HeaderRow, find_header_row
from cograph.io.sources.headers import lacks_header, number_columns
from cograph.io.table import WORKBOOK_SEPARATOR, Table
from cograph.io.text import fold_name, format_option

# Day 0 of the two date systems, by the year in which small serial numbers fall.
_EPOCH_BY_YEAR = {1900: datetime.datetime(1899, 12, 31), 1904: datetime.datetime(1904, 1, 1)}


class _SheetContent(NamedTuple):
    """The non-empty cells of a sheet, stored sparsely because a sheet may be huge and almost empty."""

    rows: dict[int, dict[int, Any]]  # values by row number and column number
    formulas: dict[tuple[int, int], str]  # coordinates such as "C3" by (row number, column number)


def read_workbook(path: Path, role: str, context: ReadContext) -> Table:
    """Load the sheet of `path` that holds the table with `role`."""
    try:
        with ZipFile(path) as archive:
            decompressed_bytes = sum(member.file_size for member in archive.infolist())
            check_expansion_ratio(path, path.stat().st_size, decompressed_bytes)
        with _open_workbook(path, data_only=False) as workbook:
            sheet = _select_sheet(workbook.worksheets, path, role, context)
            name = f"{path}, sheet {sheet.title!r}"
            content = _read_sheet(sheet)
            first_year = max(workbook.epoch.year, 1900)
        if content.formulas:
            with _open_workbook(path, data_only=True) as workbook:
                _fill_formula_results(workbook[sheet.title], name, content)
    except (BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path} is not a valid xlsx workbook ({error}). Save it again.") from error

    rows = content.rows
    header_index = _find_header(content, context).row_index
    header_number, *row_numbers = list(rows)[header_index:] or [0]
    column_numbers = sorted({column for row in (header_number, *row_numbers) for column in rows.get(row, ())})
    column_names = [_format_cell(rows[header_number].get(column)) for column in column_numbers]
    if lacks_header(context, role, [column_names]):
        row_numbers = list(dropwhile(lambda row: len(rows[row]) < 2, rows))  # without a title
        column_names = number_columns(len(column_numbers))
    columns = [
        _to_text_column([rows[row].get(column) for row in row_numbers], first_year)
        for column in column_numbers
    ]
    return Table(
        name,
        pa.table(columns, names=column_names),
        lambda row: f"{name}, row {row_numbers[row]}",
        context,
        is_typed=False,
        separator=WORKBOOK_SEPARATOR,
    )


@contextmanager
def _open_workbook(path: Path, data_only: bool) -> Iterator[Any]:
    """Open `path` read-only. With `data_only`, a formula cell holds its cached result."""
    import openpyxl

    with (
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=data_only)) as workbook,
    ):
        yield workbook


def _select_sheet(sheets: list[Any], path: Path, role: str, context: ReadContext) -> Any:
    """Return the requested sheet, the one named `role`, or the only visible one with an expected header."""
    sheet_by_title = {fold_name(sheet.title): sheet for sheet in sheets}
    requested_title = context.schema.options.get("sheet") if role == "events" else None
    is_explicit = "sheet" in context.options
    if requested_title is not None and (fold_name(requested_title) in sheet_by_title or is_explicit):
        candidates = [sheet for title, sheet in sheet_by_title.items() if title == fold_name(requested_title)]
    elif role in sheet_by_title:
        candidates = [sheet_by_title[role]]
    else:
        candidates = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        if len(candidates) > 1:
            candidates = [sheet for sheet in candidates if _has_expected_header(sheet, context)] or candidates
        option_title = fold_name(context.options.get("sheet"))
        if role == "queries" and len(candidates) > 1 and option_title in sheet_by_title:
            candidates = [sheet_by_title[fold_name(context.options["sheet"])]]
    if len(candidates) != 1:
        if role == "events":
            hint = f"Select one with {format_option('sheet')}"
        else:
            hint = f"Rename the sheet to read to {role!r}"
        raise InputError(f"{path} has the sheets {format_names(sheet.title for sheet in sheets)}. {hint}.")
    return candidates[0]


def _has_expected_header(sheet: Any, context: ReadContext) -> bool:
    return _find_header(_read_sheet(sheet, MAX_HEADER_ROWS), context).score.name_count > 0


def _find_header(content: _SheetContent, context: ReadContext) -> HeaderRow:
    """Return the header row. Its index counts only the non-empty rows."""
    head = list(islice(content.rows.values(), MAX_HEADER_ROWS))
    column_numbers = sorted({column for row in head for column in row})
    text_rows = [[_format_cell(row.get(column)) for column in column_numbers] for row in head]
    return find_header_row(text_rows, context.header_names)


def _iter_nonempty_cells(sheet: Any, max_row: int | None = None) -> Iterator[Any]:
    sheet.reset_dimensions()  # some writers store incorrect dimensions
    for row in sheet.iter_rows(max_row=max_row):
        yield from (cell for cell in row if cell.value is not None or cell.data_type != "n")


def _read_sheet(sheet: Any, max_row: int | None = None) -> _SheetContent:
    rows: dict[int, dict[int, Any]] = {}
    formulas = {}
    for cell in _iter_nonempty_cells(sheet, max_row):
        rows.setdefault(cell.row, {})[cell.column] = cell.value
        if cell.data_type == "f":
            formulas[cell.row, cell.column] = cell.coordinate
    return _SheetContent(rows, formulas)


def _fill_formula_results(sheet: Any, name: str, content: _SheetContent) -> None:
    """Replace the formulas in `content` by their cached results in `sheet`, in place."""
    rows, formulas = content
    for cell in _iter_nonempty_cells(sheet):
        if formulas.pop((cell.row, cell.column), None):
            rows[cell.row][cell.column] = cell.value
    if formulas:
        raise InputError(
            f"{name} has formulas with no stored value, in the cells {format_names(formulas.values(), 3)}. "
            "Open it in a spreadsheet program and save it, so that they are calculated."
        )


def _to_text_column(values: list[Any], first_year: int) -> pa.Array:
    # With a time-of-day number format, 30:00 is loaded as 06:00 early in the workbook's `first_year`.
    years = {value.year for value in values if isinstance(value, datetime.datetime)}
    if years == {first_year}:
        epoch = _EPOCH_BY_YEAR[first_year]
        values = [value - epoch if isinstance(value, datetime.datetime) else value for value in values]
    return pa.array([_format_cell(value) or None for value in values], pa.string())


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # A fourth decimal prevents the point in 1.234 from being parsed as a thousands separator.
        return f"{text}0" if re.match(AMBIGUOUS_NUMBER_PATTERN, text) else text
    if isinstance(value, datetime.timedelta):
        return f"{value.days} days {value - datetime.timedelta(value.days)}"
    return "" if value is None else str(value)
