"""Resolution of the query times of each observation, and of the label of each query."""

from typing import NamedTuple

import numpy as np

from cograph.data import QueryTimes
from cograph.errors import InputError
from cograph.io.arrays import take_with_fill
from cograph.io.context import ReadContext, to_name_list
from cograph.io.keyed_table import KeyedTable
from cograph.io.lookup import ColumnReference, TableSet
from cograph.io.parsing.missing import find_na_rows
from cograph.io.parsing.names import match_keys, read_names
from cograph.io.query_columns import (
    MISSING_TIME_MESSAGE,
    PREDICTION_TIME_NAMES,
    QueryColumns,
    RowTimes,
    read_row_times,
)
from cograph.io.targets import Target, read_target, stack_targets
from cograph.io.text import fold_name, format_option


class _QueryRows(NamedTuple):
    """Rows of a table, each interpreted as a query."""

    keyed_table: KeyedTable
    rows: np.ndarray
    queries: QueryTimes  # one for each of `rows`. An id that is not selected has the observation -1.


class LabelReader:
    """A reader of the queries and their labels.

    The queries come from the first of these sources that exists: the queries table, the labels' time columns,
    a `prediction_time` in another table, the rows of a time-varying target, and a prepared data set.

    Args:
        tables: The tables of the `read` call.
        ids: The ids of all observations, in the order of the points.
        selected_indices: The indices into `ids` of the observations to read.
        has_outcomes: Whether the labels table has columns other than ids and times.
        context: The state of the `read` call.

    Attributes:
        queries: The sorted queries, with indices into `ids`, or None for labels of whole observations.
    """

    def __init__(
        self,
        tables: TableSet,
        ids: np.ndarray,
        selected_indices: np.ndarray,
        has_outcomes: bool,
        context: ReadContext,
    ) -> None:
        self.tables = tables
        self.ids = ids
        self.selected_indices = selected_indices
        self.has_outcomes = has_outcomes
        self.context = context
        self._are_labels_optional = context.from_training and not has_outcomes  # new data may have none yet
        self._row_times: dict[KeyedTable, RowTimes] = {}
        self._explicit_rows = self._find_explicit_queries()
        self.queries = _merge_queries([self._explicit_rows]) if self._explicit_rows else None
        # A prepared data set's value applies only if its queries are used.
        self._prepared_varying_target = context.schema.varying_target
        context.schema.varying_target = None

    @property
    def has_cutoff_times(self) -> bool:
        """Whether a table gives each observation exactly one query time, so that later events are unused."""
        if self._explicit_rows is None or self.queries is None or self.queries.start is not None:
            return False
        return len(self.queries.time) == len(self.selected_indices)

    def read_labels(self, target_names: list[str]) -> np.ndarray | None:
        """Return `y` for `target_names`, or None if there are no labels. This may also set `queries`."""
        try:
            return self._read_labels_strictly(target_names)
        except InputError as error:
            if not self._are_labels_optional:
                raise
            if self.context.training_schema.varying_target == "events":
                self.context.add_count(f"targets that cannot be read, left out ({error})", 1)
                self.queries = self.queries or self._find_queries_at_target_rows(target_names)
            self._adopt_prepared_queries()
            return None

    def _read_labels_strictly(self, target_names: list[str]) -> np.ndarray | None:
        tables = self.tables
        prepared_names = tables.get_prepared_names("target")
        is_prepared_target = list(map(fold_name, target_names)) == list(map(fold_name, prepared_names))
        if not self.has_outcomes and is_prepared_target:
            return self._get_prepared_labels()
        references = [tables.find_column(name) for name in target_names]
        if not any(references) and not self.has_outcomes:
            self._adopt_prepared_queries()
            return None
        if None in references:
            raise tables.make_missing_column_error(target_names[references.index(None)], "target")

        allow_missing = len(target_names) > 1
        targets = [self._read_target(reference, allow_missing) for reference in filter(None, references)]
        timed_label_rows = [label_rows for _, label_rows in targets if label_rows]
        if self.queries is None and timed_label_rows:
            self.queries = _merge_queries(timed_label_rows)
        # New labels do not inherit the times of a prepared data set's time-varying labels.
        if tables.events.y is None or self._has_one_prepared_query_per_id:
            self._adopt_prepared_queries()
        unique_observations, inverse_index = np.unique(self._observation_index, return_inverse=True)
        label_indices = [
            self._match_labels_to_queries(target, label_rows, allow_missing)
            if label_rows
            else target.match_ids(self.ids[unique_observations], allow_missing)[inverse_index]
            for target, label_rows in targets
        ]
        return stack_targets(
            [target for target, _ in targets], label_indices, self.ids[self._observation_index]
        )

    @property
    def _observation_index(self) -> np.ndarray:
        """The index into `ids` for each row of `y`."""
        return self.selected_indices if self.queries is None else self.queries.observation

    def _find_explicit_queries(self) -> _QueryRows | None:
        """Return the rows of the table that states the query times, if one does."""
        tables = self.tables
        for keyed_table in (tables.queries, tables.labels):
            if keyed_table in tables.query_columns:
                times = self._get_row_times(keyed_table, tables.query_columns[keyed_table])
                return self._make_query_rows(keyed_table, np.arange(len(keyed_table.table)), times)
        event_time_names = list(map(fold_name, to_name_list(tables.events.columns.get("time"))))
        references = (
            tables.find_column(name) for name in PREDICTION_TIME_NAMES if name not in event_time_names
        )
        reference = next(filter(None, references), None)
        if reference is None:
            return None
        keyed_table, column = reference
        times = self._get_row_times(keyed_table, QueryColumns(column))
        query_rows = self._make_query_rows(keyed_table, np.flatnonzero(~np.isnan(times.time)), times)
        untimed_indices = np.setdiff1d(self.selected_indices, query_rows.queries.observation)
        keyed_table.reject_incomplete_ids(self.ids[untimed_indices], column, "prediction time")
        return query_rows

    def _get_row_times(self, keyed_table: KeyedTable, columns: QueryColumns) -> RowTimes:
        """Parse the times of `keyed_table` once. Events with no points adopt their time kind."""
        if keyed_table not in self._row_times:
            events = self.tables.events
            time_kind = events.time_kind if len(events.points.time) else None
            times = read_row_times(keyed_table.table, keyed_table.id_codes, columns, time_kind)
            self._row_times[keyed_table] = times
            events.time_kind = time_kind or self.context.schema.times["prediction_time"]["kind"]
        return self._row_times[keyed_table]

    def _make_query_rows(self, keyed_table: KeyedTable, rows: np.ndarray, times: RowTimes) -> _QueryRows:
        table = keyed_table.table
        if np.isnan(times.time[rows]).any():
            invalid_mask = np.isin(np.arange(len(table)), rows) & np.isnan(times.time)
            column = table.find_column(times.columns[-1]) or keyed_table.id_column
            table.reject_rows(invalid_mask, column, MISSING_TIME_MESSAGE)
        selection_indices = match_keys(keyed_table.ids, self.ids[self.selected_indices])
        observation_index = take_with_fill(self.selected_indices, selection_indices, -1)[keyed_table.id_codes]
        queries = QueryTimes(observation_index, times.time, times.start).take(rows)
        return _QueryRows(keyed_table, rows, queries)

    def _read_target(
        self, reference: ColumnReference, allow_missing: bool
    ) -> tuple[Target, _QueryRows | None]:
        """Return the target and, if each label applies only at the time of its row, those times."""
        tables = self.tables
        context = self.context
        keyed_table, column = reference
        target = read_target(keyed_table, column, allow_missing)
        if keyed_table is tables.labels and keyed_table in tables.query_columns:
            columns = tables.query_columns[keyed_table]
            if tables.queries and not target.varies_within_id:
                return target, None
            if fold_name(columns.time) not in PREDICTION_TIME_NAMES and columns.start is None:
                context.schema.varying_target = "labels"
            times = self._get_row_times(keyed_table, columns)
            return target, self._make_query_rows(keyed_table, target.rows, times)

        is_in_events = tables.is_event_table(keyed_table)
        has_explicit_times = keyed_table in self._row_times
        varied_in_training = is_in_events and context.training_schema.varying_target == "events"
        may_vary = has_explicit_times or (is_in_events and not self._are_labels_optional)
        if not (varied_in_training or (may_vary and target.varies_within_id)):
            return target, None
        if target.labels.dtype == object and not allow_missing:  # in a time-varying target, NA is missing
            target = read_target(keyed_table, column, allow_missing=True)
        if not len(target.rows) or not (varied_in_training or target.varies_within_id):
            return target, None
        if not has_explicit_times:
            context.schema.varying_target = "events"
            if fold_name(column) in context.keep_names:
                raise InputError(
                    f"The target {column!r} varies in time, so as an input it would leak each label. "
                    f"Remove it from {format_option('keep')}."
                )
        times = self._row_times[keyed_table] if has_explicit_times else tables.event_times[keyed_table]
        return target, self._make_query_rows(keyed_table, target.rows, times)

    def _match_labels_to_queries(
        self, target: Target, label_rows: _QueryRows, allow_missing: bool
    ) -> np.ndarray:
        """Return for each query the index of the label with the same id and time, or -1."""
        assert self.queries is not None
        # Each unselected id gets a distinct negative index, so that its labels conflict with no other id's.
        unselected_index = -1 - target.keyed_table.id_codes[label_rows.rows]
        observation_index = label_rows.queries.observation
        observation_index = np.where(observation_index < 0, unselected_index, observation_index)
        label_queries = label_rows.queries._replace(observation=observation_index)
        label_indices = target.match_queries(*_encode_jointly(label_queries, self.queries))
        if self._explicit_rows and not allow_missing and (label_indices < 0).any():
            keyed_table, rows, explicit_queries = self._explicit_rows
            unlabelled_keys, row_keys = _encode_jointly(
                self.queries.take(label_indices < 0), explicit_queries
            )
            invalid_mask = np.isin(
                np.arange(len(keyed_table.table)), rows[np.isin(row_keys, unlabelled_keys)]
            )
            column = target.column if keyed_table is target.keyed_table else keyed_table.id_column
            message = "has no label at this time. Fill it in, or remove the row."
            keyed_table.reject_rows(invalid_mask, column, message)
        return label_indices

    def _find_queries_at_target_rows(self, target_names: list[str]) -> QueryTimes | None:
        """Return queries at the events whose target cell is not missing, even if it cannot be parsed."""
        query_rows = []
        for keyed_table, column in filter(None, map(self.tables.find_column, target_names)):
            if times := self.tables.event_times.get(keyed_table):
                codes, names = read_names(keyed_table.table, column)
                row_mask = ~find_na_rows(codes, names, keyed_table.table.context) & ~np.isnan(times.time)
                if row_mask.any():
                    query_rows.append(self._make_query_rows(keyed_table, np.flatnonzero(row_mask), times))
        self.context.schema.varying_target = "events" if query_rows else None
        return _merge_queries(query_rows) if query_rows else None

    @property
    def _has_one_prepared_query_per_id(self) -> bool:
        """Whether the events have no prepared queries, or exactly one for each observation."""
        events = self.tables.events
        return events.queries is None or np.array_equal(
            events.queries.observation, np.arange(len(events.ids))
        )

    def _adopt_prepared_queries(self) -> np.ndarray | None:
        """Use a prepared data set's queries if no table has any. Return a mask of those used, or None."""
        prepared_queries = self.tables.events.queries
        if self.queries is not None or prepared_queries is None:
            return None
        query_mask = np.isin(prepared_queries.observation, self.selected_indices)
        self.queries = prepared_queries.take(query_mask)
        self.context.schema.varying_target = self._prepared_varying_target
        return query_mask

    def _get_prepared_labels(self) -> np.ndarray | None:
        y = self.tables.events.y
        query_mask = self._adopt_prepared_queries()
        if y is None or self._has_one_prepared_query_per_id:
            return self.tables.take_prepared_values(y, self._observation_index, self.ids, "label")
        if query_mask is None:
            self.context.add_count("prepared labels, left out for other queries", len(y))
            return None
        return y[query_mask]


def _encode_jointly(first: QueryTimes, second: QueryTimes) -> tuple[np.ndarray, np.ndarray]:
    """Return an integer key for each query of both sets. Equal queries get equal keys."""
    _, keys = QueryTimes.concatenate([first, second]).deduplicate()
    first_count = len(first.time)
    return keys[:first_count], keys[first_count:]


def _merge_queries(sources: list[_QueryRows]) -> QueryTimes:
    """Return the sorted, distinct queries of the selected observations."""
    queries = QueryTimes.concatenate([source.queries for source in sources])
    unique_queries, _ = queries.take(queries.observation >= 0).deduplicate()
    return unique_queries
