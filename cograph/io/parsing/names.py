"""Matching and decoding of ids, variate names and classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.data.dense import widen_time
from cograph.errors import InputError
from cograph.io.arrays import Factorization, factorize_column, is_text, take_with_fill
from cograph.io.schema import ColumnSpec
from cograph.io.table import WORKBOOK_SEPARATOR, Table
from cograph.io.text import normalize_text

_TOTALS_ROW_REGEX = re.compile(r"(?i)(grand )?totals?:?")
_DECIMAL_REGEX = re.compile(r"[-+]?\d{1,15}(\.\d*)?")
_PADDED_INTEGER_REGEX = re.compile(r"0*(\d+?)(?:\.0*)?")
_BOOLEAN_KEYS = {"true": "True", "false": "False"}


def match_names(names: Iterable[Any], candidates: Iterable[Any]) -> np.ndarray:
    """Return the index of each of `names` in `candidates`, or -1.

    Names match if their text is the same: 7, 7.0 and "7" match, while "007" and "7" do not. Matching is
    case-sensitive and ignores surrounding whitespace. A missing value matches nothing.
    """
    codes, unique_names = pd.factorize(_to_array(names))
    indices = match_keys(to_keys(unique_names), to_keys(candidates))
    return take_with_fill(indices, codes, -1)


def match_keys(keys: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the first index of each of `keys` in the keys `candidates`, or -1."""
    # In reverse order, so that the first occurrence overwrites the later ones.
    first_index = dict(zip(candidates[::-1].tolist(), range(len(candidates) - 1, -1, -1), strict=True))
    first_index[""] = -1
    return np.array([first_index.get(key, -1) for key in keys.tolist()], np.int64)


def to_keys(names: Iterable[Any]) -> np.ndarray:
    """Convert `names` to the strings by which they are matched. A missing value becomes `""`."""
    return np.array([_to_key(name) for name in _to_array(names).tolist()], object)


def _to_array(names: Iterable[Any]) -> np.ndarray:
    array = np.asarray(names) if hasattr(names, "__array__") else np.fromiter(names, object)
    return widen_time(array) if array.dtype.kind == "f" else array  # a float32 0.1 must have the key "0.1"


def _to_key(name: Any) -> str:
    if isinstance(name, str):
        return normalize_text(name)
    if isinstance(name, bytes):
        return normalize_text(name.decode(errors="backslashreplace"))
    if isinstance(name, float | np.floating) and name.is_integer():
        return str(int(name))
    if isinstance(name, Decimal) and name.is_finite():  # a database pads 7 to 7.0000000000
        return str(int(name)) if name == int(name) else f"{name:f}".rstrip("0")
    return str(name) if isinstance(name, int) or not pd.isna(name) else ""


def to_typed_key(name: str) -> str:
    """Return the key that `name` would have after a round trip through a numeric or boolean column."""
    if _DECIMAL_REGEX.fullmatch(name):
        return _to_key(float(name))
    return _BOOLEAN_KEYS.get(name.lower(), name)


def to_fuzzy_key(name: str) -> str:
    """Return `name` without letter case, character width, trailing periods or an integer's zero padding."""
    name = unicodedata.normalize("NFKC", name).casefold()
    integer_match = _PADDED_INTEGER_REGEX.fullmatch(name)
    return integer_match[1] if integer_match else " ".join(name.rstrip(".").split())


def decode_keys(keys: np.ndarray, as_text: bool = False) -> np.ndarray:
    """Return `keys` as int64 if all round-trip exactly and `as_text` is False, and else as strings."""
    if not as_text:
        with suppress(ValueError, OverflowError):
            integers = np.array([int(key) for key in keys], np.int64)
            if list(map(str, integers.tolist())) == list(keys):
                return integers
    return np.asarray(keys, object)


def read_names(table: Table, column: str) -> Factorization:
    """Factorize `column` by key. A blank cell has the code -1."""
    if pa.types.is_nested(table[column].type):
        raise InputError(f"{table.name}, column {column!r}: each cell must hold one value, not a list.")
    codes, uniques = factorize_column(table[column])
    keys = to_keys(uniques if pa.types.is_floating(uniques.type) else uniques.to_pylist())
    keys[keys == ""] = None
    key_codes, unique_keys = pd.factorize(keys)
    if len(unique_keys) != len(keys):
        codes = key_codes.astype(np.int32)[codes]
    return Factorization(codes, unique_keys)


def read_ids(table: Table, column: str) -> Factorization:
    """Factorize the id `column`. A missing id or a final row of totals raises `InputError`."""
    codes, ids = read_names(table, column)
    table.reject_rows(codes < 0, column, "the id is missing. Fill it in or remove the row.")
    if len(ids) > 1 and _TOTALS_ROW_REGEX.fullmatch(ids[-1]) and (codes[:-1] != len(ids) - 1).all():
        message = "{} looks like a row of totals, not an observation. Remove the row."
        table.raise_cell_error(len(codes) - 1, column, message)
    return Factorization(codes, ids)


def is_declared_text(table: Table, column: str) -> bool:
    """Return whether the source declares `column` as text, which a CSV file cannot do."""
    return table.is_typed and is_text(table[column])


def collect_spellings(names: Iterable[str], counts: Iterable[int]) -> ColumnSpec:
    """Return the spec entry for categories, such as 250.00 or TRUE, whose spelling a typed column loses.

    A name whose count is 1 is omitted, because it may identify a person and model files store the spec.
    """
    entries = [(to_typed_key(name), name, count) for name, count in zip(names, counts, strict=True)]
    key_counts = Counter(key for key, _, _ in entries)
    spellings = sorted(
        name
        for key, name, count in entries
        if (key != name or key in _BOOLEAN_KEYS.values()) and key_counts[key] == 1 and count > 1
    )
    return {"spellings": spellings} if spellings else {}


def restore_spellings(table: Table, column: str, names: np.ndarray, spec: ColumnSpec) -> np.ndarray:
    """Replace `names` by their training spellings in `spec`, where `column` cannot represent those."""
    if "spellings" not in spec:
        return names
    loses_spelling = table.separator == WORKBOOK_SEPARATOR or not is_text(table[column])
    spelling_by_key = {
        to_typed_key(spelling): spelling
        for spelling in spec["spellings"]
        if loses_spelling or spelling.lower() in _BOOLEAN_KEYS
    }
    keys = [_BOOLEAN_KEYS.get(name.lower()) or name for name in names]
    restored = [spelling_by_key.get(key, name) for key, name in zip(keys, names, strict=True)]
    return np.array(restored, object)


def find_similar_names(names: Iterable[str]) -> list[str]:
    """Return the `names` that share their fuzzy key with another, and so may be spelling variants."""
    variants_by_key = defaultdict(list)
    for name in sorted(names):
        variants_by_key[to_fuzzy_key(name)].append(name)
    return [name for variants in variants_by_key.values() if len(variants) > 1 for name in variants]
