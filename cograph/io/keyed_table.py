"""A table of labels, queries or static features, whose rows are matched to observations by id."""

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.errors import InputError, format_names
from cograph.io.arrays import take_with_fill
from cograph.io.parsing.column_types import (
    parse_categorical_column,
    parse_date_column,
    try_parse_numeric_column,
)
from cograph.io.parsing.names import (
    decode_keys,
    find_similar_names,
    is_declared_text,
    match_keys,
    read_ids,
    read_names,
    to_fuzzy_key,
)
from cograph.io.parsing.times import is_date_like
from cograph.io.parsing.units import ParsedColumn
from cograph.io.schema import DATE, NUMBER
from cograph.io.table import Table
from cograph.io.text import format_option

_ONE_ROW_HINT = "in an earlier row. Use one value for each observation, in a table with one row for each id."


class KeyedTable:
    """A table with parsed ids. Row `i` of `table` describes the observation `ids[id_codes[i]]`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.id_column = table.require_role_column("id")
        self.id_codes, self.ids = read_ids(table, self.id_column)

    @property
    def data_columns(self) -> list[str]:
        """The names of all columns except the id."""
        return [name for name in self.table.columns if name != self.id_column]

    @property
    def has_duplicate_ids(self) -> bool:
        """Whether some id has several rows."""
        return len(self.ids) < len(self.table)

    def find_unmatched_ids(self, other_ids: np.ndarray, other_name: str) -> np.ndarray:
        """Return the ids that are not among `other_ids`, those of the table `other_name`.

        Raises:
            InputError: If this table is empty, no id matches, or an id is a spelling variant of an unmatched
                one in `other_ids`.
        """
        if not len(self.ids):
            raise InputError(f"{self.table.name} has column names and no rows.")
        unmatched_ids = self.ids[match_keys(self.ids, other_ids) < 0]
        if len(unmatched_ids):
            self._reject_spelling_variants(unmatched_ids, other_ids, other_name)
        if len(other_ids) and len(unmatched_ids) == len(self.ids):
            raise InputError(
                f"{self.table.name} has no id in common with {other_name}: it has "
                f"{format_names(self.ids, 3)}, against {format_names(other_ids, 3)}. Check the files and "
                f"{format_option('id')}."
            )
        return unmatched_ids

    def _reject_spelling_variants(
        self, unmatched_ids: np.ndarray, other_ids: np.ndarray, other_name: str
    ) -> None:
        other_unmatched_ids = other_ids[match_keys(other_ids, self.ids) < 0]
        other_id_by_key = {to_fuzzy_key(other_id): other_id for other_id in other_unmatched_ids}
        if not other_id_by_key:
            return
        for unmatched_id in unmatched_ids:
            if variant := other_id_by_key.get(to_fuzzy_key(unmatched_id)):
                message = (
                    f"the id {{}} is written {variant!r} in {other_name}. Use the same spelling in both."
                )
                self.table.reject_rows(self.ids[self.id_codes] == unmatched_id, self.id_column, message)

    def parse_feature(self, column: str) -> np.ndarray:
        """Parse a static column as `[num_rows]` floats with NaN, or strings with None, for missing values."""
        table = self.table
        context = table.context
        training_spec = context.get_spec("static", column)
        kind = training_spec.get("kind")
        # A model of format 1 stores a column of dates with the kind of numbers.
        may_be_dates = not kind or (kind == NUMBER and not context.training_schema.describes_events)
        cells = table[column]
        if kind == DATE or (may_be_dates and (pa.types.is_temporal(cells.type) or is_date_like(cells))):
            # Dates become numbers, because as categories they would not recur in new data.
            values, spec = parse_date_column(table, column, self.id_codes, training_spec)
        elif numbers := self.try_parse_numbers(column, kind):
            values, spec = numbers
        else:
            values, spec = parse_categorical_column(table, column, training_spec, valid_markers=("none",))
        if pd.notna(values).any():
            context.schema.static[column] = spec
        if values.dtype == object and find_similar_names(set(values) - {None}):
            context.add_named_count("static columns with categories that look alike, kept apart", [column])
        return values

    def try_parse_numbers(
        self, column: str, kind: str | None, is_target: bool = False
    ) -> ParsedColumn | None:
        """Call `try_parse_numeric_column`, and raise `InputError` for an infinite value."""
        numbers = try_parse_numeric_column(self.table, column, kind, is_target)
        if numbers:
            self.reject_rows(np.isinf(numbers.values), column, "has an infinite value. Correct it.")
        return numbers

    def read_groups(self, column: str, ids: np.ndarray) -> np.ndarray:
        """Return the group in `column` for each of `ids`. Each must have exactly one."""
        codes, names = read_names(self.table, column)
        rows = self._find_first_rows(column, codes, codes >= 0)[match_keys(ids, self.ids)]
        self.reject_incomplete_ids(ids[rows < 0], column, "group")
        return decode_keys(names[codes[rows]], is_declared_text(self.table, column))

    def align_values(self, column: str, values: np.ndarray, id_indices: np.ndarray) -> np.ndarray:
        """Select from the `[num_rows]` `values` of `column` one for each index into `ids`. -1 is missing."""
        rows = id_indices
        if self.has_duplicate_ids:
            rows = self._find_first_rows(column, values, pd.notna(values))[id_indices]
        return np.append(values, np.array([None], values.dtype))[rows]

    def find_first_indices(
        self, column: str, rows: np.ndarray, values: np.ndarray, hint: str, keys: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the index of the first of `values` for each key, or -1, and check that a key's values agree.

        Args:
            column: The source of `values`, for the error message.
            rows: `[num_values]` the row of each value.
            values: `[num_values]` parsed cells.
            hint: The end of the error message.
            keys: `[num_values]` non-negative integers. The default is the id code of each row.

        Returns:
            `[num_keys + 1]` indices. The last is -1, so that the result can be indexed with -1.
        """
        if keys is None:
            key_count = len(self.ids)
            keys = self.id_codes[rows]
        else:
            key_count = keys.max(initial=-1) + 1
        first_indices = np.full(key_count + 1, -1)
        first_indices[keys[::-1]] = np.arange(len(rows))[::-1]  # the last write wins
        conflict_mask = values != values[first_indices[keys]]
        if conflict_mask.any():
            conflict_index = conflict_mask.argmax()
            row = int(rows[conflict_index])
            first_row = rows[first_indices[keys[conflict_index]]]
            first_cell = str(self.table[column][first_row].as_py())
            observation_id = self.ids[self.id_codes[row]]
            message = f"{{}} differs from the {first_cell!r} that observation {observation_id!r} has {hint}"
            self.table.raise_cell_error(row, column, message)
        return first_indices

    def reject_incomplete_ids(self, ids: np.ndarray, column: str, description: str) -> None:
        """Raise `InputError` if there are any `ids`, which have no value in `column`."""
        if len(ids):
            row_mask = (match_keys(self.ids, ids) >= 0)[self.id_codes]
            self.reject_rows(
                row_mask, column, f"has no {description}. Fill it in, or remove the observation."
            )
            raise InputError(
                f"{self.table.name} has no {description} ({column!r}) for observation {format_names(ids)}. "
                "Add it."
            )

    def reject_rows(self, invalid_mask: np.ndarray, column: str, message: str) -> None:
        """Raise `InputError` for the first row in `invalid_mask`, with its id in front of `message`."""
        if invalid_mask.any():
            row = int(invalid_mask.argmax())
            self.table.raise_cell_error(
                row, column, f"observation {self.ids[self.id_codes[row]]!r} {message}"
            )

    def _find_first_rows(self, column: str, values: np.ndarray, present_mask: np.ndarray) -> np.ndarray:
        """Return `[num_ids + 1]` the first row in `present_mask` of each id, or -1."""
        rows = np.flatnonzero(present_mask)
        return take_with_fill(rows, self.find_first_indices(column, rows, values[rows], _ONE_ROW_HINT), -1)
