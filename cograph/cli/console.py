"""Console output: results go to stdout, and status messages to stderr."""

import io
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    import pandas as pd


def configure_stream_encoding() -> None:
    """Use UTF-8 for files and pipes, where Windows would use its code page. Terminals keep their encoding."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def print_status(message: str) -> None:
    """Print `message` to stderr."""
    typer.echo(message, err=True)


def print_result(text: str = "") -> None:
    """Print `text` to stdout."""
    typer.echo(text)


def print_table(
    rows: Iterable[Sequence[Any]],
    header: Sequence[str] = (),
    format_float: Callable[[float], str] | None = None,
) -> None:
    """Print `rows` to stdout with numeric columns right-aligned, without truncating to the terminal width."""
    from rich.cells import cell_len

    def format_value(value: Any) -> str:
        return format_float(value) if format_float and isinstance(value, float) else format_cell(value)

    rows = list(rows)
    if not rows:
        return
    all_rows = [header, *rows] if header else rows
    text_rows = [[format_value(value) for value in row] for row in all_rows]
    widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]
    numeric_mask = [any(isinstance(value, Real) for value in column) for column in zip(*rows, strict=True)]
    for text_row in text_rows:
        cells = []
        for text, width, is_numeric in zip(text_row, widths, numeric_mask, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append(padding + text if is_numeric else text + padding)
        print_result("  ".join(cells).rstrip())


def format_cell(value: Any) -> str:
    """Format `value` for a terminal, escaping control characters."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.6g}"
    return "".join(char if char.isprintable() else repr(char).strip("'") for char in str(value))


def write_table(
    table: "pd.DataFrame | Iterable[pd.DataFrame]",
    path: Path | None,
    separator: str = ",",
    escape_formulas: bool = True,
) -> None:
    """Write a table, or its chunks, as UTF-8 CSV to `path`, or to stdout if `path` is None."""
    from cograph.io import write_csv

    if path is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    row_count = write_csv(table, path or sys.stdout, separator, escape_formulas)
    if path is not None:
        print_status(f"Wrote {row_count:,} rows to {path}.")


def write_bytes(content: bytes, path: Path | None, row_count: int) -> None:
    """Write the `content` of a table with `row_count` rows to `path`, or to stdout if `path` is None."""
    from cograph.utils.files import atomic_path

    if path is None:
        typer.echo(content, nl=False)
        return
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)
    print_status(f"Wrote {row_count:,} rows to {path}.")
