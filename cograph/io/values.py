"""Type inference and parsing of the values of variates: numbers, states and events."""

from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow.compute as pc

from cograph.data.limits import MAX_STATES
from cograph.errors import InputError
from cograph.io.arrays import Factorization, find_used_codes, is_blank, is_numeric, is_text, match_regex
from cograph.io.parsing.missing import find_na_rows
from cograph.io.parsing.names import collect_spellings, find_similar_names, read_names, restore_spellings
from cograph.io.parsing.numbers import (
    BOOLEAN_PATTERN,
    NUMBER_PATTERN,
    format_replace_hint,
    look_up_replacements,
    parse_numbers,
    parse_values,
    reject_invalid_numbers,
)
from cograph.io.parsing.units import parse_quantities
from cograph.io.schema import CATEGORY, EVENT, NUMBER, QUANTITY, ColumnSpec
from cograph.io.table import Table
from cograph.io.text import format_option

UNKNOWN_KIND = ""
_MIN_WORDS_PER_NUMBER = 20  # among this many words, a number is one more state
_QUANTITY_LIKE_PATTERN = r"^\PL{0,2}\d|^[A-Z]{3}\pZ*\d|\p{Sc}"  # 61 kg, EUR 5 or $5


class ValueParser:
    """A parser for one value column, whose row `i` belongs to the variate `variate_names[variate[i]]`.

    A variate has the kind that training or the user prescribes. Otherwise it is categorical if nearly all its
    values are text and, in a long table, an event if it has no values.

    Args:
        table: The events.
        column: The value column.
        variate: `[num_rows]` indices into `variate_names`.
        variate_names: `[num_variates]` keys.
        text_column: A second column with the states of categorical variates, as in MEDS.

    Attributes:
        values: `[num_rows]` a number, an index into the variate's `states`, 1 for an event, or NaN.
        kinds: `[num_variates]` the kind of each variate, or `UNKNOWN_KIND`.
        states: The sorted states of each categorical variate.
    """

    def __init__(
        self,
        table: Table,
        column: str,
        variate: np.ndarray,
        variate_names: np.ndarray,
        text_column: str | None = None,
    ) -> None:
        if not (is_numeric(table[column]) or is_text(table[column])):
            raise InputError(
                f"{table.name}, column {column!r} has the type {table[column].type}. Use numbers or text."
            )
        self.table = table
        self.context = table.context
        self.column = column
        self.text_column = text_column
        self.variate = variate
        self.variate_names = variate_names
        self._prescribed_specs = [self.context.get_spec("variates", name) for name in variate_names]
        self._extra_specs: dict[int, ColumnSpec] = {}  # by variate code, entries such as the unit
        self.kinds = np.array([spec.get("kind", UNKNOWN_KIND) for spec in self._prescribed_specs], object)
        self.values = np.zeros(0)
        self.states: dict[str, list[str]] = {}

    @classmethod
    def from_wide_column(cls, table: Table, column: str) -> Self:
        """Create a parser for a column that holds one variate, which is named after it."""
        return cls(table, column, np.zeros(len(table), np.int32), np.array([column], object))

    def parse_column(self, blanks_are_events: bool) -> np.ndarray:
        """Compute and return `values`, and store the spec of each variate in the schema.

        With `blanks_are_events`, the blank rows of a variate with no values are events and not missing.
        """
        self._parse_numbers()
        if (self.kinds != NUMBER).any():
            self._parse_non_numbers(blanks_are_events)
        for code, kind in enumerate(self.kinds):
            if kind != UNKNOWN_KIND:
                spec = {"kind": kind} | self._extra_specs.get(code, {})
                self.context.schema.variates[self.variate_names[code]] = spec
        return self.values

    def _to_row_mask(self, variate_mask: np.ndarray) -> np.ndarray:
        return variate_mask[self.variate]

    def _to_variate_mask(self, row_mask: np.ndarray) -> np.ndarray:
        """Return a `[num_variates]` mask of the variates that have a row in `row_mask`."""
        if len(self.variate_names) == 1:
            return np.array([row_mask.any()])
        codes = self.variate if row_mask.all() else self.variate[row_mask]
        return find_used_codes(codes, len(self.variate_names))

    def _select_cells(self, row_mask: np.ndarray, column: str) -> Table:
        return replace(self.table, arrow=self.table.arrow.select([column])).filter_rows(row_mask)

    def _parse_numbers(self) -> None:
        table = self.table
        may_be_numeric = (self.kinds == NUMBER) | (self.kinds == UNKNOWN_KIND)
        if not may_be_numeric.all():
            numeric_cells = pc.if_else(self._to_row_mask(may_be_numeric), table[self.column], None)
            table = table.replace_column(self.column, numeric_cells)
        self.values, invalid_mask = parse_values(table, self.column)
        if invalid_mask.any():
            self.values = self.values.copy()
            self._infer_text_kinds(invalid_mask)
        has_numbers = self._to_variate_mask(~np.isnan(self.values))
        self.kinds[(self.kinds == UNKNOWN_KIND) & has_numbers] = NUMBER

    def _parse_non_numbers(self, blanks_are_events: bool) -> None:
        self._infer_empty_kinds(blanks_are_events)
        for code in np.flatnonzero(self.kinds == QUANTITY).tolist():
            if code not in self._extra_specs:
                self._parse_quantities(code, required=True)
        if (self.kinds == CATEGORY).any():
            self._parse_states()
        if (self.kinds == EVENT).any():
            self._parse_events(blanks_are_events)

    def _infer_text_kinds(self, invalid_mask: np.ndarray) -> None:
        """Classify variates with non-numeric cells as quantities or categorical, or raise `InputError`."""
        has_invalid_cells = self._to_variate_mask(invalid_mask)
        row_mask = self._to_row_mask(has_invalid_cells)
        text = pc.utf8_trim_whitespace(self.table[self.column].filter(row_mask))

        def match_rows(pattern: str) -> np.ndarray:
            matches = np.zeros(len(row_mask), bool)
            matches[row_mask] = match_regex(text, pattern)
            return matches

        number_mask = match_rows(NUMBER_PATTERN)
        boolean_mask = match_rows(BOOLEAN_PATTERN)
        quantity_mask = invalid_mask & match_rows(_QUANTITY_LIKE_PATTERN) & ~number_mask
        may_be_quantity = (self.kinds == UNKNOWN_KIND) & self._to_variate_mask(quantity_mask)
        for code in np.flatnonzero(may_be_quantity).tolist():
            self._parse_quantities(code, required=False)
        replaced_mask = ~np.isnan(look_up_replacements(self.table, self.column))
        number_mask = (invalid_mask & number_mask) | (~np.isnan(self.values) & ~boolean_mask & ~replaced_mask)
        number_counts = np.bincount(self.variate[number_mask], minlength=len(self.kinds))
        has_numbers = number_counts > 0
        if has_numbers[has_invalid_cells].any():
            word_mask = invalid_mask & ~match_rows(r"\d")
            word_counts = np.bincount(self.variate[word_mask], minlength=len(self.kinds))
            has_numbers = number_counts * _MIN_WORDS_PER_NUMBER > word_counts
        self.kinds[(self.kinds == UNKNOWN_KIND) & has_invalid_cells & ~has_numbers] = CATEGORY

        error_mask = invalid_mask & self._to_row_mask((self.kinds == UNKNOWN_KIND) | (self.kinds == NUMBER))
        if error_mask.any():
            name = self.variate_names[self.variate[error_mask.argmax()]]
            replace_hint = format_replace_hint(self.table[self.column][int(error_mask.argmax())].as_py())
            message_suffix = (
                f". Correct it, or leave the cell empty: {name!r} is numeric. {replace_hint} If the "
                "variate is categorical, use "
                f"{format_option('categories')}."
            )
            reject_invalid_numbers(
                self.table, self.column, self.table[self.column], error_mask, message_suffix
            )

    def _parse_quantities(self, code: int, required: bool) -> None:
        row_mask = self.variate == code
        table = self._select_cells(row_mask, self.column)
        quantities = parse_quantities(table, self.column, self.variate_names[code], required)
        if quantities:
            if not self.values.flags.writeable:
                self.values = self.values.copy()
            self.values[row_mask] = quantities.values
            self._extra_specs[code] = quantities.spec
            self.kinds[code] = QUANTITY

    def _infer_empty_kinds(self, blanks_are_events: bool) -> None:
        """Classify the variates with no numbers.

        One with text in `text_column` or with the category "None" is categorical. Any other is an event,
        if `blanks_are_events` and none of its cells is a marker from the `gaps` option.
        """
        is_unknown = self.kinds == UNKNOWN_KIND
        if not is_unknown.any():
            return
        row_mask = self._to_row_mask(is_unknown)
        codes, texts = self._read_texts(row_mask)
        text_mask = np.zeros(len(row_mask), bool)
        text_mask[row_mask] = ~find_na_rows(codes, texts, self.context)
        custom_marker_mask = np.zeros(len(row_mask), bool)
        if self.context.na_values:
            numbers, invalid_mask = parse_numbers(self._select_cells(row_mask, self.column), self.column)
            custom_marker_mask[row_mask] = invalid_mask | ~np.isnan(numbers)
        self.kinds[is_unknown & self._to_variate_mask(text_mask)] = CATEGORY
        if blanks_are_events:
            self.kinds[(self.kinds == UNKNOWN_KIND) & ~self._to_variate_mask(custom_marker_mask)] = EVENT

    def _read_texts(self, row_mask: np.ndarray) -> Factorization:
        """Factorize the cells in `row_mask` as text. `text_column` takes precedence over `column`."""
        codes, texts = read_names(self._select_cells(row_mask, self.column), self.column)
        if self.text_column:
            text_table = self._select_cells(row_mask, self.text_column)
            extra_codes, extra_texts = read_names(text_table, self.text_column)
            has_text = ~find_na_rows(extra_codes, extra_texts, self.context)
            codes = np.where(has_text, extra_codes + len(texts), codes)
            texts = np.concatenate([texts, extra_texts])
        return Factorization(codes, texts)

    def _parse_events(self, blanks_are_events: bool) -> None:
        row_mask = self._to_row_mask(self.kinds == EVENT)
        nonblank_mask = ~is_blank(self.table[self.column])
        self.values = np.where(row_mask & (nonblank_mask | blanks_are_events), 1.0, self.values)
        was_event = np.array([spec.get("kind") == EVENT for spec in self._prescribed_specs])
        unused_count = (self._to_row_mask(was_event) & nonblank_mask).sum()
        self.context.add_count("values of what training took for events, not used", unused_count)

    def _parse_states(self) -> None:
        row_mask = self._to_row_mask(self.kinds == CATEGORY)
        codes, texts = self._read_texts(row_mask)
        present_mask = ~find_na_rows(codes, texts, self.context)
        rows = np.flatnonzero(row_mask)[present_mask]
        # Each (variate, text) pair is encoded as one integer, so that the pairs sort by variate.
        pairs, pair_index, pair_counts = np.unique(
            self.variate[rows].astype(np.int64) * len(texts) + codes[present_mask],
            return_inverse=True,
            return_counts=True,
        )
        state_codes = np.zeros(len(pairs))
        variate_codes, starts = np.unique(pairs // max(len(texts), 1), return_index=True)
        segments = map(slice, starts, [*starts[1:], None])
        for code, segment in zip(variate_codes, segments, strict=False):
            name = self.variate_names[code]
            prescribed_spec = self._prescribed_specs[code]
            if len(pairs[segment]) > MAX_STATES and not prescribed_spec:
                reason = "variates of free text, of which only the times are used"
                self.context.add_named_count(reason, [name])
                self.kinds[code] = EVENT
                continue
            variate_texts = texts[pairs[segment] % len(texts)]
            variate_texts = restore_spellings(self.table, self.column, variate_texts, prescribed_spec)
            states, state_codes[segment] = np.unique(variate_texts, return_inverse=True)
            self.states[name] = states.tolist()
            self._extra_specs[code] = collect_spellings(variate_texts, pair_counts[segment])
            if find_similar_names(states):
                self.context.add_named_count("variates with states that look alike, kept apart", [name])
        self.values = np.where(row_mask, np.nan, self.values)
        self.values[rows] = state_codes[pair_index]
