"""Loading of CSV and other delimited text as string columns."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from cograph.errors import InputError
from cograph.io.context import ReadContext
from cograph.io.sources.compression import CODEC_BY_SUFFIX, decompress_file
from cograph.io.sources.dialect import MAX_HEADER_ROWS, detect_dialect, detect_headerless_dialect
from cograph.io.sources.headers import lacks_header
from cograph.io.table import Table
from cograph.io.text import format_option

_MAX_BUFFERED_BYTES = 1 << 22
_BLOCK_BYTES = 1 << 22
# Dialect detection reads these lines and then a limited number of characters, since rows may be very wide.
_MIN_HEAD_LINES = 10
_MAX_EXTRA_HEAD_CHARACTERS = 200_000


def read_delimited(
    path: Path, role: str, context: ReadContext, content: bytes | pa.Buffer | None = None
) -> Table:
    """Parse the file at `path`, or `content` instead if it is not None."""
    if content is None and path.suffix.lower() in CODEC_BY_SUFFIX:
        content = decompress_file(path)
    elif content is None and (not path.is_file() or path.stat().st_size < _MAX_BUFFERED_BYTES):
        # A pipe can be read only once, and a file may be deleted before an error message locates a row.
        content = path.read_bytes()
    try:
        return _DelimitedFile(path, role, context, content).read_table()
    except LookupError as error:
        raise InputError(
            f"{context.encoding!r} is not an encoding. Check {format_option('encoding')}."
        ) from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {context.encoding} text. Name its encoding with {format_option('encoding')}, "
            "such as cp1252 or utf-16, or save it as UTF-8."
        ) from error


class _DelimitedFile:
    """A delimited file and its detected dialect."""

    def __init__(
        self, path: Path, role: str, context: ReadContext, content: bytes | pa.Buffer | None
    ) -> None:
        self.path = path
        self.context = context
        self.content = content
        with self._open_text() as text:
            head = list(islice(text, _MIN_HEAD_LINES))
            head += text.readlines(_MAX_EXTRA_HEAD_CHARACTERS)[: MAX_HEADER_ROWS - _MIN_HEAD_LINES]
            has_more_lines = len(head) == MAX_HEADER_ROWS or bool(text.read(1))
        if head:
            if "\0" in head[0]:  # as in UTF-16
                raise UnicodeError
            head[0] = head[0].removeprefix("\ufeff")
        dialect = detect_dialect(head, context.header_names)
        if lacks_header(context, role, [dialect.column_names]):
            dialect = detect_headerless_dialect(head)
        self.separator = dialect.separator
        self.column_names = dialect.column_names
        self.skip_lines = dialect.skip_lines
        self.has_rows = len(head) > self.skip_lines or has_more_lines

    def read_table(self) -> Table:
        """Parse all rows."""
        arrow = pa.table([pa.array([], pa.string())] * len(self.column_names), names=self.column_names)
        if self.has_rows and self.separator == " ":
            arrow = self._parse_space_separated()
        elif self.has_rows and self.column_names:
            with suppress(pa.ArrowInvalid):
                arrow = self._parse_with_arrow(is_retry=False)
            if not len(arrow):
                arrow = self._parse_with_arrow(is_retry=True)
        last_cell = arrow.columns[-1][-1].as_py() if len(arrow) else None
        if last_cell and "\n" in last_cell and not self._has_final_quote():
            location = self._locate_row(len(arrow) - 1)
            raise InputError(f"{location}: a quote is never closed. Close or remove it.")
        return Table(
            str(self.path), arrow, self._locate_row, self.context, is_typed=False, separator=self.separator
        )

    def _open_binary(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self.path)) if self.content is None else pa.BufferReader(self.content)

    def _open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open_binary(), self.context.encoding, newline="")

    def _parse_with_arrow(self, is_retry: bool) -> pa.Table:
        """Parse all rows. A retry uses one thread, skips blank lines and reports a ragged row."""
        unique_names = [str(index) for index in range(len(self.column_names))]
        read_options = pyarrow.csv.ReadOptions(
            use_threads=not is_retry,
            block_size=_BLOCK_BYTES,
            skip_rows=self.skip_lines,
            column_names=unique_names,
            encoding=self.context.encoding,
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            invalid_row_handler=partial(_skip_blank_row, self.separator) if is_retry else None,
        )
        convert_options = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(unique_names, pa.string()), null_values=[""], strings_can_be_null=True
        )
        try:
            with self._open_binary() as stream:
                arrow = pyarrow.csv.read_csv(stream, read_options, parse_options, convert_options)
        except pa.ArrowInvalid:
            if is_retry:
                self._reject_ragged_rows()
            raise
        return arrow.rename_columns(self.column_names)

    def _parse_space_separated(self) -> pa.Table:
        """Parse with consecutive spaces as one separator, which Arrow does not support."""
        rows = [row for _, row in self._iter_rows()]
        if any(len(row) != len(self.column_names) for row in rows):
            self._reject_ragged_rows()
        columns = [
            pa.array([row[index] or None for row in rows], pa.string())
            for index in range(len(self.column_names))
        ]
        return pa.table(columns, names=self.column_names)

    def _iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the cells of each row. This is slow, and mainly for messages."""
        is_space_separated = self.separator == " "
        with self._open_text() as text:
            lines = (line.removeprefix("\ufeff") for line in islice(text, self.skip_lines, None))
            reader = csv.reader(
                map(str.strip, lines) if is_space_separated else lines,
                delimiter=self.separator,
                skipinitialspace=is_space_separated,
            )
            line_number = self.skip_lines + 1
            try:
                for row in reader:
                    if len(row) == len(self.column_names) or "".join(row).strip():
                        yield line_number, row
                    line_number = self.skip_lines + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, line {line_number}: a cell is not terminated. Look for a quote that is "
                    "never closed."
                ) from error

    def _locate_row(self, row: int) -> str:
        line_number, _ = next(islice(self._iter_rows(), row, None))
        return f"{self.path}, line {line_number}"

    def _has_final_quote(self) -> bool:
        with self._open_text() as text:
            return text.read().rstrip().endswith('"')

    def _reject_ragged_rows(self) -> None:
        for line_number, row in self._iter_rows():
            if len(row) != len(self.column_names):
                raise InputError(
                    f"{self.path}, line {line_number}: the header has {len(self.column_names)} columns and "
                    f"this row, which starts with {row[0][:40]!r}, has {len(row)}. Complete or remove the "
                    f"row, and quote any cell that contains {self.separator!r}."
                )


def _skip_blank_row(separator: str, row: pyarrow.csv.InvalidRow) -> str:
    """Return Arrow's action for a row with an unexpected number of cells."""
    return "error" if row.text.replace(separator, "").strip() else "skip"
