"""Physical units, either within a cell, as in $110.50 and 61.5 kg, or in a separate column."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from cograph.errors import InputError, format_names
from cograph.io.arrays import factorize_column, is_text, match_regex, take_with_fill, to_mask
from cograph.io.parsing.missing import find_na_categories, replace_na_with_null
from cograph.io.parsing.names import read_names
from cograph.io.parsing.numbers import (
    apply_replacements,
    convert_accounting_negatives,
    format_replace_hint,
    parse_values,
    reject_invalid_numbers,
)
from cograph.io.schema import QUANTITY, ColumnSpec
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option

UNIT_COLUMN_NAMES = ("unit", "units", "uom", "valueuom", "unit_of_measure", "unit_of_measurement")
_QUANTITY_PATTERN = (
    r"^(?P<sign>[-+−]?)(?P<prefix>[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD))?\pZ*"
    r"(?P<number>[-+−]?[.,]?\d(?:[\d.,'\pZ]*\d)?)(?P<space>\pZ*)"
    r"(?P<suffix>[\pL%‰°℃℉\p{Sc}/][\pL%°/²³·.]*(?:\^?[23])?)?$"
)
# Suffixes that are units even with no preceding space. By contrast, 4a, 2nd and 5G are categories.
_UNAMBIGUOUS_UNIT_REGEX = re.compile(
    r".*[^a-zA-Z].*|[kmµ]?g|[kcm]?m|m?s|h|(?i:kg|lbs?|oz|ft|m?l|min|hrs?|yrs?|bpm|mmhg|hpa|k?wh|kw|k?hz|[kmg]b)"
)


class ParsedColumn(NamedTuple):
    """The parsed cells of a column, and its entry for the schema."""

    values: np.ndarray  # [num_rows]
    spec: ColumnSpec


def normalize_unit(unit: str) -> str:
    """Return `unit` without letter case, spaces, a degree prefix or a plural s."""
    unit = "".join(fold_name(unit).split()).removeprefix("°").removeprefix("deg")
    return unit.removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit


def parse_quantities(table: Table, column: str, name: str, required: bool) -> ParsedColumn | None:
    """Parse `column` as numbers that share one unit. `name` is the variate or column, for messages.

    Returns None if the cells do not resemble quantities and `required` is False.
    """
    if not is_text(table[column]):
        return ParsedColumn(parse_values(table, column).values, {"kind": QUANTITY}) if required else None
    markers = {*table.context.na_values, *table.context.replacements}
    text = convert_accounting_negatives(replace_na_with_null(table[column], markers))
    matches = pc.extract_regex(text, _QUANTITY_PATTERN)
    sign, prefix, number, space, suffix = matches.flatten()
    empty_separator = pc.utf8_slice_codeunits(space, 0, 0)  # it must have the string type of the groups
    unit_codes, unique_units = factorize_column(pc.binary_join_element_wise(prefix, suffix, empty_separator))
    units = [unit or "" for unit in unique_units.to_pylist()]
    has_unit = np.array(list(map(bool, units)), bool)[unit_codes]
    unmatched_mask = to_mask(pc.is_valid(text)) & ~to_mask(pc.is_valid(matches))
    if not required:
        nonempty_units = set(filter(None, units))
        has_one_unit = len(set(map(normalize_unit, nonempty_units))) == 1
        has_one_spaced_unit = has_one_unit and to_mask(pc.not_equal(space, ""))[has_unit].all()
        has_fractions = match_regex(number, "[.,]")[has_unit].any()
        has_known_unit = any(map(_UNAMBIGUOUS_UNIT_REGEX.fullmatch, nonempty_units))
        has_evidence = has_one_spaced_unit or has_fractions or has_known_unit
        if has_unit.sum() <= unmatched_mask.sum() or not has_evidence:
            return None

    hint = f"or read {name!r} as categories with {format_option('categories')}."
    message = f"{{}} is not a number with a unit, as most of {name!r} is. Correct it, {hint}"
    if unmatched_mask.any():
        replace_hint = format_replace_hint(text[int(unmatched_mask.argmax())].as_py())
        table.reject_rows(unmatched_mask, column, f"{message} {replace_hint}")
    signed_numbers = pc.binary_join_element_wise(sign, number, empty_separator)
    values, invalid_mask = parse_values(table.replace_column(column, signed_numbers), column)
    reject_invalid_numbers(table, column, signed_numbers, invalid_mask, f". Correct it, {hint}")
    if not has_unit.any():
        return ParsedColumn(apply_replacements(table, column, values), {"kind": QUANTITY})
    majority_unit = units[np.bincount(unit_codes[has_unit]).argmax()]
    is_other_unit = np.array([normalize_unit(unit) != normalize_unit(majority_unit) for unit in units])
    message = f"{{}} is not in {majority_unit!r}, as other values of {name!r} are. Use one unit, {hint}"
    table.reject_rows(is_other_unit[unit_codes] & ~np.isnan(values), column, message)
    return ParsedColumn(apply_replacements(table, column, values), {"kind": QUANTITY, "unit": majority_unit})


def record_units(table: Table, unit_column: str, variate: np.ndarray, variate_names: np.ndarray) -> None:
    """Store the unit of each variate in the schema, and raise `InputError` if a variate has two.

    `variate` has shape `[num_rows]` and indexes `variate_names`. Rows with -1 are skipped.
    """
    unit_codes, units = read_names(table, unit_column)
    is_placeholder = find_na_categories(units, table.context, valid_markers=()) | (units == "-")
    row_mask = ~take_with_fill(is_placeholder, unit_codes, True) & (variate >= 0)
    specs = table.context.schema.variates
    pair_codes = pd.unique(variate[row_mask].astype(np.int64) * len(units) + unit_codes[row_mask])
    for pair_code in np.sort(pair_codes):
        name = variate_names[pair_code // len(units)]
        unit = str(units[pair_code % len(units)])
        first_unit = specs[name].setdefault("unit", unit)
        if normalize_unit(first_unit) != normalize_unit(unit):
            raise InputError(
                f"{table.name}, column {unit_column!r}: {name!r} has the units "
                f"{format_names([first_unit, unit])}. Convert it to one unit, or use a separate variate "
                f"name for each. If the units are equivalent, exclude {unit_column!r} with "
                f"{format_option('ignore')}."
            )
