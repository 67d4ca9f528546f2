"""Helpers for Arrow columns and integer codes."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

type ArrowColumn = pa.Array | pa.ChunkedArray

_TRIAL_CAST_ROWS = 100


class Factorization(NamedTuple):
    """A dictionary-encoded column."""

    codes: np.ndarray  # [num_rows] indices into `uniques`
    uniques: Any  # the distinct values in order of first appearance, as an Arrow or NumPy array


def is_text(cells: ArrowColumn) -> bool:
    """Return whether `cells` has a string type."""
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def is_numeric(cells: ArrowColumn) -> bool:
    """Return whether `cells` has an integer, floating-point, decimal or boolean type."""
    predicates = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(predicate(cells.type) for predicate in predicates)


def to_mask(flags: ArrowColumn) -> np.ndarray:
    """Convert Arrow booleans to a NumPy mask, with null as False."""
    return np.asarray(pc.fill_null(flags, False), bool)


def match_regex(cells: ArrowColumn, pattern: str) -> np.ndarray:
    """Return a mask of the cells that contain a match of the RE2 `pattern`."""
    return to_mask(pc.match_substring_regex(cells, pattern))


def has_regex_match(cells: ArrowColumn, pattern: str) -> bool:
    """Return whether any cell contains a match of the RE2 `pattern`."""
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def is_blank(cells: ArrowColumn) -> np.ndarray:
    """Return a mask of the cells that are null, NaN, empty or only whitespace."""
    if not is_text(cells):
        return to_mask(pc.is_null(cells, nan_is_null=True))
    return ~to_mask(pc.and_not(pc.not_equal(cells, ""), pc.utf8_is_space(cells)))


def factorize_column(cells: ArrowColumn) -> Factorization:
    """Dictionary-encode `cells`. Null gets a code like any other value."""
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    if not isinstance(encoded, pa.ChunkedArray):
        return Factorization(np.asarray(encoded.indices), encoded.dictionary)
    if not len(encoded):
        return Factorization(np.zeros(0, np.int32), pa.array([], cells.type))
    codes = np.concatenate([chunk.indices for chunk in encoded.chunks])
    return Factorization(codes, encoded.chunks[-1].dictionary)


def concat_text_columns(columns: list[pa.ChunkedArray]) -> pa.Array:
    """Concatenate string columns into one array."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    if len({chunk.type for chunk in chunks}) != 1:
        chunks = [pa.array([], pa.string()), *(chunk.cast(pa.string()) for chunk in chunks)]
    return pa.concat_arrays(chunks)


def find_used_codes(codes: np.ndarray, code_count: int) -> np.ndarray:
    """Return a `[code_count]` mask of the values that occur in `codes`."""
    is_used = np.zeros(code_count, bool)
    stride = len(codes) // 10_000 + 1
    is_used[codes[::stride]] = True  # a subsample usually contains every code
    if not is_used.all():
        is_used[codes] = True
    return is_used


def take_with_fill(values: Any, indices: np.ndarray, fill_value: Any) -> np.ndarray:
    """Return `values[indices]`, with `fill_value` where an index is -1."""
    padding = np.array([fill_value], object if fill_value is None else None)
    return np.append(values, padding)[indices]


def try_cast(cells: ArrowColumn, data_type: pa.DataType) -> ArrowColumn | None:
    """Cast `cells` to `data_type`, or return None if a cell is invalid."""
    try:
        if len(cells) > _TRIAL_CAST_ROWS:
            pc.cast(cells[:_TRIAL_CAST_ROWS], data_type)  # a failing cast is slow, so fail early if possible
        return pc.cast(cells, data_type)
    except pa.ArrowInvalid:
        return None
