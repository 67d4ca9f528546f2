"""Parsing of a column as float64."""

import shlex
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cograph.io.arrays import ArrowColumn, has_regex_match, is_text, take_with_fill, to_mask, try_cast
from cograph.io.parsing.decimal_marks import (
    get_head_marks,
    has_decimal_points,
    infer_decimal_mark,
    make_number_pattern,
    record_marks,
)
from cograph.io.parsing.missing import replace_na_with_null
from cograph.io.parsing.names import read_names, to_typed_key
from cograph.io.table import Table
from cograph.io.text import format_option

NUMBER_PATTERN = "|".join(map(make_number_pattern, ".,"))  # with either decimal mark
BOOLEAN_PATTERN = "^(?i:true|false)$"
_MAX_HINT_LENGTH = 30  # characters of a cell in a suggested option


class ParsedNumbers(NamedTuple):
    """A column parsed as numbers."""

    values: np.ndarray  # [num_rows] float64, NaN for a missing or invalid cell
    invalid_mask: np.ndarray  # [num_rows] the cells that are neither a number nor missing


def parse_values(table: Table, column: str) -> ParsedNumbers:
    """Parse `column` as numbers, with the options `gaps` and `replace`."""
    context = table.context
    values, invalid_mask = parse_numbers(table, column, {*context.na_values, *context.replacements})
    if len(context.na_numbers):
        values = np.where(np.isin(values, context.na_numbers), np.nan, values)
    return ParsedNumbers(apply_replacements(table, column, values), invalid_mask)


def apply_replacements(table: Table, column: str, values: np.ndarray) -> np.ndarray:
    """Return the parsed `values` of `column`, with the numbers that the `replace` option gives its cells."""
    if not table.context.replacements:
        return values
    replaced = look_up_replacements(table, column)
    return np.where(np.isnan(replaced), values, replaced)


def look_up_replacements(table: Table, column: str) -> np.ndarray:
    """Return the number that the `replace` option gives each cell of `column`, or NaN."""
    numbers = {to_typed_key(text): number for text, number in table.context.replacements.items()}
    if not numbers:
        return np.full(len(table), np.nan)
    codes, texts = read_names(table, column)
    replaced = np.array([numbers.get(to_typed_key(text.lower()), np.nan) for text in texts], float)
    return take_with_fill(replaced, codes, np.nan)


def format_replace_hint(cell: str) -> str:
    """Return the advice for a `cell` that is text among numbers."""
    text = cell.strip()[:_MAX_HINT_LENGTH].replace("{}", "")
    return (
        f"If it stands for a number, such as a sensor's limit, pass --replace "
        f"{shlex.quote(text + '=NUMBER')} "
        f"(replace={{{text!r}: NUMBER}} in Python). If it marks a missing value, declare it with "
        f"{format_option('gaps')}."
    )


def parse_numbers(table: Table, column: str, extra_na_values: Collection[str] = ()) -> ParsedNumbers:
    """Parse `column` as numbers, and record its decimal mark in the schema."""
    cells = table[column]
    invalid_mask = np.zeros(len(table), bool)
    if not is_text(cells):
        return ParsedNumbers(np.asarray(pc.cast(cells, pa.float64(), safe=False)), invalid_mask)
    if table.file_separators:
        return _parse_by_separator(table, column, extra_na_values)
    values = try_cast(cells, pa.float64()) if has_decimal_points(table) else None
    if values is not None:
        record_marks(table, table.context.decimal or get_head_marks(table))
        return ParsedNumbers(np.asarray(values), invalid_mask)

    text = replace_na_with_null(cells, extra_na_values)
    inferred_mark = infer_decimal_mark(table, column, text)
    mark = inferred_mark or "."
    values = try_cast(text, pa.float64()) if mark == "." else None
    if values is None:
        values, invalid_mask = _parse_localized(text, mark)
    if inferred_mark:
        # A column of codes such as 250.00 and V58.61 is no evidence for the decimal mark.
        has_codes = invalid_mask.any() and has_regex_match(text.filter(invalid_mask), r"\d")
        if not has_codes:
            record_marks(table, inferred_mark)
    return ParsedNumbers(np.asarray(values), invalid_mask)


def reject_invalid_numbers(
    table: Table, column: str, cells: ArrowColumn, invalid_mask: np.ndarray, message_suffix: str
) -> None:
    """Raise `InputError` for the first row in `invalid_mask`, if there is one.

    `cells` is the text that was parsed. `message_suffix` follows "is not a number" in the message, and is
    not used for a number with the other decimal mark.
    """
    if not invalid_mask.any():
        return
    cell = pc.utf8_trim_whitespace(cells[int(invalid_mask.argmax())])
    if pc.match_substring_regex(cell, NUMBER_PATTERN).as_py():
        reference = format_option("decimal") if table.context.decimal else "the other numbers"
        message = f"{{}} has another decimal mark than {reference}. Use one decimal mark for all numbers."
    else:
        message = "{} is not a number" + message_suffix
    table.reject_rows(invalid_mask, column, message)


def convert_accounting_negatives(text: ArrowColumn) -> ArrowColumn:
    """Rewrite (1.5) and ($1.50) as -1.5 and -$1.50."""
    return pc.replace_substring_regex(text, r"^\((\p{Sc}?\pZ*[\d.,]*\d\pZ*\p{Sc}?)\)$", r"-\1")


def _parse_by_separator(table: Table, column: str, extra_na_values: Collection[str]) -> ParsedNumbers:
    """Parse the files of each field separator separately, since their decimal marks may differ."""
    values = np.zeros(len(table))
    invalid_mask = np.zeros(len(table), bool)
    row_separators = np.array(table.file_separators)[table.file_index]
    for separator in set(table.file_separators):
        row_mask = row_separators == separator
        subtable = replace(table.filter_rows(row_mask), separator=separator, file_separators=())
        values[row_mask], invalid_mask[row_mask] = parse_numbers(subtable, column, extra_na_values)
    return ParsedNumbers(values, invalid_mask)


def _parse_localized(text: ArrowColumn, mark: str) -> tuple[ArrowColumn, np.ndarray]:
    """Return the values and the invalid mask of `text`.

    This slow path handles decimal commas, thousands separators, booleans and invalid cells.
    """
    text = pc.replace_substring(text, "−", "-")
    valid_pattern = rf"{make_number_pattern(mark)}|^(?i:[-+]?inf(?:inity)?)$|{BOOLEAN_PATTERN}"
    invalid_mask = to_mask(pc.invert(pc.match_substring_regex(text, valid_pattern)))
    if invalid_mask.any() and pc.any(pc.starts_with(text, "(")).as_py():
        text = convert_accounting_negatives(text)
        invalid_mask = to_mask(pc.invert(pc.match_substring_regex(text, valid_pattern)))
    text = pc.if_else(invalid_mask, None, text)
    thousands_separator = "," if mark == "." else "."
    text = pc.replace_substring(text, thousands_separator, "")
    text = pc.replace_substring(text, ",", ".")
    values = try_cast(text, pa.float64())
    if values is None:
        for pattern, replacement in ((r"\pZ|'", ""), ("(?i)true", "1"), ("(?i)false", "0")):
            text = pc.replace_substring_regex(text, pattern, replacement)
        values = pc.cast(text, pa.float64())
    return values, invalid_mask
