"""Lookup of a target, a group or a prediction time across the tables of one call of `read`."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cograph.errors import InputError, format_names
from cograph.io.arrays import is_blank
from cograph.io.context import to_name_list
from cograph.io.events import Events
from cograph.io.keyed_table import KeyedTable
from cograph.io.query_columns import QueryColumns, RowTimes
from cograph.io.table import Table
from cograph.io.text import format_option


class ColumnReference(NamedTuple):
    """A column of one of the tables."""

    keyed_table: KeyedTable
    column: str


class TableSet:
    """The events, and the tables of labels, static features and queries.

    Args:
        events: The parsed events.
        tables: The other tables, by role.
        query_columns: By role, the time columns of the labels and the queries, if they have any.
    """

    def __init__(
        self, events: Events, tables: dict[str, KeyedTable], query_columns: dict[str, QueryColumns]
    ) -> None:
        self.events = events
        self.labels = tables.get("labels")
        self.static = tables.get("static")
        self.queries = tables.get("queries")
        self.query_columns = {tables[role]: columns for role, columns in query_columns.items()}

    @cached_property
    def event_times(self) -> dict[KeyedTable, RowTimes]:
        """The row times of the events table and of each excluded variate."""
        time_columns = to_name_list(self.events.columns.get("time"))
        return {KeyedTable(table): RowTimes(time, time_columns) for table, time in self.events.tables}

    def find_column(self, name: str) -> ColumnReference | None:
        """Find `name` in the labels, or else as a non-blank column of the static table or the events."""
        if self.labels and (column := self.labels.table.find_column(name)):
            return ColumnReference(self.labels, column)
        if self.static and (column := _find_nonblank_column(self.static.table, name)):
            return ColumnReference(self.static, column)
        for index, (table, _) in enumerate(self.events.tables):
            if column := _find_nonblank_column(table, name):
                return ColumnReference(list(self.event_times)[index], column)
        return None

    def is_event_table(self, keyed_table: KeyedTable) -> bool:
        """Return whether `keyed_table` is the events table or one of its excluded variates."""
        return keyed_table not in (self.labels, self.static, self.queries)

    def make_missing_column_error(self, name: str, option: str) -> InputError:
        """Build the error for a column that no table has. `option` is `"target"` or `"group"`."""
        tables = [keyed_table.table for keyed_table in (self.labels, self.static) if keyed_table]
        tables = tables or [table for table, _ in self.events.tables[:1]]
        available = "".join(f" {table.name} has {format_names(table.columns, 20)}." for table in tables)
        return InputError(
            f"There is no column {name!r}.{available} Name the {option} column with {format_option(option)}."
        )

    def get_prepared_names(self, option: str) -> list[str]:
        """Return the `"target"` or `"group"` columns with which the events were prepared, if they were."""
        return to_name_list(self.events.columns.get(option))

    def take_prepared_values(
        self, values: np.ndarray | None, indices: np.ndarray, ids: np.ndarray, description: str
    ) -> np.ndarray | None:
        """Return `values[indices]`, for the labels or groups of a prepared data set.

        `indices` index `ids`, which start with the prepared ids. An index beyond those raises `InputError`.
        """
        if values is None:
            return None
        is_new = indices >= len(values)
        if is_new.any():
            new_ids = format_names(ids[np.unique(indices[is_new])])
            raise InputError(
                f"{self.events.name} has no {description} for {new_ids}. Add it to the labels table."
            )
        return values[indices]


def _find_nonblank_column(table: Table, name: str) -> str | None:
    column = table.find_column(name)
    return column if column and not is_blank(table[column]).all() else None
