"""Variates of a long table that have numbers in some rows, and text or no value in others.

Those other rows become variates of their own, so that one number does not turn them into missing values.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.io.arrays import is_blank
from cograph.io.parsing.missing import find_na_rows
from cograph.io.parsing.names import read_names
from cograph.io.schema import NUMBER, QUANTITY
from cograph.io.values import ValueParser

TEXT_SUFFIX = " (text)"
NO_VALUE_SUFFIX = " (no value)"
_MIN_BLANK_FRACTION = 0.75  # of a variate's rows, above which they are events and not missing values
_MIN_MEDS_BLANK_FRACTION = 0.5  # in MEDS, a row states that something happened
_MIN_MELTED_NUMBERS = 10


class ParsedRows(NamedTuple):
    """The variate and the value of each row of a long table."""

    variate: np.ndarray  # [num_rows] indices into `variate_names`
    variate_names: np.ndarray
    values: np.ndarray  # [num_rows] NaN for a missing value
    states: dict[str, list[str]]


def split_mixed_variates(
    parser: ValueParser, observation_index: np.ndarray, time: np.ndarray, is_meds: bool
) -> ParsedRows:
    """Return the result of `parser`, with a new variate for the text and the blank rows of a numeric one.

    `observation_index` and `time` have shape `[num_rows]`. New data is split as the training data was.
    """
    context = parser.context
    variate = parser.variate
    names = parser.variate_names
    parsed = ParsedRows(variate, names, parser.values, parser.states)
    rows = np.flatnonzero(np.isnan(parser.values))
    rows = rows[np.isin(parser.kinds, (NUMBER, QUANTITY))[variate[rows]]]
    rows = rows[is_blank(parser.table[parser.column])[rows]] if len(rows) else rows
    if not len(rows):
        return parsed

    has_text = np.zeros(len(rows), bool)
    if parser.text_column:
        has_text = ~find_na_rows(*read_names(parser.table, parser.text_column), context)[rows]
    new_names = np.concatenate([names + TEXT_SUFFIX, names + NO_VALUE_SUFFIX])
    new_codes = np.where(has_text, variate[rows], variate[rows] + len(names))
    if context.from_training:
        is_split = np.array([name in context.training_schema.variates for name in new_names])
    else:
        # A state that occurs once cannot be learned, and duplicates of a blank row are one event.
        is_text_split = np.bincount(variate[rows[has_text]], minlength=len(names)) > 1
        blank_rows = rows[~has_text]
        blank_rows = blank_rows[_has_mostly_blank_rows(parser, blank_rows, is_meds)[variate[blank_rows]]]
        keys = pd.DataFrame(np.column_stack([key[blank_rows] for key in (observation_index, time, variate)]))
        is_event = _has_mostly_blank_rows(parser, blank_rows[~keys.duplicated().to_numpy()], is_meds)
        is_split = np.concatenate([is_text_split, is_event])
    rows = rows[is_split[new_codes]]
    if not len(rows):
        return parsed

    used_codes, new_variate = np.unique(new_codes[is_split[new_codes]], return_inverse=True)
    row_mask = np.zeros(len(variate), bool)
    row_mask[rows] = True
    table = parser.table.filter_rows(row_mask).replace_column(
        parser.column, pa.nulls(len(rows), pa.float64())
    )
    new_parser = ValueParser(table, parser.column, new_variate, new_names[used_codes], parser.text_column)
    values = parser.values.copy()
    values[rows] = new_parser.parse_column(blanks_are_events=True)
    variate = variate.copy()
    variate[rows] = len(names) + new_variate
    context.add_named_count("variates for the rows of a numeric one with no number", new_parser.variate_names)
    all_names = np.concatenate([names, new_parser.variate_names])
    return ParsedRows(variate, all_names, values, parser.states | new_parser.states)


def _has_mostly_blank_rows(parser: ValueParser, blank_rows: np.ndarray, is_meds: bool) -> np.ndarray:
    """Return a `[num_variates]` mask of the variates whose `blank_rows` are events."""
    variate_count = len(parser.variate_names)
    row_counts = np.bincount(parser.variate, minlength=variate_count)
    blank_counts = np.bincount(parser.variate[blank_rows], minlength=variate_count)
    if is_meds:
        return blank_counts >= _MIN_MEDS_BLANK_FRACTION * row_counts
    # A table that was melted from a wide one has a row for every cell, however sparse a variate is.
    has_dense_variate = (row_counts - blank_counts).max() >= _MIN_MELTED_NUMBERS
    is_melted = not np.ptp(row_counts) and has_dense_variate
    return (blank_counts > _MIN_BLANK_FRACTION * row_counts) & (not is_melted)
