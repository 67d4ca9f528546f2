"""Writing of CSV files, with spreadsheet formulas escaped."""

import os
import re
from collections.abc import Callable, Iterable
from typing import IO, Any

import pandas as pd

from cograph.utils.files import atomic_path

_FORMULA_REGEX = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # the last four are full-width
# Numbers with any unit, elapsed times and a lone sign start like a formula, but cannot call a function.
_SAFE_TEXT_REGEX = re.compile(
    r" *[-+]?[$€£¥]?[.,]?\d[\d.,' \xa0\u202f]*(?:[eE][-+]?\d+)?(?: ?(?:[^\W\d_]|[%‰°℃℉$€£¥/²³·])+)?"
    r"|[-+]?\d+:\d\d(?::\d\d(?:\.\d+)?)?|[-+]"
)


def write_csv(
    table: pd.DataFrame | Iterable[pd.DataFrame],
    destination: str | os.PathLike[str] | IO[str],
    separator: str = ",",
    escape_formulas: bool = True,
) -> int:
    """Write `table` without its index. Text that a spreadsheet would run as a formula gets a leading `'`.

    Args:
        table: A data frame or, for a table that exceeds memory, chunks with the same columns.
        destination: A text stream, or a path that is written atomically as UTF-8.
        separator: The field separator.
        escape_formulas: If false, all text is written as it is, as for cells that came from a CSV file.

    Returns:
        The number of data rows.
    """
    if isinstance(destination, str | os.PathLike):
        with (
            atomic_path(destination) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as stream,
        ):
            return write_csv(table, stream, separator, escape_formulas)
    row_count = 0
    escape = escape_formula if escape_formulas else lambda cell: cell
    chunks = [table] if isinstance(table, pd.DataFrame) else table
    for chunk_index, chunk in enumerate(chunks):
        escaped = pd.DataFrame(
            {index: _escape_column(cells, escape) for index, (_, cells) in enumerate(chunk.items())}
        )
        header = [escape(str(name)) for name in chunk.columns]
        # pandas quotes only the characters of the line terminator, and an unquoted CR would start a new row.
        line_terminator = "\r\n" if _has_carriage_return(header, escaped) else "\n"
        escaped.to_csv(
            destination,
            sep=separator,
            index=False,
            header=header if chunk_index == 0 else False,
            lineterminator=line_terminator,
        )
        row_count += len(chunk)
    return row_count


def _has_carriage_return(header: list[str], frame: pd.DataFrame) -> bool:
    text_columns = [pd.Series(header), *(cells for _, cells in frame.items() if cells.dtype == object)]
    return any(isinstance(cell, str) and "\r" in cell for cells in text_columns for cell in cells.unique())


def _escape_column(cells: pd.Series, escape: Callable[[Any], Any]) -> pd.Series:
    cells = cells.reset_index(drop=True)
    if cells.dtype.kind in "biufmM":  # booleans, numbers, timedeltas and dates
        return cells
    return pd.Series([escape(cell) for cell in cells.tolist()], dtype=object)


def escape_formula(cell: Any) -> Any:
    """Return `cell` with a leading `'` if it is text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and _FORMULA_REGEX.match(cell) and not _SAFE_TEXT_REGEX.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
