"""Replacement of some cells in a user's data frame or CSV file, which leaves everything else as it is.

A loaded `Table` lacks the source's blank rows, unit rows and unnamed columns, and its column names are
normalized. An edit refers to the `Table`, and is mapped back to the source here.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.errors import InputError
from cograph.io.context import ReadContext
from cograph.io.sources.cleaning import clean_table
from cograph.io.sources.compression import CODEC_BY_SUFFIX, decompress_file
from cograph.io.sources.delimited import read_delimited
from cograph.io.sources.directories import load_table
from cograph.io.sources.frames import convert_frame
from cograph.io.sources.headers import apply_names, number_columns
from cograph.io.table import Table
from cograph.io.text import normalize_text
from cograph.io.writer import escape_formula

_QUOTED_PATTERN = r'"(?:[^"]|"")*+"'


class TableEdits(NamedTuple):
    """New cells and new columns for a `Table`."""

    cells: dict[str, pd.Series]  # by column, objects whose index is the row
    added_columns: pd.DataFrame  # with a row for each of the table's

    def escape_formulas(self) -> "TableEdits":
        """Return the edits with all of their text escaped against spreadsheet formulas."""
        cells = {column: cells.map(escape_formula) for column, cells in self.cells.items()}
        return TableEdits(cells, self.added_columns.rename(columns=escape_formula))


@dataclass(frozen=True)
class EditableTable:
    """A loaded events table, and the data frame that receives its edits.

    Attributes:
        table: The table as `read` parses it.
        frame: The user's pandas frame, or else the cells of `table`.
        frame_rows: `[len(table)]` the position in `frame` of each row of `table`.
        frame_columns: The name in `table` of each column of `frame`.
    """

    table: Table
    frame: pd.DataFrame
    frame_rows: np.ndarray
    frame_columns: list[str]

    @classmethod
    def load(cls, events: Any, context: ReadContext) -> Self:
        """Load a path or an in-memory table."""
        if isinstance(events, pd.Series):
            events = events.to_frame("events" if events.name is None else events.name)
        if isinstance(events, pd.DataFrame):
            source = convert_frame(events, "events", context)
            table, frame_rows = _clean_and_track_rows(source)
            index_level_count = len(source.columns) - len(events.columns)
            return cls(table, events, frame_rows, _get_column_names(source)[index_level_count:])
        table = load_table(events, "events", context)
        frame = pd.DataFrame({column: _to_series(table[column]) for column in table.columns})
        return cls(table, frame, np.arange(len(table)), table.columns)

    def get_cells(self, column: str, rows: np.ndarray) -> pd.Series:
        """Return the cells of `frame` at a `column` and `rows` of `table`."""
        return self.frame.iloc[:, self._find_position(column)].iloc[self.frame_rows[rows]]

    def apply_edits(self, edits: TableEdits) -> pd.DataFrame:
        """Return an edited copy of `frame`, with the same index, dtypes and other cells."""
        frame = self.frame.copy()
        for column, cells in edits.cells.items():
            position = self._find_position(column)
            rows = self.frame_rows[cells.index]
            frame.isetitem(position, _replace_cells(frame.iloc[:, position], rows, cells.to_numpy()))
        added_columns = {
            name: cells.set_axis(self.frame_rows).reindex(
                range(len(frame)), fill_value=False if cells.dtype == bool else np.nan
            )
            for name, cells in edits.added_columns.items()
        }
        added_frame = pd.DataFrame(added_columns, range(len(frame))).set_axis(frame.index)
        edited = pd.concat([frame, added_frame], axis="columns").rename_axis(columns=frame.columns.names)
        edited.attrs = frame.attrs
        return edited

    def _find_position(self, column: str) -> int:
        if column not in self.frame_columns:
            raise InputError(f"{column!r} has missing values, but is in the index. Call reset_index() first.")
        return self.frame_columns.index(column)


def edit_delimited_file(path: Path, context: ReadContext, edits: TableEdits) -> bytes:
    """Return the decompressed content of `path` with `edits`, whose new columns end each row.

    Everything else keeps its bytes, including quotes, line breaks and the lines above the header.
    """
    is_compressed = path.suffix.lower() in CODEC_BY_SUFFIX
    content = decompress_file(path).to_pybytes() if is_compressed else path.read_bytes()
    source = read_delimited(path, "events", context, content)
    _, source_rows = _clean_and_track_rows(source)
    document = _DelimitedText(content.decode(context.encoding), source.separator)
    source_records = document.find_data_records(len(source), len(source.columns))
    records = source_records[source_rows]

    names = _get_column_names(source)
    for column, cells in edits.cells.items():
        for record, cell in zip(records[cells.index].tolist(), cells.tolist(), strict=True):
            document.replace_field(record, names.index(column), str(cell))

    added_names = edits.added_columns.columns.tolist()
    if added_names:
        if source.columns != number_columns(len(names)):
            first_record = source_records[0] if len(source) else len(document.records)
            document.extend_header(first_record, source.columns, added_names)
        empty_fields = document.join_fields([""] * len(added_names))
        suffixes = np.full(len(source), empty_fields, object)
        suffixes[source_rows] = ""
        for _, cells in edits.added_columns.items():
            codes, uniques = pd.factorize(cells)  # the code of a missing value is -1
            fields = [document.join_fields([str(cell)]) for cell in [*uniques, ""]]
            suffixes[source_rows] += np.array(fields, object)[codes]
        for record, suffix in zip(source_records.tolist(), suffixes.tolist(), strict=True):
            document.append_text(record, suffix)
    try:
        return document.to_text().encode(context.encoding)
    except UnicodeEncodeError as error:
        raise InputError(
            f"The imputed text {error.object[error.start : error.end]!r} does not exist in the encoding "
            f"{context.encoding} of {path}. Save the file as UTF-8."
        ) from error


class _DelimitedText:
    """Delimited text as a list of records. A record is a line, or several that a quoted field spans."""

    def __init__(self, text: str, separator: str) -> None:
        self.separator = separator
        mark = re.escape(separator)
        # A quote opens a quoted field only at the field's start.
        record_pattern = rf'((?:[^"\r\n]++|(?<![^{mark}\r\n\ufeff]){_QUOTED_PATTERN}|")*+)(\r\n|\r|\n|\Z)'
        matches = re.findall(record_pattern, text)
        self.records: list[str] = [record for record, _ in matches]
        self._line_breaks: list[str] = [line_break for _, line_break in matches]
        self._field_regex = re.compile(
            rf"({_QUOTED_PATTERN}[^ ]*|[^ ]+)"  # consecutive spaces are one separator
            if separator == " "
            else rf"(?:\A\ufeff?|{mark})((?:{_QUOTED_PATTERN})?[^{mark}]*)"
        )

    def find_data_records(self, row_count: int, column_count: int) -> np.ndarray:
        """Return the indices of the last `row_count` records that a parser takes for rows."""
        separator = self.separator
        blank_separator_count = -1 if separator == " " else column_count - 1
        indices = [
            index
            for index, record in enumerate(self.records)
            if record.replace(separator, "").strip() or record.count(separator) == blank_separator_count > 0
        ]
        return np.array(indices[len(indices) - row_count :], np.int64)

    def replace_field(self, index: int, position: int, text: str) -> None:
        """Replace field `position` of record `index`. A field that was quoted stays quoted."""
        record = self.records[index]
        start, stop = list(self._field_regex.finditer(record))[position].span(1)
        field = self._quote_field(text, always=record.startswith('"', start))
        self.records[index] = record[:start] + field + record[stop:]

    def extend_header(self, first_record: int, column_names: list[str], added_names: list[str]) -> None:
        """Append `added_names` to the header above `first_record`, if the text has one."""
        index = next((index for index in reversed(range(first_record)) if self.records[index].strip()), None)
        if index is None:
            return
        field_count = len(self._field_regex.findall(self.records[index]))
        lacks_last_field = field_count < len(column_names) and not column_names[-1]  # rows end in a separator
        self.append_text(index, self.join_fields([""] * lacks_last_field + added_names))

    def join_fields(self, texts: list[str]) -> str:
        """Return the fields, each preceded by the separator."""
        return "".join(self.separator + self._quote_field(text) for text in texts)

    def append_text(self, index: int, text: str) -> None:
        """Append `text` to record `index`."""
        self.records[index] += text

    def to_text(self) -> str:
        """Join the records with their original line breaks."""
        return "".join(map(str.__add__, self.records, self._line_breaks))

    def _quote_field(self, text: str, always: bool = False) -> str:
        has_special_character = any(character in text for character in (self.separator, '"', "\r", "\n"))
        if always or has_special_character or (self.separator == " " and not text):
            return '"' + text.replace('"', '""') + '"'
        return text


def _clean_and_track_rows(source: Table) -> tuple[Table, np.ndarray]:
    """Return the cleaned events table, and the row of `source` that each of its rows came from."""
    # `file_index` is the one attribute that follows the rows through every filter.
    table = clean_table(replace(source, file_index=np.arange(len(source))), "events")
    assert table.file_index is not None
    return replace(table, file_index=None), table.file_index


def _get_column_names(source: Table) -> list[str]:
    """Return the name that each column of `source` has after cleaning, unless it is unnamed."""
    return [normalize_text(name) for name in apply_names(source).columns]


def _to_series(cells: pa.ChunkedArray) -> pd.Series:
    """Convert `cells`, with a nullable dtype where NumPy's would turn integers or booleans into others."""
    if cells.null_count and pa.types.is_integer(cells.type):
        return cells.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes(dtype_backend="numpy_nullable")
    if cells.null_count and pa.types.is_boolean(cells.type):
        return cells.to_pandas().astype("boolean")
    return cells.to_pandas()


def _replace_cells(cells: pd.Series, rows: np.ndarray, values: np.ndarray) -> pd.Series:
    """Return `cells` with `values` at the positions `rows`. Only text changes a numeric dtype."""
    dtype = cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        new_categories = [value for value in pd.unique(values) if value not in dtype.categories]
        array = cells.array.add_categories(new_categories) if new_categories else cells.array.copy()
        array[rows] = values
        return pd.Series(array, cells.index)
    if dtype.kind in "biuf" and any(isinstance(value, str) for value in values):
        dtype = np.dtype(object)
    objects = cells.astype(object).to_numpy(copy=True)
    objects[rows] = values
    return pd.Series(objects, cells.index, dtype=object).astype(dtype)
