"""Parsing of the columns of the events that the `features` option names."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cograph.data.limits import MAX_POINT_FEATURES, MAX_STATES, check_limit
from cograph.data.point_features import FeatureColumn
from cograph.errors import InputError, format_names
from cograph.io.arrays import is_blank, is_numeric, is_text, match_regex, to_mask
from cograph.io.context import to_name_list
from cograph.io.parsing.column_types import parse_categorical_column, try_parse_numeric_column
from cograph.io.parsing.missing import get_head_values, replace_na_with_null
from cograph.io.parsing.times import is_temporal_like
from cograph.io.schema import CATEGORY, LIST, NUMBER, ColumnSpec
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option

_ELEMENT_PATTERN = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|null|none|inf)"
# As JSON, pandas and NumPy write a list: with commas or spaces between the elements.
_LIST_PATTERN = rf"(?i)^\[\s*(?:{_ELEMENT_PATTERN}(?:[\s,]+{_ELEMENT_PATTERN})*)?\s*\]$"


class PointFeatures(NamedTuple):
    """The parsed features of the rows of a table."""

    columns: list[FeatureColumn]
    matrix: np.ndarray  # [num_rows, total width]


def find_feature_columns(table: Table, reserved_columns: Collection[str]) -> list[str]:
    """Return the columns of `table` that `features` names. `reserved_columns` have another role."""
    context = table.context
    columns = []
    for name in to_name_list(context.options.get("features")):
        column = table.find_column(name)
        if column is None:
            advice = f"Check {format_option('features')}."
            if context.from_training:
                advice = (
                    "The model takes it as a point feature. Add it, with empty cells where it is unknown."
                )
            raise InputError(
                f"{table.name} has no column {name!r}. Its columns are {format_names(table.columns, 20)}. "
                f"{advice}"
            )
        is_excluded = fold_name(column) in context.excluded_names - context.keep_names
        if column in reserved_columns or is_excluded:
            roles = "the target, the group or ignored" if is_excluded else "the id, time, variate or value"
            raise InputError(
                f"{column!r} is {roles}, so it cannot be a point feature. Remove it from "
                f"{format_option('features')}."
            )
        columns.append(column)
    return list(dict.fromkeys(columns))


def read_point_features(table: Table, names: list[str]) -> PointFeatures:
    """Parse the columns `names`, and store their specs in the schema."""
    columns, blocks = zip(*(_parse_column(table, name) for name in names), strict=True)
    width = sum(column.width for column in columns)
    check_limit(MAX_POINT_FEATURES, width, "numbers in the features of each point", "Use fewer features.")
    has_lists = any(column.length for column in columns)
    with np.errstate(over="ignore"):
        blocks = [block.astype(np.float32 if has_lists else np.float64, copy=False) for block in blocks]
    for name, block in zip(names, blocks, strict=True):
        message = "the value is infinite or too large. Correct it or leave it empty."
        table.reject_rows((np.abs(block) > np.finfo(np.float32).max).any(axis=1), name, message)
    empty_names = [name for name, block in zip(names, blocks, strict=True) if np.isnan(block).all()]
    table.context.add_named_count("point features with no values", empty_names)
    return PointFeatures(list(columns), np.hstack(blocks))


def _parse_column(table: Table, column: str) -> tuple[FeatureColumn, np.ndarray]:
    """Return the description of one feature, and its `[num_rows, width]` values."""
    context = table.context
    cells = table[column]
    name = context.get_training_name("features", column)
    training_spec = context.get_spec("features", column)
    kind = training_spec.get("kind")
    if kind == LIST or (not kind and _has_lists(cells)):
        values = _parse_lists(table, column, training_spec)
        context.schema.features[name] = {"kind": LIST, "length": values.shape[1]}
        return FeatureColumn(name, length=values.shape[1]), values
    if pa.types.is_nested(cells.type) or (not kind and is_temporal_like(cells)):
        raise InputError(
            f"{table.name}, column {column!r} cannot be a point feature of this type. Use numbers, "
            "categories or lists of numbers, and the same as in training. Convert a date to a number."
        )
    numbers = try_parse_numeric_column(table, column, kind)
    if numbers is not None:
        context.schema.features[name] = numbers.spec or {"kind": NUMBER}
        return FeatureColumn(name), numbers.values[:, None]
    parsed = parse_categorical_column(table, column, training_spec, valid_markers=("none",))
    codes, categories = pd.factorize(parsed.values, sort=True)
    if kind != CATEGORY:
        advice = "Free text and identifiers cannot be point features. Pass an embedding instead."
        check_limit(MAX_STATES, len(categories), f"categories in the point feature {column!r}", advice)
    context.schema.features[name] = parsed.spec
    values = np.where(codes < 0, np.nan, codes)[:, None]
    return FeatureColumn(name, categories=categories.tolist()), values


def _is_list_type(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _has_lists(cells: pa.ChunkedArray) -> bool:
    """Return whether `cells` has a list type, or its first cells are text in square brackets."""
    if not is_text(cells):
        return _is_list_type(cells.type)
    head = get_head_values(cells, 10)
    return bool(head) and all(cell.startswith("[") and cell.endswith("]") for cell in head)


def _parse_lists(table: Table, column: str, training_spec: ColumnSpec) -> np.ndarray:
    """Return the `[num_rows, length]` float32 elements. A blank cell or an empty list is a row of NaN."""
    cells = table[column]
    if is_text(cells):
        cells = _split_text_lists(table, column)
    elif not _is_list_type(cells.type):
        table.reject_rows(~is_blank(cells), column, "{} is not a list of numbers, as it was in training.")
        cells = pa.nulls(len(table), pa.list_(pa.float32()))
    elements = pc.list_flatten(cells)
    if not (is_numeric(elements) or pa.types.is_null(elements.type)):
        raise InputError(f"{table.name}, column {column!r} has the type {cells.type}. Use lists of numbers.")

    lengths = np.asarray(pc.fill_null(pc.list_value_length(cells), 0))
    is_present = lengths > 0
    length = training_spec.get("length") or int(np.bincount(lengths[is_present], minlength=1).argmax()) or 1
    reference = "as in training" if training_spec else "like most of the column"
    message = f"the list must have {length:,} elements, {reference}. Leave the cell empty if it is unknown."
    table.reject_rows(is_present & (lengths != length), column, message)
    check_limit(MAX_POINT_FEATURES, length, f"numbers in each list of {column!r}", "Use shorter lists.")
    values = np.full((len(table), length), np.nan, np.float32)
    values[is_present] = np.asarray(pc.cast(elements, pa.float32(), safe=False)).reshape(-1, length)
    return values


def _split_text_lists(table: Table, column: str) -> pa.Array:
    """Convert cells such as `[0.1, 0.2]` to lists of numbers."""
    text = replace_na_with_null(table[column], table.context.na_values)
    invalid_mask = to_mask(pc.is_valid(text)) & ~match_regex(text, _LIST_PATTERN)
    table.reject_rows(invalid_mask, column, "{} is not a list of numbers, such as [0.1, 0.2].")
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\[\],]", " "))
    text = pc.if_else(pc.equal(text, ""), None, text)
    words = pc.utf8_split_whitespace(text).combine_chunks()
    elements = pc.cast(replace_na_with_null(words.values), pa.float64())
    return pa.ListArray.from_arrays(words.offsets, elements)
