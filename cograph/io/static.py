"""Parsing of a static table. Simple columns are parsed in bulk, since there may be thousands."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.errors import InputError
from cograph.io.arrays import concat_text_columns, is_text, match_regex, take_with_fill
from cograph.io.context import ReadContext
from cograph.io.identifiers import detect_identifier
from cograph.io.keyed_table import KeyedTable
from cograph.io.parsing.column_types import IDENTIFIER_PATTERN
from cograph.io.parsing.missing import find_na_rows
from cograph.io.parsing.names import find_similar_names, match_keys, read_names
from cograph.io.parsing.numbers import BOOLEAN_PATTERN, parse_values
from cograph.io.query_columns import PREDICTION_TIME_NAMES, QueryColumns, read_row_times
from cograph.io.schema import CATEGORY, NUMBER, UNUSED
from cograph.io.table import Table

_MAX_INDIVIDUAL_COLUMNS = 20  # a table with more columns is parsed in bulk
_STACKED_COLUMN = "cells"  # the name of the concatenation of all text columns
_NON_WORD_PATTERN = rf"\d|^(?i:[-+]?inf(inity)?|none)$|{BOOLEAN_PATTERN}"
_SIMPLE_NUMBER_PATTERN = rf"^[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?$|{BOOLEAN_PATTERN}"
_DOTTED_DATE_PATTERN = r"\d[.,]\d\d?[.,]"  # 31.01.2024


class _ColumnBlock(NamedTuple):
    """Parsed columns of one dtype."""

    names: list[str]
    values: np.ndarray  # [num_columns, num_rows]


def read_static_features(
    keyed_table: KeyedTable, columns: list[str], ids: np.ndarray, has_queries: bool
) -> pd.DataFrame:
    """Parse `columns`, and return one row for each of `ids`. An id with no row gets missing values."""
    table = keyed_table.table
    id_indices = match_keys(ids, keyed_table.ids)
    table.context.add_count("observations with no static row, given gaps", (id_indices < 0).sum())
    context = table.context
    unused_names = [name for name in columns if context.get_spec("static", name).get("kind") == UNUSED]
    context.add_named_count("columns that training left out", unused_names)
    context.schema.static |= {name: {"kind": UNUSED} for name in unused_names}
    columns = [name for name in columns if name not in unused_names]
    bulk_frames = []
    if (
        len(columns) > _MAX_INDIVIDUAL_COLUMNS
        and not keyed_table.has_duplicate_ids
        and table.file_index is None
        and not context.replacements
    ):
        for names, values in _parse_in_bulk(table, columns):
            padded = np.column_stack([values, np.full(len(values), None, values.dtype)])  # for the index -1
            bulk_frames.append(pd.DataFrame(padded[:, id_indices].T, columns=names, dtype=values.dtype))
    bulk_columns = {name for frame in bulk_frames for name in frame.columns.tolist()}
    features = {name: keyed_table.parse_feature(name) for name in columns if name not in bulk_columns}
    aligned = {name: keyed_table.align_values(name, values, id_indices) for name, values in features.items()}
    if has_queries and features and keyed_table.has_duplicate_ids:
        _reject_late_features(keyed_table, features)
    frame = pd.DataFrame(aligned)
    if bulk_frames:
        frame = pd.concat([*bulk_frames, frame], axis="columns")[columns]
    return frame.drop(columns=_find_identifier_columns(frame, context))


def _find_identifier_columns(frame: pd.DataFrame, context: ReadContext) -> list[str]:
    """Return the text columns of `frame`, which has one row for each observation, that identify those."""
    text_columns = frame.select_dtypes(exclude="number")
    identifier_names = []
    for name, values in zip(text_columns, text_columns.to_numpy(object).T, strict=True):
        rows = np.flatnonzero(pd.notna(values))
        if detect_identifier("static", name, values[rows], rows, context):
            identifier_names.append(name)
    return identifier_names


def _reject_late_features(keyed_table: KeyedTable, features: dict[str, np.ndarray]) -> None:
    """Raise `InputError` for a feature that only an id's later rows have, since it would leak backward."""
    table = keyed_table.table
    id_codes = keyed_table.id_codes
    time_column = table.find_column(*PREDICTION_TIME_NAMES) or table.find_role_column("time")
    if not time_column:
        return
    time = pd.Series(read_row_times(table, id_codes, QueryColumns(time_column), None).time)
    late_mask = (time > time.groupby(id_codes).transform("min")).to_numpy()
    message = (
        "has this value only after the time of its first row, so it would leak into earlier predictions. "
        "Move it to the events, or add it to the first row."
    )
    for name, values in features.items():
        present_mask = pd.notna(values)
        has_initial_value = np.isin(id_codes, id_codes[present_mask & ~late_mask])
        keyed_table.reject_rows(present_mask & ~has_initial_value, name, message)


