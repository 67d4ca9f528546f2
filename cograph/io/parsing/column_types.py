"""Type inference and parsing of a static column or a target, as numbers, dates or categories."""

from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from cograph.io.arrays import has_regex_match, is_numeric, is_text, match_regex, take_with_fill
from cograph.io.parsing.missing import find_na_categories, replace_na_with_null
from cograph.io.parsing.names import collect_spellings, read_names, restore_spellings
from cograph.io.parsing.numbers import (
    BOOLEAN_PATTERN,
    NUMBER_PATTERN,
    format_replace_hint,
    look_up_replacements,
    parse_numbers,
    parse_values,
    reject_invalid_numbers,
)
from cograph.io.parsing.times import parse_times
from cograph.io.parsing.units import ParsedColumn, parse_quantities
from cograph.io.schema import CATEGORY, DATE, NUMBER, QUANTITY, ColumnSpec
from cograph.io.table import Table
from cograph.io.text import format_option

# Digits with a leading zero, or too many for a float, are an identifier and not a number.
IDENTIFIER_PATTERN = r"^\s*(0\d+|\d{16,})\s*$"
_MAX_ORDINAL_LEVELS = 20  # this few distinct integers may be an ordinal scale, such as a tumour stage


def parse_date_column(
    table: Table, column: str, observation_index: np.ndarray, training_spec: ColumnSpec
) -> ParsedColumn:
    """Parse `column` as Unix seconds, with NaN for a missing value."""
    cells = table[column]
    if is_text(cells):
        table = table.replace_column(column, replace_na_with_null(cells, table.context.na_values))
    time, time_spec, _ = parse_times(table, column, observation_index, training_spec)
    if time_spec["kind"] == "number":
        table.reject_rows(~np.isnan(time), column, "{} is not a date, as it was in training. Use a date.")
    spec = {"kind": DATE}
    if "dayfirst" in time_spec:
        spec["dayfirst"] = time_spec["dayfirst"]
    return ParsedColumn(time, spec)


def parse_categorical_column(
    table: Table,
    column: str,
    training_spec: ColumnSpec,
    valid_markers: Collection[str],
    is_target: bool = False,
) -> ParsedColumn:
    """Parse `column` as strings, with None for a missing value.

    `valid_markers` are the default missing-value markers, such as "none", that are categories here.
    """
    codes, names = read_names(table, column)
    names = restore_spellings(table, column, names, training_spec)
    counts = np.bincount(codes + 1, minlength=len(names) + 1)[1:]  # without the count of code -1
    is_marker = find_na_categories(names, table.context, valid_markers)
    if is_target:
        counts += 1  # keep the spelling of a class that occurs once, since the model file stores all classes
        is_marker &= np.array([not name[-1].isdigit() for name in names], bool)  # -1 may be a class
    codes = np.where(take_with_fill(is_marker, codes, True), -1, codes)
    spec = {"kind": CATEGORY} | collect_spellings(names, counts)
    return ParsedColumn(take_with_fill(names, codes, None), spec)


def try_parse_numeric_column(
    table: Table, column: str, kind: str | None, is_target: bool = False
) -> ParsedColumn | None:
    """Parse `column` as numbers, or return None if it is categorical.

    `kind` is the kind that training or the user prescribes, if any. A mostly numeric column with a few
    invalid cells raises `InputError`.
    """
    cells = table[column]
    context = table.context
    if kind == CATEGORY or not (is_text(cells) or is_numeric(cells)):
        return None
    if kind == QUANTITY:
        return parse_quantities(table, column, column, required=True)
    if not kind and is_text(cells) and has_regex_match(cells, IDENTIFIER_PATTERN):
        return None
    values, invalid_mask = parse_values(table, column)
    if is_target and not kind and context.replacements:
        has_numbers = ~np.isnan(values) & np.isnan(look_up_replacements(table, column))
        if is_text(cells) and not has_numbers.any():  # classes such as Low and High
            return None
    if is_target and len(context.na_numbers):  # among class labels, a marker such as 0 or -1 is a class
        unmasked_values = parse_numbers(table, column, context.na_values).values
        if _is_ordinal_scale(unmasked_values) and (np.abs(unmasked_values) < _MAX_ORDINAL_LEVELS).all():
            values = unmasked_values
    if not kind and is_text(cells) and np.isnan(values).all() and not invalid_mask.any():
        has_none_category = pc.any(pc.match_substring(cells, "none", ignore_case=True)).as_py()
        return None if has_none_category else ParsedColumn(values, {})  # an empty column has no kind
    if invalid_mask.any():
        if not kind:
            if quantities := parse_quantities(table, column, column, required=False):
                return quantities
            if _is_mostly_text(table, column, values, invalid_mask):
                return None
        message_suffix = (
            f", as {'it was in training' if kind else 'most of the column is'}. Correct it or leave it "
            f"empty. {format_replace_hint(cells[int(invalid_mask.argmax())].as_py())}"
        )
        if not kind:
            message_suffix += f" If the column is categorical, use {format_option('categories')}."
        reject_invalid_numbers(table, column, cells, invalid_mask, message_suffix)
    return ParsedColumn(values, {"kind": NUMBER})


def _is_mostly_text(table: Table, column: str, values: np.ndarray, invalid_mask: np.ndarray) -> bool:
    """Return whether a column of numbers and text is categorical, and count it if so.

    Stages 1, 2, 3 and 4a are categories. Ages with one ">89" are not.
    """
    text = pc.utf8_trim_whitespace(table[column])
    invalid_cells = text.filter(invalid_mask)
    if pc.all(pc.match_substring_regex(invalid_cells, NUMBER_PATTERN)).as_py():
        return False  # numbers with the other decimal mark
    is_word = match_regex(text, BOOLEAN_PATTERN) | ~np.isnan(look_up_replacements(table, column))
    numbers = values[~np.isnan(values) & ~is_word]
    if len(numbers) >= invalid_mask.sum():
        is_scale = _is_ordinal_scale(numbers) and all(map(str.isalnum, invalid_cells.unique().tolist()))
        if not is_scale:
            return False
    if len(numbers):
        table.context.add_named_count("columns of numbers and text, read as categories", [column])
    return True


def _is_ordinal_scale(values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    return len(np.unique(values)) <= _MAX_ORDINAL_LEVELS and bool((values % 1 == 0).all())
