"""Missing-value markers."""

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cograph.io.arrays import ArrowColumn, take_with_fill
from cograph.io.context import ReadContext
from cograph.io.parsing.names import to_keys, to_typed_key

DEFAULT_NA_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n")


def replace_na_with_null(cells: ArrowColumn, extra_na_values: Collection[str] = ()) -> ArrowColumn:
    """Strip the text `cells`, and replace the default markers and `extra_na_values` with null."""
    text = pc.utf8_trim_whitespace(cells)
    lowercase = pc.utf8_lower(text) if extra_na_values else pc.ascii_lower(text)
    markers = pa.array([*DEFAULT_NA_VALUES, *extra_na_values], text.type)
    return pc.if_else(pc.is_in(lowercase, markers), None, text)


def find_na_categories(
    names: Iterable[str], context: ReadContext, valid_markers: Collection[str] = ("none",)
) -> np.ndarray:
    """Return a mask of the category `names` that are missing-value markers.

    `valid_markers` are the default markers that count as categories here, although not among numbers.
    """
    markers = set(DEFAULT_NA_VALUES).difference(valid_markers) | context.na_values
    numeric_markers = set(to_keys(context.na_numbers))

    def is_marker(name: str) -> bool:
        if name.lower() in markers:
            return True
        return bool(numeric_markers) and to_typed_key(name.replace(",", ".")) in numeric_markers

    return np.array([is_marker(name) for name in names], bool)


def find_na_rows(codes: np.ndarray, names: np.ndarray, context: ReadContext) -> np.ndarray:
    """Return a mask of the rows that are blank or hold a marker, for a result of `read_names`."""
    return take_with_fill(find_na_categories(names, context), codes, True)


def get_head_values(cells: ArrowColumn, max_count: int = 1000) -> list[str]:
    """Return up to `max_count` of the first non-missing text `cells`, stripped, for cheap type inference."""
    head = cells[:max_count]
    if head.null_count:
        head = cells[: 1000 * max_count].drop_null()[:max_count] or cells.drop_null()[:max_count]
    stripped = (cell.strip() for cell in head.to_pylist())
    return [text for text in stripped if text.lower() not in DEFAULT_NA_VALUES]
