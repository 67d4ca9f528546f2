"""Inference of the decimal mark, a point or a comma."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cograph.io.arrays import ArrowColumn, concat_text_columns, is_text, match_regex, to_mask
from cograph.io.table import WORKBOOK_SEPARATOR, Table
from cograph.io.text import format_option

# 1,234 and 1.234 are each a valid number with either mark.
AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"

_BLOCK_SIZE = 65_536  # cells; the first block usually determines the mark
_MAX_HEAD_CELLS = 5_000
_MAX_HEAD_COLUMNS = 100


def make_number_pattern(mark: str) -> str:
    """Return a regex for numbers with the decimal `mark`.

    Thousands may be separated by the other mark, by spaces or by apostrophes.
    """
    thousands_separators = "," if mark == "." else r"\.", r"\pZ", "'"
    groups = "|".join(rf"(?:{separator}\d{{3}})+" for separator in thousands_separators)
    return rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{groups}))(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


def has_decimal_points(table: Table) -> bool:
    """Return whether the point in 1.234 is certainly a decimal mark in `table`, not a thousands separator."""
    context = table.context
    if context.decimal:
        return context.decimal == "."
    default_mark = "," if table.separator == ";" else "."
    expected_mark = context.training_schema.get_decimal_mark(table.separator) or default_mark
    return expected_mark == "." and "," not in get_head_marks(table)


def get_head_marks(table: Table) -> str:
    """Return the marks of the unambiguous numbers in the first rows of `table`. The result is cached."""
    cache = table.context.head_decimal_marks
    key = table.name, table.separator
    if key not in cache:
        columns = _get_candidate_columns(table)
        heads = [cells[: _MAX_HEAD_CELLS // len(columns)] for cells in columns]
        cache[key] = _find_unambiguous_marks(concat_text_columns(heads))
    return cache[key]


def record_marks(table: Table, marks: str) -> None:
    """Add `marks` to the schema's decimal marks for the separator of `table`."""
    marks_by_separator = table.context.schema.marks
    all_marks = {*marks_by_separator.get(table.separator, ""), *marks}
    marks_by_separator[table.separator] = "".join(sorted(all_marks))


def infer_decimal_mark(table: Table, column: str, text: ArrowColumn) -> str | None:
    """Return the decimal mark of `text`, the stripped cells of `column`, or None if no cell depends on it.

    Raises:
        InputError: If a cell is ambiguous and the evidence for the mark is absent or contradictory.
    """
    context = table.context
    # The numeric cells of a workbook are always converted to text with a point.
    if context.decimal and table.separator != WORKBOOK_SEPARATOR:
        return context.decimal
    column_mark = _find_first_mark([text])
    prescribed_mark = context.decimal or context.training_schema.get_decimal_mark(table.separator)
    is_self_contained = not context.from_training and table.file_index is None
    if column_mark and prescribed_mark in (None, column_mark) and is_self_contained:
        return column_mark
    ambiguous_mask = match_regex(text, AMBIGUOUS_NUMBER_PATTERN)
    if not ambiguous_mask.any():
        return column_mark

    comma_mask = ambiguous_mask & to_mask(pc.match_substring(text, ","))
    table_mark = column_mark or context.decimal or _infer_mark_from_table(table)
    # A row must parse in isolation as it does in the table, so the mark that it would get then must agree.
    isolated_mark = prescribed_mark or ("." if table.separator != ";" and not comma_mask.any() else None)
    marks_differ = table_mark and isolated_mark and table_mark != isolated_mark
    has_conflict = marks_differ and (prescribed_mark or context.from_training or not column_mark)
    mark = table_mark or isolated_mark
    message = (
        "{} may have a decimal mark or a thousands separator. "
        f"Set the decimal mark with {format_option('decimal')}."
    )
    if has_conflict or mark is None:
        table.reject_rows(comma_mask if comma_mask.any() else ambiguous_mask, column, message)
    if table.file_index is not None and not prescribed_mark:
        thousands_mask = comma_mask if mark == "." else ambiguous_mask & ~comma_mask
        # Each file with a thousands separator must contain its own evidence for the mark.
        for file_index in np.unique(table.file_index[thousands_mask]):
            start, stop = np.searchsorted(table.file_index, [file_index, file_index + 1])
            file_columns = (cells[start:stop] for cells in [text, *_get_candidate_columns(table)])
            if _find_first_mark(file_columns) != mark:
                table.reject_rows(thousands_mask & (table.file_index == file_index), column, message)
    return mark


def _infer_mark_from_table(table: Table) -> str | None:
    """Return the mark that the columns of `table` use, or None if their first rows use both."""
    head_marks = get_head_marks(table)
    if len(head_marks) > 1:
        return None
    return head_marks or _find_first_mark(_get_candidate_columns(table))


def _get_candidate_columns(table: Table) -> list[pa.ChunkedArray]:
    """Return the text columns among the first `_MAX_HEAD_COLUMNS` that are not declared categorical."""
    columns = zip(table.columns[:_MAX_HEAD_COLUMNS], table.arrow.itercolumns(), strict=False)
    return [cells for name, cells in columns if is_text(cells) and not table.context.is_categorical(name)]


def _find_first_mark(columns: Iterable[ArrowColumn]) -> str | None:
    """Return the mark of the first cell that is a number with one mark only, or None."""
    for cells in columns:
        for start in range(0, len(cells), _BLOCK_SIZE):
            if marks := _find_unambiguous_marks(cells[start : start + _BLOCK_SIZE]):
                return marks[0]
    return None


def _find_unambiguous_marks(cells: ArrowColumn) -> str:
    """Return the distinct marks of the cells that are a number with one mark only, in order of appearance."""
    cells = pc.utf8_trim_whitespace(cells.filter(pc.match_substring_regex(cells, "[.,]")))
    if not len(cells):
        return ""
    valid_with_point = pc.match_substring_regex(cells, make_number_pattern("."))
    valid_with_comma = pc.match_substring_regex(cells, make_number_pattern(","))
    point_flags = valid_with_point.filter(pc.xor(valid_with_point, valid_with_comma)).unique().tolist()
    return "".join("." if is_point else "," for is_point in point_flags)