def _parse_in_bulk(table: Table, columns: list[str]) -> list[_ColumnBlock]:
    """Parse the text columns that hold only words or only numbers, as `KeyedTable.parse_feature` would."""
    context = table.context
    cells_by_name = dict(zip(table.columns, table.arrow.columns, strict=True))
    names = [name for name in columns if is_text(cells_by_name[name])]
    prescribed_kinds = np.array([context.get_spec("static", name).get("kind", "") for name in names], object)
    stacked_cells = concat_text_columns([cells_by_name[name] for name in names])
    stacked_table = replace(table, arrow=pa.table({_STACKED_COLUMN: stacked_cells}), locate_row=str)

    # Each distinct text is classified once, and each column by the texts that it contains.
    codes, texts = read_names(stacked_table, _STACKED_COLUMN)
    codes = np.where(find_na_rows(codes, texts, context), -1, codes).reshape(len(names), len(table))

    def match_texts(pattern: str) -> np.ndarray:
        return match_regex(pa.array(texts, pa.string()), pattern)

    def find_uniform_columns(text_mask: np.ndarray, kind: str) -> np.ndarray:
        """Return a mask of the non-empty columns that may have `kind` and hold only texts in `text_mask`."""
        is_uniform = take_with_fill(text_mask, codes, True).all(axis=1) & (codes >= 0).any(axis=1)
        return is_uniform & ((prescribed_kinds == "") | (prescribed_kinds == kind))

    is_word = ~match_texts(_NON_WORD_PATTERN)
    is_categorical = find_uniform_columns(is_word, CATEGORY)
    categorical_block = _ColumnBlock(
        list(compress(names, is_categorical)), take_with_fill(texts, codes[is_categorical], None)
    )
    context.schema.static |= {name: {"kind": CATEGORY} for name in categorical_block.names}
    if similar_words := set(find_similar_names(texts[is_word])):
        affected_names = [
            name
            for name, values in zip(categorical_block.names, categorical_block.values, strict=True)
            if find_similar_names(similar_words.intersection(values))
        ]
        context.add_named_count("static columns with categories that look alike, kept apart", affected_names)

    is_number = match_texts(_SIMPLE_NUMBER_PATTERN) & ~match_texts(IDENTIFIER_PATTERN)
    is_numeric = find_uniform_columns(is_number, NUMBER)
    is_numeric &= ~take_with_fill(match_texts(_DOTTED_DATE_PATTERN), codes, False).any(axis=1)
    # If a cell is invalid, the numeric columns are parsed individually, so that the error can locate it.
    try:
        values, invalid_mask = parse_values(
            stacked_table.filter_rows(is_numeric.repeat(len(table))), _STACKED_COLUMN
        )
    except InputError:
        return [categorical_block]
    if invalid_mask.any() or np.isinf(values).any():
        return [categorical_block]
    numeric_block = _ColumnBlock(list(compress(names, is_numeric)), values.reshape(-1, len(table)))
    context.schema.static |= {name: {"kind": NUMBER} for name in numeric_block.names}
    return [categorical_block, numeric_block]
